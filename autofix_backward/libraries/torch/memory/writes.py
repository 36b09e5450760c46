"""Changes of a tensor in place."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from autofix_backward.facts import graph
from autofix_backward.facts.events import Built, Update, Write, WriteKind
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import OUTPUT, Leaf, Node, Tensor
from autofix_backward.facts.values import Call, Value
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import dtypes, nodes
from autofix_backward.libraries.torch.memory import cuts, gradients
from autofix_backward.libraries.torch.operations import ROWS

_UPDATE = (False, *Write._field_defaults.values())  # Its fields from `grad_enabled` on.


def record(
    m: Machine, target: Tensor, site: Syntax, kind: WriteKind, layer: Built | None = None
) -> Write:
    """Only the storage changes here, and no graph."""
    storage, leaf = target.memory(), (target.base or target).leaf
    storage.version += not target.is_data
    write = Write(
        m.tick(),
        site,
        m.execution,
        kind,
        storage,
        None if target.is_data else storage.version,
        m.grad_enabled,
        target,
        leaf if leaf and leaf.requires_grad else None,
        target.split if target.node else None,
        target.may_copy,
        m.basis,
        layer,
    )
    m.trace.writes.append(write)
    return write


def update(
    m: Machine,
    site: Syntax,
    leaves: Sequence[Leaf] | None,
    optimizer: Value | None = None,
    bumps_version: bool = True,
) -> None:
    """Torch changes the weights, with gradients off."""
    time, kind = m.tick(), WriteKind.STEP if optimizer else WriteKind.LOAD
    m.trace.events.append(Update(time, site, m.execution, leaves, optimizer, bumps_version))
    writes, when = m.trace.writes, (time, site, m.execution, kind)
    for leaf in leaves or ():
        storage = leaf.storage
        storage.version += bumps_version
        version = storage.version if bumps_version else None
        writes.append(graph.record(Write, (*when, storage, version, *_UPDATE)))


def mutate(
    m: Machine, name: str, target: Tensor, call: Call, kind: WriteKind, layer: Built | None = None
) -> None:
    """The call has the other operands, without the target."""
    site = call.site
    write = record(m, target, site, kind, layer)
    if write.storage.gradient_of:
        gradients.written(m, name, write.storage.gradient_of, call)
    if leaf := target.alias_of or (None if m.grad_enabled else target.parameter):
        m.trace.events.append(Update(m.tick(), site, m.execution, [leaf], None, not target.is_data))
        return
    if write.leaf and m.grad_enabled:
        m.other_error(site)  # It raises another error, so no real run has a graph of this write.
        return
    if dtypes.is_integer(m, target):
        return
    base = _sure_base(target, site)
    written = base or target
    roles = nodes.roles_of(call.given([written, *call.args]))
    operands = [each for _, each in roles]
    node = nodes.derive(m, site, name, operands, True)
    if node is None:
        cuts.inherit(m, written, name, operands, site)
        target.cuts = written.cuts
        if target.node is None:
            target.derivative_of = next(
                (x.derivative_of for x in operands if x.derivative_of), None
            )
        return
    is_by_number = name == "pow" and not nodes.is_tensor(call.get(0, "exponent"))
    if row := ROWS.get("square_" if is_by_number else f"{name}_"):
        nodes.save(node, row, roles, target)
        # The operands are saved before the write, so `x[0] *= x[1]` outdates its own.
        node.saved = [
            each._replace(version=each.version - 1)
            if each.storage is write.storage and each.role != OUTPUT and write.version
            else each
            for each in node.saved
        ]
    # A write to a view is a `CopySlices` node, which a backward always frees.
    node.saves = node.saves or target.base is not None
    node.basis |= dtypes.basis_of_write(m, written, site)
    target.node = node
    target.scalar = target.scalar or (name in ("add", "sub") and operands[-1].scalar)
    if not isinstance(site, ast.AugAssign):
        m.stored(target, None, target, site)
    if base:
        _give(m, base, node, site)
    elif target.base is None:
        write.storage.node = node
    elif target.base.node is None and target.may_copy != target.base.may_copy:
        if link := nodes.view_node(m, site, target, target):
            _give(m, target.base, link, site)


def _sure_base(view: Tensor, site: Syntax) -> Tensor | None:
    """`a[i] += v` goes on to assign the item, which gives `a` the graph."""
    is_assigned = isinstance(site, ast.AugAssign) and isinstance(site.target, ast.Subscript)
    base = view.base
    return base if base and view.may_copy == base.may_copy and not is_assigned else None


def _give(m: Machine, base: Tensor, node: Node, site: Syntax) -> None:
    base.node = base.memory().node = node
    m.stored(base, None, base, site)
