"""Adds the node of an operation to the graph."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, repeat

from autofix_backward.facts.containers import Container, tensors_in
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import (
    ARGUMENT,
    OUTPUT,
    UNDEFINED,
    VIEW,
    Leaf,
    Node,
    Saved,
    Tensor,
    Unknown,
    record,
)
from autofix_backward.facts.values import Call, Value
from autofix_backward.findings import Kind
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch.operations import Row

Roles = list[tuple[str, Tensor]]  # Operands, each with its role in a row of the tables.
POSITIONS = [str(position) for position in range(64)]


def needs_grad(tensor: Tensor) -> bool:
    return bool(tensor.node or (tensor.leaf and tensor.leaf.requires_grad))


def is_tensor(value: Value | None) -> bool:
    """As opposed to what may be a number."""
    return isinstance(value, Tensor) and (type(value) is Tensor or value.node is not None)


def roles_of(call: Call) -> Roles:
    """Tensors that are given by keyword are taken to come in the order of the signature."""
    values = call.args
    if call.keywords:
        values = values + [x for x in call.keywords.values() if isinstance(x, (Tensor, Container))]
    roles: Roles = []
    for role, value in zip(chain(POSITIONS, repeat(POSITIONS[-1])), values, strict=False):
        if isinstance(value, Tensor):
            roles.append((role, value))
        elif isinstance(value, Container):
            roles += zip(repeat(role), tensors_in(value))
    return roles


def derive(
    m: Machine,
    site: ast.expr | ast.stmt,
    operation: str,
    operands: Sequence[Tensor],
    saves: bool,
    weights: Iterable[Leaf] = (),
    always: bool = False,
) -> Node | None:
    """The node of an operation's result, if it has one."""
    if not m.grad_enabled:
        return None
    parents = []
    leaves = [leaf for leaf in weights if leaf.requires_grad] if weights else []
    reaches_weights, foreign, derivative_of = False, False, None
    for operand in operands:
        if operand.base is not None:
            _follow_base(m, operand, operand.base, site)
        parent = operand.node
        if parent is not None:
            parents.append((operand, parent))
            if parent.reaches_weights:
                reaches_weights = True
                if parent.time < m.pass_start:
                    m.marks.append(parent.time)
            continue
        if operand.leaf is not None and operand.leaf.requires_grad:
            leaves.append(operand.leaf)
        if operand.derivative_of is not None:
            derivative_of = operand.derivative_of
        elif type(operand) is Unknown and operand.origin in (ARGUMENT, UNDEFINED):
            foreign = True
    if not (parents or leaves or always):
        return None
    for leaf in leaves:
        reaches_weights = reaches_weights or leaf.is_known
    node = Node(m.tick(), site, m.execution, operation, parents, leaves)
    node.saves, node.operands, node.reaches_weights = saves, operands, reaches_weights
    node.foreign, node.derivative_of, node.basis = foreign, derivative_of, m.basis
    for _, parent in parents:
        if parent.oldest < node.oldest:
            node.oldest = parent.oldest
    m.trace.nodes.append(node)
    return node


def _follow_base(m: Machine, view: Tensor, base: Tensor, site: Syntax) -> None:
    """A view gets the graph that has been written to its base since."""
    written = base.node
    if written and written is base.memory().node:
        is_sure = view.may_copy == base.may_copy
        if view.node is None or (is_sure and view.node.time < written.time):
            view.node = view_node(m, site, base, view)


def view_node(m: Machine, site: Syntax, source: Tensor, view: Tensor) -> Node | None:
    """Carries a graph between a view and its base, from the one that is the source."""
    node = derive(m, site, VIEW, [source], False)
    if node and view.base and view.may_copy != view.base.may_copy:
        step = view.may_copy or view.base.may_copy
        text = f"{m.quoted(step.site if step else site)} makes no copy"
        node.basis |= m.assume(Kind.PASSES_GRAPH, site, text, is_weak=True)
    return node


def save(node: Node, row: Row, roles: Roles, output: Tensor) -> None:
    """Notes what the node saves, which depends on which operands need a gradient."""
    needs, saves = row.needs, False
    wanted: dict[str, bool] = {}
    for role, each in roles:
        is_sure = each.node is not None or (each.leaf is not None and each.leaf.requires_grad)
        if is_sure or (type(each) is Unknown and each.origin in (ARGUMENT, UNDEFINED)):
            saved = needs.get(role)
            if saved is not None:
                saves = True
                for name in saved:
                    wanted[name] = is_sure or wanted.get(name, False)
            elif role not in needs and is_sure:
                saves = saves or row.saves
    node.saves = saves
    if wanted:
        # `.data` has a version of its own, which no write to its source moves.
        kept = node.saved = []
        for role, each in (*roles, (OUTPUT, output)):
            if role in wanted and not each.is_data:
                if type(each) is Tensor or not (isinstance(each, Unknown) and each.is_plain):
                    kept.append(saved_now(each, role, wanted[role]))


def save_output(node: Node, output: Tensor) -> None:
    node.saved = [saved_now(output, OUTPUT, True)]


def doubt(node: Node, roles: Collection[str]) -> None:
    """With some options or sizes, the operation saves copies of these, or nothing."""
    node.saved = [x._replace(is_sure=False) if x.role in roles else x for x in node.saved]


def saved_now(tensor: Tensor, role: str, is_sure: bool) -> Saved:
    storage = tensor.storage or tensor.memory()
    parameter = tensor.leaf or tensor.parameter
    return record(Saved, (storage, storage.version, role, parameter, tensor.may_copy, is_sure))
