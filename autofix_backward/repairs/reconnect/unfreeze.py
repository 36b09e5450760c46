"""Lets frozen weights learn again before the forward."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from autofix_backward.facts.events import Update
from autofix_backward.facts.graph import Backward, Leaf, Tensor, Unknown
from autofix_backward.facts.values import Value
from autofix_backward.libraries.torch.module_tree import is_module
from autofix_backward.queries import gaps
from autofix_backward.queries.cut.exports import exports, followers
from autofix_backward.queries.cut.frozen import Frozen
from autofix_backward.queries.cut.idle import Gradients
from autofix_backward.queries.places import is_true, locate
from autofix_backward.queries.run import Run
from autofix_backward.repairs.insertion import InsertionPoint, before_use
from autofix_backward.repairs.repair import (
    Obligation,
    Plans,
    Repair,
    deleting,
    listing,
    none_of,
)
from autofix_backward.syntax.calls import callee


def repairs(found: Frozen) -> Iterator[Repair]:
    run, weights, stepped = found.run, set(found.weights), found.stepped
    yield _flagged_modules(found)
    since = max(found.freezing(each).end for each in stepped or weights)
    trained = stepped & Gradients(run).reached if run.history.events(Update, until=since) else set()
    attached, wrapped = _attached(found)
    is_chosen = Obligation(
        stepped < weights and not wrapped, "the optimizer's weights are all meant to learn"
    )
    choices = [
        (
            trained,
            Obligation(
                trained == stepped and _has_trained(run, found.backward),
                "just those weights are meant to learn",
            ),
        ),
        (
            attached if stepped == weights or wrapped else set(),
            Obligation(not wrapped, "only the new weights are meant to learn"),
        ),
        (stepped, is_chosen),
    ]
    points = list(before_use(found.first_use.execution, since, into_loops=True))
    for wanted, obligation in choices:
        for point in points if wanted else ():
            if names := _names(run, point, wanted):
                yield Repair(
                    f"unfreeze {listing(names)} before the forward",
                    "the optimizer's step changes those weights",
                    [point.inserting(f"{each}.requires_grad_(True)") for each in names],
                    [
                        obligation,
                        _frozen_together(found, wanted),
                        _unexported(run, wanted, point.time),
                    ],
                )
                return


def _flagged_modules(found: Frozen) -> Repair:
    """`model.head.requires_grad = True` only sets an attribute of the module."""
    run, time = found.run, found.first_use.time
    plans: Plans = []
    modules = []
    for store in (x for x in run.trace.stores if x.key == "requires_grad" and x.time < time):
        execution, target = store.execution, store.target
        sets_true = isinstance(execution.syntax, ast.Assign) and is_true(execution.expression)
        if sets_true and is_module(store.holder) and isinstance(target, ast.Attribute):
            modules.append(store.holder)
            call = f"{locate(execution, target.value).text}.requires_grad_(True)"
            plans += [InsertionPoint(execution, "before").inserting(call), deleting(execution)]
    unfrozen = gaps.leaves_within(run, modules, time)
    return Repair(
        "call `requires_grad_(True)`",
        "the module's weights learn: assigning `requires_grad` to a module does nothing",
        list(dict.fromkeys(plans)),
        [_frozen_together(found, unfrozen), _unexported(run, unfrozen, time - 1)],
    )


def _attached(found: Frozen) -> tuple[set[Leaf], set[Leaf]]:
    """Of what was put into a finished model: the new weights, and the older ones that it wraps."""
    run, time = found.run, found.first_use.time
    late = {
        x.value: x.execution
        for x in run.trace.stores
        if is_module(x.value) and isinstance(x.target, ast.Attribute)
        if x.holder is not x.execution.frame.receiver and x.time < time
    }
    held = gaps.leaves_within(run, late, time) & found.stepped
    new = {x for x in held if any(each.covers(x.made_in.start) for each in late.values())}
    loaded = (
        x for _, call, x in run.trace.calls if callee(call) == "load_state_dict" and x in late
    )
    return new - gaps.leaves_within(run, loaded, time), held - new if new else set()


def _names(run: Run, point: InsertionPoint, wanted: set[Leaf]) -> list[str]:
    """Modules or tensors that hold those weights, and no others."""
    frame, time = point.execution.frame, point.time
    names: dict[Value, str] = {
        x: name.text
        for x, name in run.history.names(frame, time).items()
        if not name.each and (is_module(x) or (isinstance(x, Unknown) and x.is_model))
    }
    for holder, prefix in [(frame.scope, ""), *((x, f"{name}.") for x, name in names.items())]:
        for key, value in run.history.held(holder, time).items():
            store = run.history.last_store(holder, key, time)
            if store and store.execution.is_pass:
                continue  # What a finished loop has left in its variable.
            if isinstance(value, Tensor) and (value.leaf or getattr(value, "weights", None)):
                names.setdefault(value, f"{prefix}{key}")
    found, left = [], set(wanted)
    for value, name in names.items():
        held = gaps.leaves_within(run, [value], time)
        if held & left and held <= wanted:
            found.append(name)
            left -= held
    return [] if left else found


def _has_trained(run: Run, backward: Backward) -> bool:
    """The same call has had a graph before, so a repair only brings that back."""
    earlier = (each for each in run.lifetimes.backwards if each.time < backward.time)
    return any(each.roots and each.place == backward.place for each in earlier)


def _frozen_together(found: Frozen, leaves: Collection[Leaf]) -> Obligation:
    """Weights that a statement of their own has frozen may be meant to stay so."""
    statements = {found.freezing(x).syntax for x in leaves if x in found.weights}
    return Obligation(len(statements) < 2, "none of those weights is meant to stay fixed")


def _unexported(run: Run, leaves: Collection[Leaf], since: int) -> Obligation:
    weights = (x for step in run.trace.computations for x in step.operands if x.leaf in leaves)
    found = exports(run, followers(run, weights, since), since)
    return none_of(found, "may get a tensor with a gradient")
