"""The graph of a call, shrunk to the few nodes that code outside the call can tell apart."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import LAYER, VIEW, Node, Saved, Storage, Tensor, record
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch.nodes import derive, saved_now


class Group:
    """Nodes that every backward reaches together. The latest comes first."""

    def __init__(self, nodes: Sequence[Node], outside: Collection[Storage]) -> None:
        own, last = set(nodes), nodes[0]
        self.nodes = nodes
        self.callee = last.callee
        self.saves = any(node.saves for node in nodes)
        self.leaves = list(dict.fromkeys(leaf for node in nodes for leaf in node.leaves))
        operations = [node.operation for node in nodes if node.operation != VIEW]
        self.operation = LAYER if self.leaves else (*operations, VIEW)[0]
        parents = {x: parent for node in nodes for x, parent in node.parents if parent not in own}
        # What is guessed of a callee depends on all its operands, and on their order.
        inputs = last.operands if self.callee else parents
        self.operands = [(each, parents.get(each)) for each in inputs]
        saved = (x for node in nodes for x in node.saved if x.parameter or x.storage in outside)
        self.saved = list({(each.storage, each.is_sure): each for each in saved}.values())


def grouped(
    nodes: Sequence[Node], results: Collection[Node], outside: Collection[Storage]
) -> list[Group]:
    """Parents come first. A callee that cannot be read may make no graph, so it stays alone."""
    reached_from: dict[Node, frozenset[Node]] = {each: frozenset([each]) for each in results}
    groups: dict[object, list[Node]] = {}
    for node in reversed(nodes):
        if (mark := reached_from.get(node)) is None:
            continue
        if node.callee or node in results:
            mark = frozenset([node])
        groups.setdefault(node if node.callee else mark, []).append(node)
        for _, parent in node.parents:
            known = reached_from.get(parent)
            reached_from[parent] = mark if known is None or known is mark else known | mark
    return [Group(each, outside) for each in reversed(groups.values())]


def rebuild(
    m: Machine, site: Syntax, groups: Sequence[Group], carriers: dict[Node, Tensor]
) -> list[Node]:
    """`carriers` has a tensor for each old node outside, and gains one for each inside."""
    made = []
    for group in groups:
        operands = [carriers[parent] if parent else Tensor() for _, parent in group.operands]
        node = derive(m, site, group.operation, operands, group.saves, group.leaves, always=True)
        assert node
        node.callee = group.callee
        carriers.update(dict.fromkeys(group.nodes, Tensor(node)))
        made.append(node)
    return made


def saved_again(saved: Sequence[Saved], successors: Mapping[Storage, Tensor]) -> list[Saved]:
    """`successors` have the places of this call's arguments and results."""
    return [
        saved_now(successors[storage], role, is_sure)
        if storage in successors
        else record(Saved, (storage, storage.version, role, parameter, may_copy, is_sure))
        for storage, _, role, parameter, may_copy, is_sure in saved
    ]
