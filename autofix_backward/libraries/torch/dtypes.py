"""Whether a tensor holds integers or booleans, which have no graph."""

from __future__ import annotations

import ast
from typing import TypeVar

from autofix_backward.facts.containers import Seq
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Condition, Tensor, Unknown
from autofix_backward.facts.values import Call, Const, External, Value, boolean, text_of
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.interpreter.machine import Machine

_V = TypeVar("_V", bound=Value)
INTEGERS = frozenset(
    """
    bool int long short int8 int16 int32 int64 uint8 uint16 uint32 uint64
    BoolTensor ByteTensor CharTensor IntTensor LongTensor ShortTensor
    """.split()
)
FLOATS = frozenset(
    """
    float double half bfloat16 float16 float32 float64 cfloat cdouble complex64 complex128
    Tensor FloatTensor DoubleTensor HalfTensor BFloat16Tensor
    """.split()
)
# Of the operations that give no graph, these give integers or booleans unless told otherwise.
GIVE_INTEGERS = frozenset(
    """
    all any argmax argmin argsort argwhere bincount bits bitwise_and bitwise_not bitwise_or
    bitwise_xor bool BoolTensor bucketize byte ByteTensor char count_nonzero eq ge greater
    greater_equal gt int IntTensor isclose isfinite isin isinf isnan isneginf isposinf le less
    less_equal logical_and logical_not logical_or logical_xor long LongTensor lt multinomial ne
    nonzero not_equal one_hot randint randperm searchsorted short signbit tril_indices triu_indices
    """.split()
)
GIVE_FLOATS = frozenset("empty eye linspace logspace ones rand randn zeros".split())
# Given nothing but integers, these give integers.
KEEP_INTEGERS = frozenset("view index clone cat stack repeat flip roll tril triu detach".split())
FLOAT_CASTS = frozenset("float double half bfloat16".split())
CASTS = frozenset("to type type_as as_tensor asarray".split())
_KEY = "dtype"


def note(m: Machine, value: _V, is_integer: bool | None) -> _V:
    """Of a tensor, or of the value of its `.dtype`."""
    if is_integer is not None:
        m.library_state[_KEY, value] = boolean(is_integer)
    return value


def integers(m: Machine) -> Tensor:
    return note(m, Tensor(), True)


def is_integer(m: Machine, value: Value | None) -> bool | None:
    """Of a tensor or a dtype. None where it cannot be told."""
    if type(value) is Condition:  # A comparison.
        return None if value.is_plain else True
    if isinstance(value, Tensor):
        known = m.library_state.get((_KEY, value))
        if isinstance(known, Const):
            return bool(known.value)
        return False if value.leaf or (value.node and not value.node.callee) else None
    name = value.name if isinstance(value, External) else text_of(value) or ""
    last = name.rpartition(".")[2]
    return last in INTEGERS if last in INTEGERS or last in FLOATS else None


def requested(m: Machine, name: str, call: Call) -> Value | None:
    """The dtype that a call asks for, or the tensor whose dtype it takes."""
    given = call.keywords.get(_KEY)
    if given is None and name in CASTS:
        given = call.get(1, "other", "tensor")
        if name == "to" and given is not None and _is_device(m, given):
            given = call.get(2)
    is_flag = isinstance(given, Const) and not text_of(given)
    return None if is_flag else given


def _is_device(m: Machine, value: Value) -> bool:
    """The one argument of `.to` nearly always is, if it cannot be read."""
    if is_integer(m, value) is not None or type(value) is Tensor:
        return False
    return not (isinstance(value, Unknown) and (value.term == _KEY or _KEY in value.name))


def of_new(m: Machine, name: str, call: Call) -> bool | None:
    """For the result of an operation that gives no graph."""
    if (given := requested(m, name, call)) is not None:
        return is_integer(m, given)
    if name in GIVE_INTEGERS or name in GIVE_FLOATS:
        return name in GIVE_INTEGERS
    if name.endswith("_like") or name.startswith("new"):
        return is_integer(m, call.get(0, "input"))
    if name == "tensor" and isinstance(given := call.get(0), Seq) and given.items:
        return all(type(getattr(each, "value", None)) is int for each in given.items) or None
    value = getattr(call.get(1 if name == "full" else 0, "fill_value"), "value", None)
    return isinstance(value, int) if name == "full" and isinstance(value, (int, float)) else None


def of_result(m: Machine, operation: str, operands: list[Tensor]) -> bool | None:
    keeps = bool(operands) and operation in KEEP_INTEGERS
    for each in operands:
        if (kind := is_integer(m, each)) is False:
            return False
        keeps = keeps and bool(kind)
    return keeps or None


def note_unread(m: Machine, tensor: Tensor, call: Call) -> None:
    """It was made with a dtype that cannot be read, which matters once it is written to."""
    if not isinstance(call.keywords.get(_KEY) or Const(None), Const):
        m.library_state[_KEY, tensor] = call.keywords[_KEY]


def basis_of_write(m: Machine, target: Tensor, site: Syntax) -> Basis:
    noted = m.library_state.get((_KEY, target))
    if noted is None or isinstance(noted, Const):
        return KNOWN
    name = m.quoted(site.value) if isinstance(site, ast.Subscript) else "the target"
    text = f"{name} holds floating-point numbers"
    return m.assume(Kind.PASSES_GRAPH, site, text)
