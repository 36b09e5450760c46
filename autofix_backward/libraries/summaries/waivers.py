"""Drops the untaken branches of a call that has nothing to do with graphs, such as a parser's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import TypeVar

from autofix_backward.facts.containers import is_near_graph
from autofix_backward.facts.events import Load, Store
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.scopes import Class, Function
from autofix_backward.facts.values import Bound, Value
from autofix_backward.interpreter.machine import Machine

_Record = TypeVar("_Record", Load, Store)


def waive(m: Machine, start: int, untaken: int, values: list[Value]) -> None:
    """The call began at `start`, after that many branches. `values`: its result and arguments."""
    branches = m.choices.untaken
    remote = [each for each in islice(branches.values(), untaken, None) if each.remote]
    if remote and not any(_signs_of_training(m, start, values)):
        for branch in remote:
            del branches[branch.side]
            m.trace.waived.add(branch.remote[0])


def _signs_of_training(m: Machine, start: int, values: list[Value]) -> Iterator[bool]:
    trace = m.trace
    yield m.newest_leaf > start
    for records in (trace.nodes, trace.events, trace.parameter_groups, trace.mode_switches):
        yield bool(records) and records[-1].time > start
    # Another side may give another class, a tuple for a tensor, or the other answer to a test.
    for result in values[:1]:
        yield type(result) in (Class, Function, Bound, Tensor)
        yield isinstance(getattr(result, "value", None), bool)
    yield from map(is_near_graph, values)
    yield from (is_near_graph(each.value) for each in _since(trace.loads, start))
    for store in _since(trace.stores, start):
        yield is_near_graph(store.value) or (store.old is not None and is_near_graph(store.old))


def _since(records: list[_Record], start: int) -> Iterable[_Record]:
    return takewhile(lambda each: each.time > start, reversed(records))
