"""Applies the table of operations to tensors."""

from __future__ import annotations

import ast
from operator import itemgetter

from autofix_backward.facts.containers import Container, Seq, identity, tensors_in
from autofix_backward.facts.events import Built, WriteKind
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import (
    ARGUMENT,
    LOSS,
    NUMBER,
    PLAIN,
    UNDEFINED,
    UNSEEN,
    VIEW,
    Condition,
    Tensor,
    Unknown,
)
from autofix_backward.facts.scopes import Class
from autofix_backward.facts.values import (
    FALSE,
    NONE,
    Call,
    Const,
    Count,
    External,
    Value,
    integer_of,
    text_of,
)
from autofix_backward.findings import Kind
from autofix_backward.interpreter import arithmetic
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import dtypes
from autofix_backward.libraries.torch.memory import cuts, views, writes
from autofix_backward.libraries.torch.nodes import (
    POSITIONS,
    Roles,
    derive,
    doubt,
    is_tensor,
    roles_of,
    save,
)
from autofix_backward.libraries.torch.operations import LOSSES, REDUCTIONS, ROWS, Effect, Row

SHAPE = "shape"
PACKED = "packed"  # With a tensor, the key under which its `PackedSequence` is on record.
DROPOUTS = ("Dropout", "Dropout1d", "Dropout2d", "Dropout3d")
# Quicker to read than from the enum.
_READS, _CUTS, _SAME = Effect.READS, Effect.CUTS, Effect.SAME
_VIEW, _PARTS, _RANKS = Effect.VIEW, Effect.PARTS, Effect.RANKS
_TENSOR = itemgetter(1)
_ROWS = {**ROWS, "bits": Row("CUTS"), "floordiv": Row("CUTS")}
_VARIED = frozenset(name.partition(":")[0] for name in ROWS if ":" in name)
_MAY_AVERAGE = ("adaptive_avg", "AdaptiveAvg")  # To one element, it is a mean and saves nothing.
_GATHERING = Row("SAVES", needs="0=1")
_RECIPROCAL = Row("SAVES", needs="1=")  # `2 / x`
# These keep their operand's numbers, or its order. The others only take a shape or make a test.
_CUTTING = frozenset(
    """
    detach item numpy tolist tensor new_tensor as_tensor asarray argmax argmin long int short char
    byte bool LongTensor IntTensor ByteTensor BoolTensor floordiv floor_divide
    """.split()
)


def operands_of(values: list[Value]) -> list[Tensor]:
    found: list[Tensor] = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, Container):
            found += tensors_in(value)
    return found


def size() -> Unknown:
    """All sizes count as equal, as they are from one batch to the next."""
    return Unknown(PLAIN, term="size")


def shape(tensor: Value | None) -> Seq:
    sizes = Seq("tuple", [size()] * 5, is_open=True)
    if isinstance(tensor, Unknown):
        tensor.parts[SHAPE] = sizes  # It shows that this is one tensor.
    return sizes


def make_leaf(m: Machine, tensor: Tensor) -> Tensor:
    leaf = tensor.leaf = m.new_leaf()
    leaf.storage = tensor.memory()
    tensor.node = tensor.alias_of = tensor.base = tensor.may_copy = None
    return tensor


def apply(m: Machine, name: str, call: Call) -> Value:
    """An operation whose first argument is the tensor, however it was written."""
    if name == "einsum" and len(call.args) == 2 and _sums_nothing(text_of(call.args[0])):
        return apply(m, "permute", call.given(call.args[1:]))
    row = _variant(name, call) if name in _VARIED else _ROWS.get(name)
    if row is None:
        return _without_row(m, name, call)
    effect = row.effect
    if effect is _READS:
        return _read(m, name, call)
    if effect is _CUTS:
        return _cut(m, name, call)
    if effect is _SAME:
        return _convert(m, name, call)
    if name == "where" and len(call.values) == 1:
        return Seq("tuple", [dtypes.integers(m), dtypes.integers(m)], True)
    if call.keywords and dtypes.is_integer(m, call.keywords.get("dtype")):
        return dtypes.integers(m)
    if row.flags and isinstance(first := call.get(0, "input"), Tensor):
        if "dropout" in name and drops_nothing(call.get(1, "p"), row.flag(call, "training")):
            return first
        if "inplace" in row.flags and identity(row.flag(call, "inplace")) is True:
            return in_place(m, name, ROWS[f"{name}_"], first, call.given([], {}))
    roles = roles_of(call)
    if effect is _VIEW:  # What follows the tensor only gives a shape.
        roles = [each for each in roles if each[0] == POSITIONS[0]]
    if name in LOSSES:
        return loss(m, call, row, roles)
    if effect is _PARTS:
        return Seq(
            "tuple", [_part(m, call, row, roles) for _ in range(_number_of_parts(m, call))], True
        )
    value = compute(m, call.site, VIEW if effect is _VIEW else name, row, roles)
    if name in REDUCTIONS:
        value.scalar = not (len(call.args) > 1 or "dim" in call.keywords or "axis" in call.keywords)
    if name == "sign":
        value.derivative_of = None
    if effect is _RANKS and (name not in REDUCTIONS or _is_dimension(call)):
        return _ranked(m, value, call.site)
    if row.results:
        return Seq("tuple", [value if each == "g" else Tensor() for each in row.results])
    return _with_indices(m, value, call) if call.keywords else value


def _sums_nothing(equation: str | None) -> bool:
    """Such an `einsum` of one tensor, as "ij->ji", gives a view."""
    given, _, kept = (equation or "").replace(" ", "").partition("->")
    return set(given) == set(kept) and bool(kept)


def _variant(name: str, call: Call) -> Row:
    second = call.get(1, "other", "repeats")
    if ROWS[name].effect is Effect.RANKS:
        if _is_dimension(call):
            return ROWS[f"{name}:dim"]
        return ROWS.get(f"{name}imum" if second else name) or ROWS[name]
    if name == "div" and isinstance(call.get(0), Const):
        return _RECIPROCAL
    if name == "einsum":
        variant = "single" if len(call.args) == 2 and isinstance(second, Tensor) else None
    elif name in ("pow", "float_power"):
        variant = None if is_tensor(call.get(1, "exponent")) else "number"
    elif name == "gumbel_softmax":
        variant = "hard" if identity(call.get(2, "hard") or FALSE) is not False else None
    elif name == "repeat_interleave":
        variant = "tensor" if type(second) is Tensor else None
    else:
        variant = text_of(call.get(2 if name == "pad" else -1, "mode", "rounding_mode"))
    return (variant and ROWS.get(f"{name}:{variant}")) or ROWS[name]


def drops_nothing(rate: Value | None, training: Value) -> bool:
    return identity(training) is False or (isinstance(rate, Const) and rate.value == 0)


def compute(m: Machine, site: Syntax, operation: str, row: Row, roles: Roles) -> Tensor:
    """The result of an operation that has a row."""
    constants = row.constants
    used = [each for each in roles if each[0] not in constants] if constants else roles
    operands = list(map(_TENSOR, used))
    value = result(m, site, operation, operands, row.saves)
    if row.effect is _VIEW or row.effect is _PARTS:
        if operands:
            views.link(m, value, operands[0])
        if row.may_copy:
            views.may_copy(m, value, site)
    elif value.node and row.saves:
        save(value.node, row, roles, value)
        if operation.startswith(_MAY_AVERAGE):
            doubt(value.node, ["0"])
    return value


def in_place(
    m: Machine, name: str, row: Row, target: Tensor, call: Call, layer: Built | None = None
) -> Tensor:
    """`inplace=True`. Where the result is used, it stands for the target from then on."""
    if call.discarded and f"{name}_" in ROWS:
        writes.mutate(m, name, target, call, WriteKind.INPLACE, layer)
        return target
    writes.record(m, target, call.site, WriteKind.INPLACE, layer)
    value = views.share(result(m, call.site, name, [target], True), target)
    value.base, value.split = target.base, target.split
    if value.node:
        save(value.node, row, [("0", target)], value)
    return value


def _part(m: Machine, call: Call, row: Row, roles: Roles) -> Tensor:
    value = compute(m, call.site, VIEW, row, roles)
    if "1" in row.needs:  # `meshgrid(x, y)`: which operand it is a view of is not followed.
        return views.may_copy(m, value, call.site)
    value.split = value.node
    return value


def _with_indices(m: Machine, value: Tensor, call: Call) -> Value:
    flags = (call.keywords.get(f"return_{each}") for each in ("indices", "inverse", "counts"))
    indices = [dtypes.integers(m) for each in flags if each and m.choices.truth(each, True)]
    return Seq("tuple", [value, *indices]) if indices else value


def _without_row(m: Machine, name: str, call: Call) -> Value:
    value = result(m, call.site, name, operands_of(call.values), True)
    if value.node:
        text = f"`{name}` keeps the graph, and saves tensors for the backward"
        value.node.basis |= m.assume(Kind.MAKES_GRAPH, call.site, text)
    if name.endswith("_with_indices"):
        return Seq("tuple", [value, dtypes.integers(m)])
    return _with_indices(m, value, call)


def _convert(m: Machine, name: str, call: Call) -> Value:
    first, wanted = call.get(0, "input", "data"), dtypes.requested(m, name, call)
    if not isinstance(first, Tensor):
        return _cut(m, name, call)
    if name == "type" and wanted is None:
        return dtypes.note(m, Unknown(PLAIN, term="dtype"), dtypes.is_integer(m, first))
    if name == "contiguous" and first.base is None:
        return first
    if wanted is None and name not in dtypes.FLOAT_CASTS:
        return views.may_copy(m, first, call.site)
    is_integer = False if wanted is None else dtypes.is_integer(m, wanted)
    if is_integer or (dtypes.is_integer(m, first) and not first.node):
        value = cuts.cut(m, Tensor(None, first.scalar), name, [first], call.site)
        return dtypes.note(m, value, is_integer)
    if is_integer is False or not first.node or not m.grad_enabled:
        return views.may_copy(m, first, call.site)
    value = Tensor(derive(m, call.site, VIEW, [first], False), first.scalar)
    views.may_copy(m, views.link(m, value, first), call.site)
    if value.node:
        text = f"{m.quoted(call.site)} gives floating-point numbers"
        value.node.basis |= m.assume(Kind.PASSES_GRAPH, call.site, text)
    return value


def _number_of_parts(m: Machine, call: Call) -> int:
    """`q, k, v = x.chunk(3)`"""
    statement = m.execution.syntax
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple):
        return max(2, len(statement.targets[0].elts))
    count = call.get(1, "chunks")
    return max(2, min(len(count.items) if isinstance(count, Seq) else integer_of(count) or 2, 4))


def _is_dimension(call: Call) -> bool:
    other = call.get(1, "dim", "axis")
    return other is not None and not (isinstance(other, Tensor) and "dim" not in call.keywords)


def _ranked(m: Machine, values: Tensor, site: Syntax) -> Seq:
    indices = dtypes.integers(m)
    m.computed(indices, "argmax", [values], site)
    pair = Seq("tuple", [values, indices])
    pair.cls = Class("ranked", m.frame.module)
    pair.cls.fields = ["values", "indices"]
    return pair


def result(m: Machine, site: Syntax, operation: str, operands: list[Tensor], saves: bool) -> Tensor:
    node = derive(m, site, operation, operands, saves)
    value = Tensor(node, operation not in ("stack", "cat", VIEW))
    for each in operands:
        if not each.scalar and (each.node or type(each) is not Unknown):
            value.scalar = False
    if node is None:
        for operand in operands:
            if type(operand) is Unknown and operand.origin is ARGUMENT:
                value = Unknown(ARGUMENT, operand.varies)
        for operand in operands:
            value.derivative_of = value.derivative_of or operand.derivative_of
        value.scalar = value.scalar and bool(operands) and operands[0].scalar
        cuts.inherit(m, value, operation, operands, site)
        dtypes.note(m, value, dtypes.of_result(m, operation, operands))
    return value


def loss(m: Machine, call: Call, row: Row, roles: Roles, reduced: bool = True) -> Tensor:
    if roles and isinstance(first := roles[0][1], Unknown):
        out_of_sight(m, first, call.site)
    value = compute(m, call.site, LOSS, row, roles)
    value.scalar = reduced and is_reduced(call)
    return value


def is_reduced(call: Call) -> bool:
    reduction = call.keywords.get("reduction")
    return "reduce" not in call.keywords and (
        reduction is None or (isinstance(reduction, Const) and reduction.value != "none")
    )


def out_of_sight(m: Machine, value: Unknown, site: Syntax, is_differentiated: bool = False) -> None:
    """A fragment never defines the name, or a function is given it: its forward came earlier."""
    whole = value
    while whole.owner is not None and whole.name == whole.owner.name:  # `outputs[0]`
        whole = whole.owner
    is_given = is_differentiated and whole.origin is ARGUMENT
    is_given = is_given and whole in m.frame.scope.arguments.values()
    if whole.node is None and whole.owner is None and (is_given or whole.origin is UNDEFINED):
        whole.node = derive(m, site, UNSEEN, [], True, always=True)
        if whole.node:
            whole.node.callee, whole.node.foreign = whole, True
    value.node = value.node or whole.node


def _read(m: Machine, name: str, call: Call) -> Value:
    if name == "size":
        sizes = shape(call.get(0))
        return sizes.items[0] if len(call.values) > 1 else sizes
    if name == "is_tensor":
        return m.library.function(
            m, "isinstance", call.given([*call.args, External("torch.Tensor")])
        )
    if name in ("dim", "ndimension"):
        return Unknown(PLAIN, term="ndim")
    return _cut_from(m, Unknown(NUMBER if name == "item" else PLAIN, m.pass_start > 0), name, call)


def _cut_from(m: Machine, value: Tensor, name: str, call: Call) -> Tensor:
    if name in _CUTTING:
        given = call.args[1:2] if name == "new_tensor" else call.values[:1]
        _copied(m, value, name, given[0] if given else NONE, call.site)
    return value


def _copied(m: Machine, value: Tensor, how: str, given: Value, site: Syntax) -> Tensor:
    cuts.cut(m, value, how, operands_of([given]), site)
    value.computed[-1].listed = given if isinstance(given, Container) else None
    return value


def _cut(m: Machine, name: str, call: Call) -> Value:
    first = call.get(0)
    value = Tensor()
    if name == "detach" and isinstance(first, Tensor):
        if call.discarded and first.node:
            m.trace.dropped_cuts.append((m.execution, first))
        value = _cut_from(m, detached(first), name, call)
        return dtypes.note(m, value, dtypes.is_integer(m, first))
    if name == "new" and type(given := call.get(1)) is Tensor:
        return given
    if name in _CUTTING:
        _cut_from(m, value, name, call)
    elif name == "from_numpy" and isinstance(first, Tensor):
        value.cuts = first.cuts
        m.computed(value, name, [first], call.site)
    elif name in dtypes.GIVE_INTEGERS:
        m.computed(value, name, operands_of(call.values), call.site)
    dtypes.note_unread(m, value, call)
    dtypes.note(m, value, dtypes.of_new(m, name, call))
    if name == "tensor":
        value.scalar = isinstance(first, Const)
    return _with_indices(m, with_requested_grad(m, value, call), call) if call.keywords else value


def detached(tensor: Tensor) -> Tensor:
    value = views.share(Tensor(None, tensor.scalar), tensor)
    value.cut_from = tensor
    return value


def with_requested_grad(m: Machine, value: Tensor, call: Call) -> Tensor:
    flag = call.keywords.get("requires_grad")
    return make_leaf(m, value) if flag and m.choices.truth(flag, True) else value


def operate(m: Machine, name: str, values: list[Value], site: Syntax) -> Value:
    if name == "row":  # Iterating over a tensor unbinds it.
        row = operate(m, "index", values, site)
        if isinstance(row, Tensor):
            row.split = row.node
        return row
    if name != "index":
        return apply(m, name, Call(site, values))
    tensor, index = values
    if not isinstance(tensor, Tensor):
        return m.unknown()
    if isinstance(tensor, Unknown) and not arithmetic.is_tensor_like(tensor):
        return arithmetic.symbolic(m, name, tensor, index)
    parts = index.items if isinstance(index, Seq) and index.kind == "tuple" else [index]
    gathers = any(
        type(each) in (Tensor, Condition)
        or dtypes.is_integer(m, each)
        or getattr(each, "kind", "") == "list"
        for each in parts
    )
    value = result(m, site, name if gathers else VIEW, [tensor], gathers)
    value.scalar = False
    if not gathers:
        views.link(m, value, tensor)
        if not all(map(_is_basic_index, parts)):
            views.may_copy(m, value, site)
    elif value.node:
        indices = [("1", each) for each in parts if isinstance(each, Tensor)]
        save(value.node, _GATHERING, [("0", tensor), *indices], value)
    return value


def _is_basic_index(index: Value) -> bool:
    """A number or a slice, which gives a view."""
    if isinstance(index, Unknown):
        return index.origin is NUMBER or index.term == "size"
    return isinstance(index, (Const, Count)) or getattr(index, "kind", "") == "slice"


def _restarted(m: Machine, how: str, call: Call) -> Tensor:
    """It has the storage of the tensor that it is given, and starts a new graph."""
    first, value = call.get(0, "data"), Tensor()
    if not isinstance(first, Tensor):
        return value
    if not first.is_data:  # That has a version of its own.
        value.storage, value.may_copy = first.memory(), first.may_copy
    return cuts.cut(m, value, how, [first], call.site)


def variable(m: Machine, call: Call) -> Value:
    value = _restarted(m, "Variable", call)
    value.scalar = getattr(call.get(0, "data"), "scalar", False)
    return with_requested_grad(m, value, call)


def parameter(m: Machine, call: Call) -> Value:
    value = make_leaf(m, _restarted(m, "Parameter", call))
    flag = call.get(1, "requires_grad")
    assert value.leaf
    m.set_trainable(value.leaf, flag is None or m.choices.truth(flag, False))
    value.leaf.is_parameter, value.may_copy = True, None
    return value


def constructor(m: Machine, call: Call) -> Value:
    """`torch.Tensor(y)` keeps the graph of a tensor, but not those of a list's entries."""
    first = call.get(0) or NONE
    if isinstance(first, Tensor) and first.node:
        return first
    return _copied(m, Tensor(), "Tensor", first, call.site)
