"""Has a tensor ask for a gradient: where it is made, or after an update has replaced it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import (
    LOSS,
    Tensor,
)
from autofix_backward.facts.scopes import Function
from autofix_backward.libraries.torch.dtypes import FLOATS, GIVE_FLOATS, GIVE_INTEGERS
from autofix_backward.queries import gaps
from autofix_backward.queries.cut.exports import exports, followers
from autofix_backward.queries.cut.losses import Severed
from autofix_backward.queries.cut.trail import Trail
from autofix_backward.queries.inplace.readers import other_names
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.run import Run
from autofix_backward.repairs import leaves
from autofix_backward.repairs.repair import (
    Obligation,
    Plans,
    Repair,
    none_of,
)
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.flow import header

_ANY_DTYPE = GIVE_INTEGERS | {"tensor", "as_tensor", "from_numpy", "arange", "full"}


def where_made(run: Run, tensors: Sequence[Tensor]) -> Iterator[Repair]:
    plans: Plans = []
    owed = []
    for tensor in tensors:
        store = next((each for each in run.trace.stores if each.value is tensor), None)
        statement = store.execution.syntax if store else None
        if (
            not store
            or not isinstance(statement, ast.Assign)
            or store.target is not statement.targets[0]
        ):
            return
        value = locate(store.execution, statement.value)
        plans.append(leaves.asking(value))
        owed += [
            Obligation(not _may_be_integers(run, store, tensor), f"{value.quoted} holds floats"),
            none_of(other_names(run, tensor), "is meant to be no copy"),
        ]
    is_written = leaves.is_written_with_grad(run, tensors)
    yield Repair(
        "ask for the gradient with `.requires_grad_()`",
        "the tensor gets a gradient",
        plans,
        [
            *owed,
            Obligation(not is_written, "it is changed in place only under `torch.no_grad()`"),
            none_of(_plain_uses(run, tensors), "may get a tensor with a gradient"),
            none_of(_comparisons(run, tensors), "has no fixed target or baseline"),
        ],
        remakes_leaves=True,
    )


def _comparisons(run: Run, tensors: Sequence[Tensor]) -> list[Location]:
    """Both sides come from the tensor, and one may be meant to be computed before it asks."""
    values = followers(run, tensors)
    named = {x.value for x in run.trace.stores if isinstance(x.target, ast.Name)} - set(tensors)
    return [
        locate(step.execution, step.site)
        for step in run.trace.computations
        if len(step.operands) > 1 and values.issuperset(step.operands[:2])
        if step.operation == LOSS or (step.operation == "sub" and named & set(step.operands))
    ]


def _plain_uses(run: Run, tensors: Sequence[Tensor]) -> list[Location]:
    """Exports, which would raise, and other backwards, which would add to the gradient."""
    values = followers(run, tensors)
    uses = (x for x in run.lifetimes.reached_by if not values.isdisjoint(x.operands))
    return exports(run, values) + [locate(each.execution, each.site) for each in uses]


def _may_be_integers(run: Run, store: Store, tensor: Tensor) -> bool:
    """A statement on its way can give them, and no later one asks for floats."""

    def has_integers(execution: Execution) -> bool | None:
        parts = list(header(execution.syntax))
        words = set(map(last_name, parts))
        has_float = any(isinstance(getattr(x, "value", None), float) for x in parts)
        if has_float or words & (FLOATS | GIVE_FLOATS):
            return False
        return bool(words & _ANY_DTYPE) or None

    trail = Trail([(tensor, store.time)])
    behind = trail.values | {each for each, _ in trail.sources}
    stores = (x for x in reversed(run.trace.stores) if x.time <= store.time and x.value in behind)
    known = (has_integers(each.execution) for each in stores)
    return next((each for each in known if each is not None), False)


def after_update(found: Severed) -> Iterator[Repair]:
    """`w = w - rate * w.grad` without a graph gives the name to a tensor that needs no gradient."""
    plans: Plans = []
    names = []
    is_held = bool(found.run.trace.parameter_groups)
    earlier = [x.time for x in found.run.lifetimes.backwards if x.time < found.backward.time]
    for cut in found.cuts:
        statement = cut.execution.syntax
        if not earlier or cut.time < earlier[-1] or not isinstance(statement, ast.Assign):
            return
        stores = [x for x in found.run.trace.stores if x.execution is cut.execution]
        if len(stores) != 1 or stores[0].node:
            return
        holder, key = stores[0].holder, stores[0].key
        variables = found.run.history.held(holder, cut.time)
        old = variables.get(key)
        if not getattr(old, "leaf", None):
            return
        others = [
            value
            for name, value in variables.items()
            if name != key and not (isinstance(value, Function) and value.closure is holder)
        ]
        is_held = is_held or old in gaps.within_reach(found.run, others, cut.time)
        plans.append(leaves.asking(locate(cut.execution, statement.value)))
        names.append(locate(cut.execution, statement.targets[0]).quoted)
    statements = {cut.execution.syntax for cut in found.cuts}
    stored = (x.value for x in found.run.trace.stores if x.execution.syntax in statements)
    new = followers(found.run, (each for each in stored if isinstance(each, Tensor)))
    listed = " and ".join(dict.fromkeys(names))
    yield Repair(
        f"make the new {listed} ask for a gradient",
        "each step starts from a new leaf, with no gradient left from the one before",
        list(dict.fromkeys(plans)),
        [
            Obligation(not is_held, f"nothing else holds the old {listed}"),
            none_of(exports(found.run, new), "may get a tensor with a gradient"),
        ],
        remakes_leaves=True,
    )
