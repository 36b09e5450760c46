"""Copies what a call returns."""

from __future__ import annotations

from collections.abc import Set

from autofix_backward.facts.containers import Dict, Seq
from autofix_backward.facts.graph import Condition, Tensor, Unknown
from autofix_backward.facts.scopes import Class
from autofix_backward.facts.values import Const, Count, External, Value
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.summaries.arguments import assigned_parts
from autofix_backward.libraries.torch import dtypes

_IMMUTABLE = (Const, Count, External, Class)


class NoCopy(Exception):
    """An object, a closure or a new parameter has an identity that a copy would lose."""


def copied(m: Machine, value: Value, older: Set[Value], copies: dict[Value, Value]) -> Value:
    """`copies` begins with what stands for the arguments, and gains each new value."""
    if value in copies:
        return copies[value]
    if isinstance(value, _IMMUTABLE) or value in older:
        return value
    if isinstance(value, Tensor):
        copies[value] = dtypes.note(m, _tensor(value), dtypes.is_integer(m, value) or None)
    elif type(value) is Seq:
        items = copies[value] = Seq(value.kind, [], value.open)
        items.cls, items.limit = value.cls, value.limit
        items.items += [copied(m, each, older, copies) for each in value.items]
    elif type(value) is Dict and not value.names_of:
        entries = copies[value] = Dict(value.open)
        entries.keys, entries.factory = value.keys.copy(), value.factory
        entries.items.update({k: copied(m, x, older, copies) for k, x in value.items.items()})
    else:
        raise NoCopy
    return copies[value]


def _tensor(tensor: Tensor) -> Tensor:
    if tensor.parameter or isinstance(tensor, Condition):
        raise NoCopy
    copy = _unknown(tensor) if isinstance(tensor, Unknown) else type(tensor)()
    copy.node, copy.scalar, copy.derivative_of = tensor.node, tensor.scalar, tensor.derivative_of
    copy.cuts, copy.computed = tensor.cuts, tensor.computed
    return copy


def _unknown(value: Unknown) -> Unknown:
    if value.is_layer or value.is_model or value.weights or assigned_parts(value):
        raise NoCopy
    copy = Unknown(value.origin, value.varies, None if value.varies else value.term)
    copy.shift, copy.name, copy.is_by_name = value.shift, value.name, value.is_by_name
    return copy
