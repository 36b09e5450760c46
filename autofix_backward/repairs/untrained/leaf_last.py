"""Makes a leaf of the very tensor that is meant to learn."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence

from autofix_backward.facts.graph import LAYER, Node, Tensor, ancestors
from autofix_backward.libraries.torch.operations import RANDOM
from autofix_backward.queries import gaps
from autofix_backward.queries.cut.idle import Gradients
from autofix_backward.queries.inplace.readers import other_names
from autofix_backward.queries.places import Location
from autofix_backward.queries.run import Run
from autofix_backward.queries.untrained.non_leaves import NonLeaf, makes_a_leaf
from autofix_backward.repairs import leaves
from autofix_backward.repairs.repair import Obligation, Repair, none_of
from autofix_backward.syntax.calls import callee


def repairs(run: Run, paths: Sequence[Run], found: NonLeaf) -> Iterator[Repair]:
    value = found.value
    if not isinstance(value.syntax, ast.expr):
        return
    creations = [x for x in ast.walk(value.syntax) if isinstance(x, ast.Call) and makes_a_leaf(x)]
    is_own = len(creations) == 1
    yield Repair(
        "make the leaf last" if is_own else "make a leaf of it with `.detach().requires_grad_()`",
        "it starts from the same numbers, and the optimizer trains it",
        [leaves.as_leaf(value, creations[0] if is_own else None)],
        list(_obligations(run, paths, found)),
        remakes_leaves=True,
    )


def _obligations(run: Run, paths: Sequence[Run], found: NonLeaf) -> Iterator[Obligation]:
    tensor, name = found.tensor, found.value.quoted
    yield Obligation(found.is_given, f"{name} is meant to learn; a checkpoint gains a key for it")
    nodes = ancestors([found.node] if found.node else [])
    behind = {leaf for node in nodes for leaf in node.leaves}
    others = [x for x in run.trace.nodes if x not in nodes and x in run.lifetimes.reached_by]
    plain = {each for each in behind if not (each.layer or each.model)}
    is_shared = (
        any(not plain.isdisjoint(node.leaves) for node in others) or behind & Gradients(run).wanted
    )
    yield Obligation(
        not is_shared, f"what {name} is computed from is not the tensor that should learn"
    )
    variables = run.history.held(found.group.execution.frame.scope, found.group.time).values()
    is_kept = any(isinstance(x, Tensor) and x.leaf in plain for x in variables)
    yield Obligation(not is_kept, f"the tensor that {name} is computed from need not change")
    yield none_of(other_names(run, tensor), "is meant to be no copy")
    read = {leaf for node in nodes if node.operation != LAYER for leaf in node.leaves} - plain
    later = (x for x in run.trace.nodes if x.time > found.group.time)
    yield Obligation(
        all(read.isdisjoint(each.leaves) for each in later),
        f"the layer that {name} is computed from need not change",
    )
    is_named = any(getattr(each.value, "leaf", None) in plain for each in run.trace.stores)
    # What a model gives is a first value; what is done to it afterwards may be a constraint.
    formula = nodes if plain else nodes - ancestors(x for x in nodes if x.operation == LAYER)
    is_free = all(map(leaves.only_rescales, formula)) or (
        bool(plain) and not is_named and _is_affine(found.value, nodes)
    )
    yield leaves.is_unconstrained(is_free, name)
    is_written = leaves.is_written_with_grad(run, [tensor])
    unseen = (
        x for x in gaps.unfollowed(run, paths) if x.is_for_effect or isinstance(x.site, ast.stmt)
    )
    is_open = any(tensor in gaps.within_reach(run, x.values, x.time) for x in unseen)
    yield Obligation(
        not (is_written or is_open),
        "it is changed in place only under `torch.no_grad()`, as a leaf must be",
    )


def _is_affine(value: Location, nodes: Collection[Node]) -> bool:
    """Noise around a starting value."""
    is_noise = any(callee(each) in RANDOM for each in ast.walk(value.syntax))
    is_chain = all(len(x.parents) + len(x.leaves) == 1 for x in nodes)
    return is_noise and is_chain and all(map(_shifts_or_scales, nodes))


def _shifts_or_scales(node: Node) -> bool:
    factors = (each for each in node.operands if not (each.leaf or each.node))
    scales = node.operation in ("mul", "div") and all(each.scalar for each in factors)
    return scales or node.operation in ("add", "sub") or leaves.only_rescales(node)
