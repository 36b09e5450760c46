"""Repairs that set or remove a keyword of a backward or of a checkpoint."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from autofix_backward.facts.events import Segment
from autofix_backward.facts.graph import Backward, Tensor
from autofix_backward.facts.scopes import Scope
from autofix_backward.queries.derivatives import other_uses
from autofix_backward.queries.mistakes.retention import FLAG
from autofix_backward.queries.places import keyword, locate
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.queries.run import Run
from autofix_backward.repairs.repair import (
    Obligation,
    Plans,
    Repair,
    none_of,
    replacing,
    unproved,
    with_keyword,
)
from autofix_backward.syntax.calls import callee, keyword_value, positional

CREATE, REENTRANT = "create_graph", "use_reentrant"


def without_retain(backward: Backward) -> Plans:
    return [with_keyword(backward_location(backward), FLAG, None)]


def with_create_graph(run: Run, derivative: Backward) -> Plans:
    """An explicit `retain_graph=False` would still free the graph."""
    plans = set_flag(run, derivative, CREATE, "True")
    if plans and keyword(derivative.site, FLAG):
        plans.append(with_keyword(backward_location(derivative), FLAG, None))
    elif plans and (flag := _flag_of(run, derivative, FLAG)):
        if getattr(flag, "value", True) is not None:
            plans.append(replacing(locate(derivative.execution, flag), "True"))
    return plans


def results_accept_a_graph(evidence: ReuseEvidence) -> Obligation:
    found = [each for run in evidence.paths for each in other_uses(run, evidence.earlier.site)]
    return none_of(found, "accepts a derivative that requires grad")


def non_reentrant(run: Run, segments: Sequence[Segment]) -> Repair:
    calls = {locate(x.execution, x.site): x.site for x in segments if isinstance(x.site, ast.Call)}
    plans = [with_keyword(call, REENTRANT, "False") for call in calls]
    has_spread = any(x.arg is None for call in calls.values() for x in call.keywords)
    return Repair(
        f"pass `{REENTRANT}=False`",
        "the segments are still computed again, within the one backward",
        plans,
        [
            Obligation(not has_spread, f"no `**` argument sets `{REENTRANT}` too"),
            _keeps_nothing(run, segments),
        ],
    )


def _keeps_nothing(run: Run, segments: Sequence[Segment]) -> Obligation:
    """Only a reentrant segment runs under `no_grad`, so that what it stores has no graph."""
    for store in run.trace.stores:
        if not isinstance(store.holder, Scope) and store.had_graph:
            if any(each.start < store.time < each.end for each in segments):
                kept = locate(store.execution, store.target).quoted
                return unproved(f"what reads {kept} accepts a tensor that requires grad")
    return Obligation(True, "the segments store no tensor")


def set_flag(run: Run, backward: Backward, name: str, value: str) -> Plans:
    """Nothing where the call takes no such flag, or may be given it by a `*`."""
    call, place = backward.site, backward_location(backward)
    if not isinstance(call, ast.Call) or any(isinstance(x, ast.Starred) for x in call.args):
        return []
    if backward.framework and not callee(call).endswith("backward"):
        return []
    if given := _flag_of(run, backward, name):
        return [replacing(locate(backward.execution, given), value)]
    return [with_keyword(place, name, value)]


def _flag_of(run: Run, backward: Backward, name: str) -> ast.expr | None:
    """The argument, given by name or by position."""
    if named := keyword_value(backward.site, name):
        return named
    targets = (target for _, call, target in run.trace.calls if call is backward.site)
    is_method = not backward.framework and isinstance(next(targets, None), Tensor)
    position = (3 if backward.returns else 1 if is_method else 2) + (name == CREATE)
    args = positional(backward.site)
    return args[position] if position < len(args) else None
