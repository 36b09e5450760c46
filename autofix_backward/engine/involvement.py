"""Whether a file has a part in a mistake, though the story may name no line of it.

A `.detach()` or a reset that was deleted leaves no step behind. It stood where the graph is made or
handed on, or in a function that is given what holds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from autofix_backward.facts.containers import Container, Object, tensors_in
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution, Frame
from autofix_backward.facts.graph import Node, Tensor, ancestors
from autofix_backward.facts.scopes import Scope
from autofix_backward.facts.values import Value
from autofix_backward.findings import Span
from autofix_backward.queries.run import Run
from autofix_backward.rules.diagnosis import Diagnosis
from autofix_backward.syntax.flow import reachable

# The forward behind a loss needs its graph, so a mistake with the loss is none of the model's.
_OF_LOSSES = ("accumulated-loss", "double-backward")
_DEPTH = 6


def involves(diagnosis: Diagnosis, paths: Set[Path]) -> bool:
    if not paths:
        return False
    if any(span.path in paths for span in _told(diagnosis)):
        return True
    run, trace = diagnosis.run, diagnosis.run.trace
    nodes = _nodes(diagnosis)
    tensors = {x for node in trace.nodes for x, parent in node.parents if parent in nodes}
    tensors |= {x.value for x in trace.stores if x.node in nodes and isinstance(x.value, Tensor)}
    tensors |= _written(diagnosis)
    keeping = [x for x in trace.stores if _is_kept(x) and _has(x.value, tensors, x.time)]
    holders = {each.holder for each in keeping}
    if diagnosis.rule.family == "order":
        holders |= {group.optimizer for group in trace.parameter_groups}
    places = [*(each.execution for each in nodes), *(each.execution for each in keeping)]
    if any(each.source.path in paths for each in places):
        return True
    calls = {x.frame: x for x in trace.executions if x.frame.function and x.source.path in paths}
    return any(
        (frame.result is not None and _has(frame.result, tensors))
        or (_is_in_a_step(run, execution) and _may_clear(frame, holders, tensors))
        for frame, execution in calls.items()
    )


def _nodes(diagnosis: Diagnosis) -> set[Node]:
    """The part of the graph that lives too long."""
    if diagnosis.rule.family == "reuse":
        return _reused(diagnosis)
    if diagnosis.rule.name != "graph-leak":
        return set()
    run = diagnosis.run
    stores = (each for each in run.trace.stores if _is_in_story(diagnosis, each.execution))
    kept = (each.node for store in stores for each in tensors_in(store.value, store.time))
    return _down_to(filter(None, kept), run.lifetimes.reached_by.keys())


def _reused(diagnosis: Diagnosis) -> set[Node]:
    lifetimes, made = diagnosis.run.lifetimes, {line for line, _ in diagnosis.marks}
    if not diagnosis.backwards:
        return set()
    backward = diagnosis.backwards[-1]
    reused = {each.node for each in lifetimes.reuses_by.get(backward, ())}
    shared = {x for x in reused if (x.execution.source.path, x.site.lineno) in made} or reused
    later = [x for x in lifetimes.executed[backward] if any(p in shared for _, p in x.parents)]
    if diagnosis.rule.name not in _OF_LOSSES:
        return {*later, *ancestors(shared)}
    sums = [x for x in shared if any(x.site is each.site for each in later)]
    return {*later, *shared, *(term for each in sums for _, term in each.parents)}


def _down_to(nodes: Iterable[Node], needed: Set[Node]) -> set[Node]:
    """These nodes and those behind them, as far as the first that a backward needs."""
    return reachable(nodes, lambda node: () if node in needed else (x for _, x in node.parents))


def _written(diagnosis: Diagnosis) -> set[Tensor]:
    """What the story changes in place. A `.clone()` may have stood wherever it was handed on."""
    writes = diagnosis.run.trace.writes if diagnosis.rule.family == "inplace" else ()
    targets = (x.target for x in writes if _is_in_story(diagnosis, x.execution))
    return {each for target in targets if target for each in (target, target.base) if each}


def _is_in_story(diagnosis: Diagnosis, execution: Execution) -> bool:
    syntax, path = execution.syntax, execution.source.path
    return any(
        span.path == path and syntax.lineno <= span.line <= (syntax.end_lineno or 0)
        for span in _told(diagnosis)
    )


def _told(diagnosis: Diagnosis) -> list[Span]:
    return [diagnosis.where.span, *(step.span for step in diagnosis.story)]


def _is_kept(store: Store) -> bool:
    return not isinstance(store.holder, Scope)


def _has(value: Value, tensors: Set[Tensor], time: int | None = None) -> bool:
    return not tensors.isdisjoint(tensors_in(value, time))


def _is_in_a_step(run: Run, execution: Execution) -> bool:
    """What only sets things up, or saves them at the end, cannot have kept two steps apart."""
    passes, backwards = execution.passes(), run.lifetimes.backwards
    if any(each.covers(backward.time) for each in passes for backward in backwards):
        return True
    return bool(backwards) and backwards[0].time < execution.start < backwards[-1].time


def _may_clear(frame: Frame, holders: Set[Value], tensors: Set[Tensor]) -> bool:
    """It sees what holds the graph. A state, unlike a loss, can also be detached in place."""
    given = frame.scope.arguments.values()
    seen = (*given, *frame.module.variables.values())
    if not holders.isdisjoint(_within(seen)):
        return True
    states = {each for each in tensors if not each.scalar}
    return frame.returned_at is None and any(_has(each, states) for each in given)


def _within(values: Iterable[Value]) -> Iterator[Value]:
    """These values, and what their attributes and entries lead to."""
    seen: set[Value] = set()
    for _ in range(_DEPTH):
        level = set(values) - seen
        yield from level
        seen |= level
        values = [inner for each in level for inner in _parts(each)]


def _parts(value: Value) -> Iterable[Value]:
    if isinstance(value, Object):
        return [*value.attributes.values(), *filter(None, [value.content])]
    return value.entries().values() if isinstance(value, Container) else ()
