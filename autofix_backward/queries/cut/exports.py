"""What raises once a tensor asks for a gradient."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable

from autofix_backward.facts.graph import FOREIGN, Computation, Tensor, Unknown
from autofix_backward.queries import gaps
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.losses import ends_the_graph
from autofix_backward.queries.lookup import assigned
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee, keyword_value
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.names import names_in

_MAKE_ARRAYS = frozenset(
    "array asarray arange concatenate empty full linspace load loadtxt ones stack zeros".split()
)


def followers(run: Run, tensors: Iterable[Tensor], since: int = 0) -> set[Tensor]:
    """Those tensors, and all that would get a graph from them after that time."""
    values = set(tensors)
    for step in run.trace.computations:
        if step.time > since and step.grad_enabled and not values.isdisjoint(step.operands):
            if not ends_the_graph(step):
                values.add(step.result)
    return values


def is_export(run: Run, step: Computation) -> bool:
    """NumPy gets its operands; also by `prediction * std`, where that is an array."""
    return step.operation in ("numpy", FOREIGN) or any(_is_array(run, x) for x in step.operands)


def _is_array(run: Run, value: Tensor) -> bool:
    if not (isinstance(value, Unknown) and value.is_plain):
        return False
    store = run.history.first_stores.get(value)
    made = assigned(store) if store else None
    return callee(made) in _MAKE_ARRAYS or any(x.operation == "numpy" for x in value.computed)


def exports(run: Run, values: Collection[Tensor], since: int = 0) -> list[Location]:
    """The calls that hand one of them to NumPy, or to other code that takes no graph."""
    found = [
        (step.execution, step.site)
        for step in run.trace.computations
        if step.grad_enabled
        if any(each in values for each in step.operands) and is_export(run, step)
    ]
    found += [
        (at, call) for at, call, x in run.trace.calls if callee(call) == "numpy" and x in values
    ]
    return [locate(*each) for each in found if each[0].end > since] + refusals(run, values, since)


def refusals(run: Run, values: Collection[Tensor], since: int = 0) -> list[Location]:
    """The calls that take no result with a graph: `deepcopy`, and those that have `out=`."""
    results = {each for each in values if not each.leaf}
    found = []
    for each in (x for x in run.trace.executions if x.end > since):
        code = each.source.code
        for call in header(each.syntax) if "deepcopy" in code or "out=" in code else ():
            has_out = keyword_value(call, "out") and not modes.regions(each)
            if isinstance(call, ast.Call) and (has_out or callee(call) == "deepcopy"):
                given = run.history.variables(each.frame, names_in(call), each.start)
                made = (x.result for x in run.trace.computations if each.covers(x.time))
                reached = {*gaps.within_reach(run, given, each.start), *made}
                if not results.isdisjoint(reached):
                    found.append(locate(each, call))
    return found
