"""Makes a leaf of a tensor that was scaled after it had been told to require a gradient."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.events import Store, Update
from autofix_backward.facts.executions import FOREVER
from autofix_backward.facts.graph import LAYER, Tensor, ancestors
from autofix_backward.queries.effects.purity import CallEffect
from autofix_backward.queries.gaps import reaching
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.untrained.non_leaves import makes_a_leaf
from autofix_backward.repairs.leaves import as_leaf, is_unconstrained, only_rescales
from autofix_backward.repairs.repair import Obligation, Repair
from autofix_backward.syntax.names import names_read


class Scaled(NamedTuple):
    """`w = torch.randn(4, requires_grad=True) * 0.3`: nothing has a name for the leaf."""

    store: Store
    value: ast.expr
    creation: ast.Call | None  # None where the result takes over the name of the leaf.

    @property
    def target(self) -> Location:
        return locate(self.store.execution, self.store.target)


def find(evidence: ReuseEvidence) -> list[Scaled]:
    found: dict[ast.AST, Scaled] = {}
    stores = evidence.trace.stores
    if all(node.operation == LAYER for node in evidence.nodes):
        return []
    for store in stores:
        statement = store.execution.syntax
        if store.node in evidence.behind and store.node and isinstance(statement, ast.Assign):
            nodes = ancestors([store.node])
            leaves = {leaf for node in nodes for leaf in node.leaves}
            if any(x.execution is not store.execution or x.operation == LAYER for x in nodes):
                continue
            if len(leaves) != 1 or store.target is not statement.targets[0]:
                continue
            if any(leaves.intersection(x.leaves or ()) for x in evidence.history.events(Update)):
                continue
            creations = [x for x in ast.walk(statement.value) if makes_a_leaf(x)]
            holders = {(s.holder, s.key) for s in stores if getattr(s.value, "leaf", 0) in leaves}
            if len(creations) == 1 and isinstance(creations[0], ast.Call) and not holders:
                found.setdefault(statement, Scaled(store, statement.value, creations[0]))
            elif holders == {(store.holder, store.key)} and _is_made_just_above(evidence, store):
                found.setdefault(statement, Scaled(store, statement.value, None))
    return list(found.values())


def _is_made_just_above(evidence: ReuseEvidence, store: Store) -> bool:
    """With no statement in between that could hand the leaf to an optimizer."""
    made = evidence.history.last_store(store.holder, store.key, store.time)
    if made is None or made.execution.parent is not store.execution.parent:
        return False
    between = evidence.history.started(made.execution.end + 1, store.execution.start)
    is_used = any(store.key in names_read(each.syntax) for each in between)
    is_leaf = makes_a_leaf(made.execution.expression)
    return isinstance(store.target, ast.Name) and is_leaf and not is_used


def repairs(evidence: ReuseEvidence, tensors: Sequence[Scaled]) -> Iterator[Repair]:
    named = " and ".join(each.target.quoted for each in tensors)
    yield Repair(
        f"make {named} {'leaves' if tensors[1:] else 'a leaf'}",
        "the values are the same, and the gradient arrives in the scaled tensor",
        [as_leaf(locate(x.store.execution, x.value), x.creation) for x in tensors],
        [*_obligations(evidence, tensors)],
    )


def _obligations(evidence: ReuseEvidence, tensors: Sequence[Scaled]) -> Iterator[Obligation]:
    """That no other weights lie behind it, and nothing holds the old leaf, `find` has shown."""
    for each in tensors:
        store, name = each.store, each.target.quoted
        tensor = store.value
        formula = ancestors([store.node] if store.node else [])
        yield is_unconstrained(all(map(only_rescales, formula)), name)
        later = evidence.actions.between(store.execution.end, FOREVER)
        changes = [x for x in later if x.does is CallEffect.MUTATES and tensor in x.values]
        is_untracked = isinstance(tensor, Tensor) and tensor.node is store.node
        is_allowed = is_untracked and all(
            x.has_run or _is_without_grad(x.site, x.execution.source.tree) for x in changes
        )
        yield Obligation(
            is_allowed and not reaching(evidence.run, [tensor], store.time),
            f"{name} is changed in place only under `torch.no_grad()`, as a leaf must be",
        )
        # A module takes only a Parameter in place of a Parameter.
        is_field = isinstance(store.target, ast.Attribute)
        is_replaced = any(
            s.had_graph or (is_field and s.time > store.time and not getattr(s.value, "leaf", None))
            for s in evidence.history.stores(store.holder, store.key)
            if s.value is not tensor and s.target is not store.target
        )
        yield Obligation(not is_replaced, f"{name} stays a leaf where it is assigned again")


def _is_without_grad(site: ast.AST, tree: ast.Module) -> bool:
    blocks = (each for each in ast.walk(tree) if isinstance(each, ast.With))
    return ".data" in ast.unparse(site) or any(
        site in ast.walk(block) and "no_grad" in ast.unparse(block.items[0]) for block in blocks
    )
