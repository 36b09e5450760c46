"""A tensor's attributes, and the methods that change it in place."""

from __future__ import annotations

import ast
from collections.abc import Callable

from autofix_backward.facts.events import GradientStore, WriteKind
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import (
    ASKS,
    NUMBER,
    PLAIN,
    VIEW,
    Tensor,
    Unknown,
)
from autofix_backward.facts.values import NONE, Call, Const, Value, boolean
from autofix_backward.findings import KNOWN, Kind
from autofix_backward.interpreter import arithmetic
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import dtypes
from autofix_backward.libraries.torch.memory import cuts, gradients, views, writes
from autofix_backward.libraries.torch.nodes import needs_grad
from autofix_backward.libraries.torch.operations import (
    OPERATIONS,
    ROWS,
)
from autofix_backward.libraries.torch.tensors import (
    PACKED,
    apply,
    detached,
    make_leaf,
    result,
    shape,
)

_PROPERTIES = frozenset("device ndim is_cuda is_sparse layout names".split())
_VIEWS = frozenset("T mT H mH real imag".split())


def is_method(name: str) -> bool:
    return name in OPERATIONS or name in _SPECIAL or (name.endswith("_") and name in ROWS)


def is_ordinary(name: str) -> bool:
    """The method does what the function of that name does."""
    return name not in _SPECIAL and (not name.endswith("_") or name.endswith("__"))


def method(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    if name in _SPECIAL:
        return _SPECIAL[name](m, tensor, call)
    if not is_ordinary(name):
        basis = KNOWN
        if not (is_method(name) or is_method(name[:-1])):  # A TensorDict's `lock_`, for one.
            basis = m.assume(Kind.TYPE, call.site, f"`{name}` writes to a tensor", is_weak=True)
        with m.assuming(basis):
            writes.mutate(m, name[:-1], tensor, call, WriteKind.METHOD)
        return tensor
    return apply(m, name, call.given([tensor, *call.args]))


def _where(m: Machine, tensor: Tensor, call: Call) -> Value:
    return apply(m, "where", call.given([*call.args[:1], tensor, *call.args[1:]]))


def mutate(m: Machine, name: str, target: Tensor, value: Value, site: Syntax) -> None:
    """An augmented assignment, or one to an item."""
    writes.mutate(m, name, target, Call(site, [value]), _kind(site))


def overwrite(m: Machine, target: Unknown, value: Value, site: Syntax) -> None:
    """The same for what may be no tensor. That matters once an operation has taken it for one."""
    if target.is_plain and isinstance(site, ast.Subscript):
        cuts.through(m, m.unknown(), Call(site, [value]))  # `array[i] = tensor`
    elif target.storage and not target.is_plain:
        writes.record(m, target, site, _kind(site))
        if isinstance(site, ast.AugAssign) and isinstance(value, Tensor):
            value.storage, value.may_copy = target.storage, target.may_copy


def _kind(site: Syntax) -> WriteKind:
    return WriteKind.AUGMENTED if isinstance(site, ast.AugAssign) else WriteKind.ITEM


def _requires_grad(m: Machine, tensor: Tensor, call: Call) -> Value:
    flag = call.get(0, "requires_grad")
    set_requires_grad(m, tensor, flag is None or m.choices.truth(flag, False), call.site)
    return tensor


def set_requires_grad(m: Machine, tensor: Tensor, wanted: bool, site: Syntax) -> None:
    node = tensor.node
    if tensor.leaf:
        m.set_trainable(tensor.leaf, wanted)
    elif wanted and (node is None or (node.callee and not node.callee.is_model)):
        tensor.node = None
        m.computed(tensor, ASKS, [tensor], site)
        make_leaf(m, tensor)


def _detach_in_place(m: Machine, tensor: Tensor, call: Call) -> Value:
    cuts.cut(m, tensor, "detach_", [tensor], call.site).base = None
    part: Tensor | None = tensor
    node = tensor.node
    if node and node.operation == VIEW and node.operands and isinstance(node.operands[0], Unknown):
        # A view has no `detach_`, so `state[key]` is an entry of a container.
        tensor.node, part = None, node.operands[0]
    while part is not None:
        part.node = None
        part = part.owner if isinstance(part, Unknown) else None
    return tensor


def _retain_grad(m: Machine, tensor: Tensor, call: Call) -> Value:
    if not tensor.node and not tensor.leaf:
        m.other_error(call.site)
    return NONE


_SPECIAL: dict[str, Callable[[Machine, Tensor, Call], Value]] = {
    "requires_grad_": _requires_grad,
    "where": _where,
    "detach_": _detach_in_place,
    "retain_grad": _retain_grad,
    "register_hook": _retain_grad,
    **dict.fromkeys(("share_memory_", "pin_memory"), lambda m, tensor, call: tensor),
}


def attribute(m: Machine, tensor: Tensor, name: str, site: ast.expr) -> Value | None:
    is_sure = not isinstance(tensor, Unknown) or arithmetic.is_tensor_like(tensor)
    if name == "shape":
        return shape(tensor)
    if name == "sync_gradients":  # Accelerate's: true in the passes that end with a step.
        return Unknown(PLAIN, True, (name, m.pass_start))
    if name == "dtype":
        return dtypes.note(m, Unknown(PLAIN, term=name), dtypes.is_integer(m, tensor))
    if name in _PROPERTIES:
        return Unknown(PLAIN, term=name)
    if isinstance(tensor, Unknown) and tensor.origin is NUMBER:
        return m.other_error(site)
    if name == "grad":
        return gradients.read(m, tensor, site)
    if not is_sure:
        return None
    if name == "data":
        node = tensor.node
        if (
            node
            and node.callee
            and any((PACKED, each) in m.library_state for each in node.operands)
        ):
            return None  # What cannot be read was given a `PackedSequence`, and may return one.
        value = dtypes.note(m, detached(tensor), dtypes.is_integer(m, tensor))
        value.is_data = True
        return cuts.cut(m, value, name, [tensor], site)
    if name == "requires_grad":
        return boolean(needs_grad(tensor))
    if name == "is_leaf":
        return boolean(tensor.node is None)
    if name == "grad_fn":
        return Const("grad_fn") if tensor.node else NONE
    return views.link(m, result(m, site, VIEW, [tensor], False), tensor) if name in _VIEWS else None


def assign(m: Machine, tensor: Tensor, name: str, value: Value, site: Syntax) -> bool:
    if name == "requires_grad":
        if tensor.node and tensor.node.reaches_weights and not tensor.node.callee:
            m.other_error(site)  # Only a leaf's flag can be assigned.
        set_requires_grad(m, tensor, m.choices.truth(value, False), site)
    elif name == "data" and tensor.leaf:
        writes.update(m, site, [tensor.leaf], bumps_version=False)
    elif name == "grad" and tensor.leaf and isinstance(value, Const):
        gradients.zero(m, site, [tensor.leaf], None, True)
    elif name in ("grad", "_grad"):
        m.trace.gradient_stores.append(GradientStore(m.tick(), site, m.execution, tensor.leaf))
    return name in ("requires_grad", "grad")
