"""Layers and tensors that a module keeps where its `parameters()` does not look."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.events import Store, Update
from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.graph import LAYER, Backward, Leaf
from autofix_backward.facts.values import Value
from autofix_backward.queries import gaps
from autofix_backward.queries.places import frames, is_forward
from autofix_backward.queries.untrained.strays import Strays
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.names import names_in

_FACTORIES = frozenset("randn rand zeros ones empty full eye normal".split())


class Unregistered(NamedTuple):
    store: Store
    backward: Backward
    step: Update


def unregistered(strays: Strays) -> Iterator[Unregistered]:
    run = strays.run
    by_slot: dict[tuple[Value, str], list[Leaf]] = defaultdict(list)
    for leaf in strays.leaves:
        if leaf.unregistered_in and not leaf.model:
            by_slot[leaf.unregistered_in].append(leaf)
    loaded = {
        x
        for each in run.history.events(Update)
        if callee(each.site) == "load_state_dict"
        for x in each.leaves or ()
    }
    for (module, name), leaves in by_slot.items():
        stores, backward = run.history.stores(module, name), strays.leaves[leaves[0]]
        stores = [each for each in stores if gaps.leaves_within(run, [each.value], FOREVER)]
        if len(stores) != 1 or not _is_meant_to_learn(stores[0]) or loaded.intersection(leaves):
            continue
        if _is_blank_input(strays, stores[0], leaves):
            continue
        step = _step_of(strays, module, backward)
        if step and not strays.may_be_handed_over(leaves):
            yield Unregistered(stores[0], backward, step)


def _step_of(strays: Strays, module: Value, backward: Backward) -> Update | None:
    """Of the optimizer that trains the rest of the module."""
    own = gaps.leaves_within(strays.run, [module], backward.time) & strays.reached(backward)
    registered = {each for each in own if each.registered}
    return strays.step_after(backward, registered)


def _is_meant_to_learn(store: Store) -> bool:
    """`self.teacher = [teacher]` hides a model on purpose, and a tensor may be data or a state."""
    value = store.execution.expression
    if value is None:
        return False
    if isinstance(store.value, Container):
        is_wrapped = isinstance(value, ast.List | ast.Tuple) and len(value.elts) == 1
        return not (is_wrapped and len(store.value.entries()) == 1) and any(
            x.is_constructor for x in frames(store.execution)
        )
    calls = [each for each in ast.walk(value) if isinstance(each, ast.Call)]
    is_written_out = any(
        callee(x).lower().endswith("tensor") and x.args and not names_in(*x.args) for x in calls
    )
    is_new = is_written_out or any(callee(each) in _FACTORIES for each in calls)
    return store.execution.frame.is_constructor and is_new


def _is_blank_input(strays: Strays, store: Store, leaves: list[Leaf]) -> bool:
    """Zeros that only feed layers are an input or a first state, whatever their flag says."""
    calls = ast.walk(store.execution.syntax)
    if isinstance(store.value, Container) or all(callee(each) != "zeros" for each in calls):
        return False
    uses = (x for x in strays.run.trace.nodes if x.time > store.time)
    return all(x.operation == LAYER for x in uses if not set(leaves).isdisjoint(x.leaves))


class MadeAnew(NamedTuple):
    execution: Execution
    module: Object  # Whose method makes it.
    leaves: list[Leaf]
    backward: Backward
    step: Update


def made_anew(strays: Strays) -> Iterator[MadeAnew]:
    """Layers that each call of a module makes again."""
    made: dict[Execution, list[Leaf]] = defaultdict(list)
    for leaf in strays.leaves:
        if leaf.layer and (execution := _in_forward(leaf)):
            made[execution].append(leaf)
    changed = {x for each in strays.run.history.events(Update) for x in each.leaves or ()}
    for execution, leaves in made.items():
        module, backward = execution.frame.receiver, strays.leaves[leaves[0]]
        again = (x for x in made if x.syntax is execution.syntax and x.frame.receiver is module)
        if not isinstance(module, Object) or all(x.start < backward.time for x in again):
            continue
        # A fixed filter gets its weights by hand.
        is_set = any(
            x.key == "weight" and x.execution.frame is execution.frame
            for x in strays.run.trace.stores
        )
        step = _step_of(strays, module, backward)
        if (
            step
            and not is_set
            and changed.isdisjoint(leaves)
            and not strays.may_be_handed_over(leaves)
        ):
            yield MadeAnew(execution, module, leaves, backward, step)


def _in_forward(leaf: Leaf) -> Execution | None:
    """The statement of a module's method that makes it, while the module's `forward` runs."""
    around = list(leaf.made_in.outwards())
    running = {x.frame.receiver for x in around if is_forward(x.frame)}
    return next(
        (x for x in around if x.frame.receiver and x.frame.receiver in running and x.is_statement),
        None,
    )
