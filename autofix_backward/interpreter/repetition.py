"""Keeps a model's size out of the budgets: the same code for one more block costs nothing.

Such a block is still run, as it has weights and a state of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from autofix_backward.facts.containers import Object, Seq
from autofix_backward.facts.graph import Backward, Tensor
from autofix_backward.facts.values import Value
from autofix_backward.interpreter.machine import Machine

_T = TypeVar("_T")
_MOST_REPEATED = 60_000  # In one run. Beyond this, all is charged, so that every run ends.


def is_layer(value: Value) -> bool:
    return type(value) is Object and bool(value.library)


def is_part_of_model(item: Value) -> bool:
    """A layer or a parameter; also with its name, its index or its twin."""
    if type(item) is Seq:
        return item.kind == "tuple" and any(map(is_part_of_model, item.items))
    return is_layer(item) or (type(item) is Tensor and item.leaf is not None)


def free_of_charge(m: Machine, run: Callable[[], _T], begun: int = 0) -> _T:
    """`begun` executions belong to it already. What trains is no mere repetition."""
    trace = m.trace
    if trace.repeated > _MOST_REPEATED:
        return run()
    budget, cost, events = m.budget, trace.cost - begun, len(trace.events)
    m.budget = max(budget, cost + m.whole_budget // 4)
    try:
        result = run()
    finally:
        m.budget = budget
    if not any(type(event) is Backward for event in trace.events[events:]):
        trace.repeated = trace.size - cost
    return result
