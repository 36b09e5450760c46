"""Operators on constants, counters and containers. Those on tensors go to the library."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Hashable
from typing import Any

from autofix_backward.facts.containers import Dict, Object, Seq, cached_slot, identity
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import (
    ARGUMENT,
    COMPUTED,
    PLAIN,
    UNDEFINED,
    Condition,
    Origin,
    Tensor,
    Unknown,
    cuts_of,
)
from autofix_backward.facts.values import (
    Call,
    Const,
    Count,
    External,
    Residue,
    Value,
    boolean,
    integer_of,
    is_none,
    text_of,
)
from autofix_backward.interpreter.choices import COMPARISONS, MIRRORED
from autofix_backward.interpreter.machine import Machine

OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any] | None]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("div", operator.truediv),
    ast.FloorDiv: ("floordiv", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("pow", None),  # Not folded: the result can be huge.
    ast.MatMult: ("matmul", None),
    ast.BitAnd: ("bits", operator.and_),
    ast.BitOr: ("bits", operator.or_),
    ast.BitXor: ("bits", operator.xor),
    ast.LShift: ("bits", None),
    ast.RShift: ("bits", None),
}
_SYMBOLS = {
    ast.Eq: "==",
    ast.Is: "==",
    ast.NotEq: "!=",
    ast.IsNot: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_LARGEST = 1 << 62
_MOST_COPIES = 8


def is_tensor_like(value: Value) -> bool:
    if isinstance(value, Unknown):
        return (value.node or value.leaf or value.alias_of or value.derivative_of) is not None
    return type(value) is not Const and isinstance(value, Tensor)


def binary(m: Machine, op: ast.operator, left: Value, right: Value, site: Syntax) -> Value:
    name, fold = OPERATORS[type(op)]
    if text_of(left) is not None and name != "add":
        return (name == "remainder" and _filled(left, right)) or symbolic(m, name, left, right)
    if type(left) is Object or type(right) is Object:
        return _on_objects(m, "truediv" if name == "div" else name, left, right, site)
    if type(left) is Seq or type(right) is Seq:
        return _on_sequences(m, name, left, right)
    if is_none(left) or is_none(right):
        m.other_error(site)
    if is_tensor_like(left) or is_tensor_like(right):
        return m.library.operate(m, name, [left, right], site)
    if type(left) is Const and type(right) is Const and fold:
        folded = _fold(name, fold, left.value, right.value)
        if folded is not None:
            return folded
    if isinstance(left, Count) or isinstance(right, Count):
        counted = _on_counts(name, left, right)
        if counted is not None:
            return counted
    amount = integer_of(right) if name in ("add", "sub") else None
    if amount is not None and isinstance(left, Unknown):
        shifted = Unknown(_computed(left.origin), left.varies, left.term or left)
        shifted.shift = left.shift + (amount if name == "add" else -amount)
        shifted.ordinal, shifted.cuts = left.ordinal, left.cuts
        if left.computed:
            m.computed(shifted, name, [left], site)
        return shifted
    return symbolic(m, name, left, right)


def _filled(template: Value, given: Value) -> Const | None:
    """`"layer%d" % i`"""
    values = given.items if isinstance(given, Seq) else [given]
    words = [str(each.value) for each in values if isinstance(each, (Const, Count))]
    pieces = re.split("%[sdi]", text_of(template) or "")
    if not len(pieces) - 1 == len(words) == len(values) or "%" in "".join(pieces):
        return None
    return Const("".join(map(operator.add, pieces, [*words, ""])))


def _on_objects(m: Machine, name: str, left: Value, right: Value, site: Syntax) -> Value:
    methods = [(left, f"__{name}__", right), (right, f"__r{name}__", left)]
    if isinstance(site, ast.AugAssign):
        methods.insert(0, (left, f"__i{name}__", right))
    for receiver, method, other in methods:
        if isinstance(receiver, Object) and receiver.cls and receiver.cls.find(method):
            return m.call_method(receiver, method, Call(site, [other]))
    return m.unknown()


def _fold(name: str, fold: Callable[[Any, Any], Any], left: Any, right: Any) -> Const | None:
    numbers = isinstance(left, (int, float)) and isinstance(right, (int, float))
    if not numbers and name != "add":
        return None
    try:
        result = fold(left, right)
    except (TypeError, ArithmeticError):
        return None
    return (
        Const(result) if (abs(result) if numbers else len(str(result)) << 52) < _LARGEST else None
    )


def _on_counts(name: str, left: Value, right: Value) -> Value | None:
    first, second = integer_of(left), integer_of(right)
    if first is None:
        return Count(second or 0) if name == "mul" and isinstance(left, Unknown) else None
    if name == "remainder" and isinstance(left, Count):
        return Const(0) if identity(right) == 1 else Residue(first, identity(right))
    if name in ("add", "sub"):
        loop = left.loop if isinstance(left, Count) else getattr(right, "loop", None)
        if second is None:
            return None
        return Count(first + second if name == "add" else first - second, loop)
    if name == "mul" and (second is not None or isinstance(right, Unknown)):
        # The scale does not matter: `i * batch_size` counts as `i` does.
        return Count(first if isinstance(left, Count) else second or 0)
    return None


def _on_sequences(m: Machine, name: str, left: Value, right: Value) -> Value:
    sequence, other = (left, right) if isinstance(left, Seq) else (right, left)
    assert isinstance(sequence, Seq)
    if name == "add" and isinstance(other, Seq):
        return Seq(sequence.kind, sequence.items + other.items, sequence.open or other.open)
    if name == "add":
        return Seq(sequence.kind, [*sequence.items, other], True)
    if name == "mul":
        times = integer_of(other)
        if isinstance(other, Const) and times is not None and times <= _MOST_COPIES:
            return Seq(sequence.kind, (sequence.items * times)[:64], sequence.open)
        return Seq(sequence.kind, (sequence.items * 2)[:64], True)
    return m.unknown()


def _computed(origin: Origin) -> Origin:
    return ARGUMENT if origin is UNDEFINED else origin


def symbolic(m: Machine, name: str, *operands: Value) -> Unknown:
    """The result of a computation without a graph. The same computation gives an equal one."""
    origin, varies, is_cut = PLAIN, False, False
    parts: list[Hashable] = [name]
    for each in operands:
        if isinstance(each, Unknown):
            origin = each.origin if each.origin > origin else origin
            varies = varies or each.varies
            is_cut = is_cut or bool(each.cuts or each.computed)
        elif isinstance(each, Count):
            varies = True
        parts.append(identity(each))
    value = Unknown(_computed(origin), varies, m.choices.term(*parts))
    if is_cut or origin is COMPUTED:
        value.cuts = cuts_of(operands)
        m.computed(value, name, [x for x in operands if isinstance(x, Tensor)], m.execution.syntax)
    return value


def unary(m: Machine, op: ast.unaryop, operand: Value, site: ast.expr) -> Value:
    if isinstance(op, ast.UAdd):
        return operand
    name = "neg" if isinstance(op, ast.USub) else "bits"
    if is_tensor_like(operand):
        return m.library.operate(m, name, [operand], site)
    if name == "neg" and isinstance(operand, Const) and isinstance(operand.value, (int, float)):
        return Const(-operand.value)
    if name == "neg" and isinstance(operand, Count):
        return Count(-operand.value)
    return symbolic(m, name, operand)


def compare(m: Machine, op: ast.cmpop, left: Value, right: Value) -> Value:
    kind = _SYMBOLS.get(type(op))
    if kind is None:
        found = _contains(m, right, left)
        if isinstance(op, ast.In):
            return found
        return boolean(not found.value) if isinstance(found, Const) else Condition("not", (found,))
    if not isinstance(left, Count) and (isinstance(right, Count) or isinstance(left, Const)):
        kind, left, right = MIRRORED[kind], right, left
    if isinstance(left, Count) and not is_tensor_like(right):
        outcome = m.choices.compare_count(left, kind, right)
        if outcome is not None:
            return boolean(outcome)
        left = Unknown(PLAIN, True, m.choices.term(left))
    if type(left) is Const and type(right) is Const:
        try:
            return boolean(COMPARISONS[kind](left.value, right.value))
        except TypeError:
            return m.unknown()
    if identity(left) == identity(right):
        return boolean(kind in ("==", "<=", ">="))
    if is_none(right) and (not isinstance(left, Unknown) or left.leaf or left.node):
        return boolean(kind == "!=")
    if type(left) is Seq and type(right) is Seq and not right.items:
        return boolean(COMPARISONS[kind](len(left.items), 0))
    if not isinstance(left, (Tensor, Seq)) and not isinstance(right, (Tensor, Seq)):
        is_open = type(right) is Const and _may_be_option(left)
        return Condition(kind, (left, right)) if is_open else boolean(kind == "!=")
    test = Condition(kind, (left, right))
    if is_tensor_like(left) or is_tensor_like(right):
        test.origin, test.varies = COMPUTED, m.pass_start > 0
        compared = [each for each in (left, right) if isinstance(each, Tensor)]
        m.computed(test, "eq", compared, m.execution.syntax)
    return test


def _may_be_option(value: Value) -> bool:
    return type(value) is External and value.may_be_option


def _contains(m: Machine, container: Value, item: Value) -> Value:
    if isinstance(container, Object) and container.content:
        container = container.content
    whole, piece = text_of(container), text_of(item)
    if whole is not None and piece is not None:
        return boolean(piece in whole)
    if m.library.tries_weak and isinstance(container, Dict) and cached_slot(container, item):
        return boolean(True)  # Reading the entry states the assumption.
    if isinstance(container, (Dict, Seq)):
        members = list(container.keys.values()) if isinstance(container, Dict) else container.items
        if identity(item) in map(identity, members):
            return boolean(True)
        is_open = isinstance(item, Unknown) or _may_be_option(item)
        if not is_open and not any(isinstance(x, Unknown) for x in members):
            if members or not container.open:
                return boolean(False)
        elif not container.open:
            tests = [compare(m, ast.Eq(), item, member) for member in members]
            return Condition("or", tuple(tests))
    if isinstance(container, Unknown) and identity(item) in container.parts:
        return boolean(True)
    return Condition("in", (item, container))
