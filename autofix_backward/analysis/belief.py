"""Decides which unreadable callees make graphs, from how their results reach a backward."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from autofix_backward.analysis.graph import LAYER, UNSEEN, Leaf, Node, ancestors
from autofix_backward.analysis.trace import Backward, Trace, Update
from autofix_backward.analysis.values import Role, Unknown, Value


def real_nodes(trace: Trace) -> set[Node]:
    """The nodes that a real run has too."""
    real: set[Node] = set()
    for node in trace.nodes:
        if node.callee is not None and node.callee.role is None:
            continue
        for _, parent in node.parents:
            if parent in real:
                real.add(node)
                break
        else:
            is_unseen_model = node.operation == UNSEEN and node.callee and node.callee.is_model
            if is_unseen_model or node.has_weights:
                real.add(node)
    return real


def settle_roles(trace: Trace, backwards: Sequence[Backward], generous: bool) -> set[Unknown]:
    """Gives the callees their roles, and returns those whose role is no more than likely."""
    presumed = [node for node in trace.nodes if node.callee and not node.callee.is_model]
    if not presumed:
        return set()
    for backward in backwards:
        _find_model(backward)
    likely = {node.callee for node in presumed if generous or _feeds_itself(node)}
    likely |= _generators(trace)
    doubted = {callee for callee in likely if callee and not callee.is_model}
    for callee in doubted:
        callee.role = Role.MODEL
    return doubted


def _find_model(backward: Backward) -> None:
    """Something must have made the graph: the first call below the loss, if nothing else did."""
    candidates: list[Node] = []
    has_model = False
    seen: set[tuple[Node, bool]] = set()  # Data may reach the root both through a call and past it.
    pending: list[tuple[Node, Node | None]] = [(node, None) for _, node in reversed(backward.roots)]
    while pending:
        node, loss = pending.pop()
        if (node, loss is None) in seen:
            continue
        seen.add((node, loss is None))
        callee = node.callee
        has_model = has_model or node.has_weights
        if callee is None and node.operation == LAYER:
            continue
        if callee is not None:
            if callee.is_model:
                has_model = True
                continue
            if loss is not None or not node.may_be_loss or not node.parents:
                candidates.append(node if _may_be_the_model(node, loss) else loss or node)
                if callee.role is not Role.LAYER:
                    continue
            else:
                callee.role, loss = callee.role or Role.LOSS, node
        pending += [(parent, loss) for _, parent in reversed(node.parents)]
    passes = [visit.start for visit in backward.visit.outwards() if visit.is_pass]
    for node in candidates:  # `loss = compute_loss(model)`
        is_fresh = not passes or node.time > passes[0]
        if node.callee and is_fresh and node.has_weights:
            node.callee.role = node.callee.role or Role.LOSS
    if candidates and not has_model:

        def likelihood(node: Node) -> tuple[bool, int]:
            return node.looks_like is not Role.DATA, sum(node.time > start for start in passes)

        freshest = max(candidates, key=likelihood)
        assert freshest.callee
        is_root = any(freshest is root for _, root in backward.roots)
        if is_root or freshest.looks_like is not Role.DATA:
            freshest.callee.role = Role.MODEL


def _may_be_the_model(node: Node, loss: Node | None) -> bool:
    """Otherwise the call above it is the model, and this one only prepares its data."""
    if loss is None or node.looks_like is Role.MODEL:
        return True
    if node.looks_like is Role.DATA:
        return False
    if loss.looks_like is Role.LOSS:
        return True
    loops = [visit for visit in loss.visit.outwards() if visit.is_pass]
    return _is_plain_call(node) and (not loops or node.time > loops[-1].start)


def _is_plain_call(node: Node) -> bool:
    """`f(x)`, not `thing.f(x)`: a library's class has many methods that make no graph."""
    return isinstance(getattr(node.site, "func", None), ast.Name) or node.operation == UNSEEN


def _feeds_itself(node: Node) -> bool:
    """`h = cell(x, h)`"""
    return (
        len(node.operands) > 1
        and node.looks_like is not Role.DATA
        and any(
            parent.callee is node.callee and parent.site is node.site for _, parent in node.parents
        )
    )


def _generators(trace: Trace) -> set[Unknown | None]:
    """Two optimizers step after backwards through the same models: one owns what feeds them."""
    found: set[Unknown | None] = set()
    earlier: tuple[set[Node], Value | None] | None = None
    reached: set[Node] = set()
    for event in trace.events:
        if isinstance(event, Backward):
            reached |= ancestors(node for _, node in event.roots)
        elif isinstance(event, Update) and event.leaves is None and reached:
            if earlier and earlier[1] is not event.optimizer:
                start = next((each.start for each in event.visit.outwards() if each.is_pass), 0)
                both = reached & earlier[0]
                has_other = any(node.callee and not node.callee.role for node in reached - both)
                if _models(reached) <= _models(earlier[0]) and not _models(both) and not has_other:
                    feeding = (parent for node in reached - both for _, parent in node.parents)
                    found.update(
                        parent.callee
                        for parent in feeding
                        if parent in both and parent.looks_like is not Role.DATA
                        if parent.time > start  # What outlasts a step is its source of data.
                    )
            earlier, reached = (reached, event.optimizer), set()
    return found


def _models(nodes: set[Node]) -> set[Leaf]:
    return {leaf for node in nodes for leaf in node.leaves if leaf.is_real}
