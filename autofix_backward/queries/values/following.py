"""Uses that show an old result to follow the weights, although it stands beside a fresh one."""

from __future__ import annotations

import ast

from autofix_backward.facts.graph import LAYER, VIEW, Leaf, Node
from autofix_backward.queries.lookup import assigned
from autofix_backward.queries.reuse import ReuseEvidence, above
from autofix_backward.queries.values import roles
from autofix_backward.syntax.calls import callee, positional

_SPREADING = frozenset("expand expand_as repeat reshape squeeze to unsqueeze view".split())
_MAKERS = ("tensor", "as_tensor", "LongTensor")
_MIXING = frozenset("add cat lerp mul stack where".split())


def follows_the_weights(evidence: ReuseEvidence) -> bool:
    is_shown = _is_a_token(evidence) or _is_in_an_equation(evidence)
    return is_shown and not roles.is_overwritten(evidence)


def _joints(evidence: ReuseEvidence, weights: set[Leaf]) -> tuple[set[Node], set[Node]]:
    """Where it meets a fresh result of those weights; and all on its own way."""
    behind, graph = evidence.behind, evidence.graph
    fresh = above({x for x in graph if x not in behind and weights.intersection(x.leaves)}, graph)
    old = above(behind, graph) - fresh
    return {x for x in fresh if any(parent in old for _, parent in x.parents)}, old - behind


def _is_in_an_equation(evidence: ReuseEvidence) -> bool:
    """`slope + model(t)`: a model's derivative and its value are terms of one residual."""
    derivatives = {node for node in evidence.graph if node.operation == "derivative"}
    joints, way = _joints(evidence, evidence.leaves)
    return (
        bool(derivatives and joints)
        and derivatives <= evidence.behind  # Beside a fresh derivative, it may be a reference.
        and evidence.nodes <= above(derivatives, evidence.graph)
        and not any(node.leaves for node in way)
        and all(node.operation in ("add", "sub") for node in joints)
        and not any(_is_an_input(node, evidence) for node in joints)
    )


def _is_a_token(evidence: ReuseEvidence) -> bool:
    """Rows of a table that go through the model among fresh ones.

    Each row is a weight of its own, so the lookups of other rows do not train these.
    """
    behind = evidence.behind
    tables = {x for node in behind if not node.parents for x in node.leaves}
    if not tables or any(each.layer != "Embedding" for each in tables):
        return False
    joints, way = _joints(evidence, tables)
    return (
        all(node.operation == LAYER or _spreads(node) for node in behind)
        # To pick from it in each step is to use it as a copy of the table.
        and all(_spreads(node) or node.operation == "mul" for node in way)
        and all(node.operation in _MIXING for node in joints)
        and bool(joints)
        and all(_is_an_input(node, evidence) for node in joints)
        and all(_has_written_ids(node, evidence) for node in behind if not node.parents)
    )


def _is_an_input(joint: Node, evidence: ReuseEvidence) -> bool:
    later = above({joint}, evidence.graph)
    return any(node.operation == LAYER and node.leaves for node in later)


def _has_written_ids(lookup: Node, evidence: ReuseEvidence) -> bool:
    """`torch.tensor([[mask_id]])`. Ids that are data may be looked up afresh as well."""
    ids = next(iter(positional(lookup.site)), None)
    store = evidence.actions.lookup.first_store(lookup.operands[0]) if lookup.operands else None
    made = assigned(store) if store else ids
    while isinstance(made, ast.Call) and callee(made) in (*_SPREADING, "cuda", "long"):
        made = getattr(made.func, "value", None)
    given = made.args[:1] if isinstance(made, ast.Call) and callee(made) in _MAKERS else []
    return any(isinstance(each, ast.List | ast.Constant) for each in given)


def _spreads(node: Node) -> bool:
    return node.operation in (VIEW, *_SPREADING) and callee(node.site) in _SPREADING
