"""Optimizers that hold other weights than those which the backward reaches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.events import ParameterGroup, Store, Update, Zeroing
from autofix_backward.facts.graph import Backward, Leaf, Tensor, Unknown, ancestors
from autofix_backward.facts.scopes import Scope
from autofix_backward.facts.values import Value
from autofix_backward.libraries.torch.module_tree import is_module
from autofix_backward.queries import gaps
from autofix_backward.queries.untrained.strays import Strays


class Replacement(NamedTuple):
    """New weights take the place of some that an optimizer holds, or join their model."""

    store: Store
    old: Value | None
    group: ParameterGroup
    backward: Backward
    step: Update


def replacements(strays: Strays) -> Iterator[Replacement]:
    run, seen = strays.run, set[Leaf]()
    first = min((each.time for each in run.trace.parameter_groups), default=0)
    last = max((each.time for each in strays.leaves.values()), default=0)
    for store in (each for each in run.trace.stores if first <= each.time <= last):
        value = store.value
        is_weights = is_module(value) or (
            isinstance(value, Tensor) and (value.leaf or getattr(value, "weights", None))
        )
        if not is_weights or (
            store.execution.frame.is_constructor
            and store.holder is store.execution.frame.receiver
            and store.execution.frame.start > first
        ):
            continue
        new = gaps.leaves_within(run, [value], store.time + 1).intersection(strays.leaves) - seen
        if new and store.old:  # `net = torch.compile(net)` brings none.
            new -= gaps.leaves_within(run, [store.old], store.time)
        found = _replacement(strays, store, new) if new else None
        if found and not strays.may_be_handed_over(new):
            seen |= new
            yield found


def _replacement(strays: Strays, store: Store, new: set[Leaf]) -> Replacement | None:
    run = strays.run
    backward = min((strays.leaves[each] for each in new), key=lambda each: each.time)
    for group in reversed(run.trace.parameter_groups):
        if group.time > store.time or backward.time < store.time:
            continue
        held = strays.held[group.optimizer]
        if not new.isdisjoint(gaps.leaves_within(run, [store.holder], group.time)):
            continue
        is_made_later = any(each.made_in.start > group.time for each in new)
        old = run.history.held(store.holder, group.time).get(store.key)
        old = old or (store.old if is_made_later else None)  # `for net in (actor, critic)`
        lost = gaps.leaves_within(run, [old], group.time) & held if old else set()
        is_replaced = bool(lost) and (
            not isinstance(store.holder, Scope) or lost.isdisjoint(strays.reached(backward))
        )
        if is_replaced or _holds_all_of(strays, group, store, new):
            step = next(
                (
                    x
                    for x in strays.steps
                    if x.optimizer is group.optimizer and x.time > backward.time
                ),
                None,
            )
            if step:
                return Replacement(store, old if is_replaced else None, group, backward, step)
    return None


def _holds_all_of(strays: Strays, group: ParameterGroup, store: Store, new: set[Leaf]) -> bool:
    """It was given the whole model, to which a layer is added."""
    holder, run = store.holder, strays.run
    if isinstance(holder, Container):
        owners = (x.value for x in run.trace.stores if isinstance(x.value, Object))
        holder = next((each for each in owners if each.content is holder), holder)
    is_model = is_module(holder) or (isinstance(holder, Unknown) and holder.is_model)
    if not is_model or not all(
        each.layer or (each.is_parameter and not each.model) for each in new
    ):
        return False
    before = {
        x for x in gaps.leaves_within(run, [holder], group.time) if x.made_in.start < group.time
    }
    is_made_later = all(each.made_in.start > group.time for each in new)
    return is_made_later and bool(before) and before <= strays.held[group.optimizer]


class Mismatch(NamedTuple):
    """An optimizer's steps follow backwards that reach only another's weights."""

    group: ParameterGroup
    reached: set[Leaf]  # They are in no optimizer.
    backward: Backward
    step: Update


def mismatches(strays: Strays, others: Sequence[Strays]) -> Iterator[Mismatch]:
    for group in strays.run.trace.parameter_groups:
        windows = list(_windows(strays, group))
        # Weights that an option freezes on this path may be the right ones on another.
        if not windows or not any(x.requires_grad for x in strays.held[group.optimizer]):
            continue
        everywhere = (
            (x, y) for x in others for y in x.run.trace.parameter_groups if y.site is group.site
        )
        if any(_is_served(*each) and not _is_a_twin(*each) for each in everywhere):
            continue
        step, backwards = windows[0]
        reached = {x for each in backwards[-1:] for x in strays.reached(each)}
        wanted = reached - strays.gradients.wanted
        if wanted and wanted <= strays.leaves.keys() and all(x.is_parameter for x in wanted):
            if not strays.may_be_handed_over(wanted):
                yield Mismatch(group, wanted, backwards[-1], step)


def _is_a_twin(strays: Strays, group: ParameterGroup) -> bool:
    """Another optimizer has the very same weights, and this one's loss is of what feeds them."""
    held = strays.held.get(group.optimizer)
    twins = {x for x, leaves in strays.held.items() if leaves == held and x is not group.optimizer}
    for step, backwards in _windows(strays, group):
        loop = step.execution.innermost_pass
        theirs = [x for x in strays.steps if x.optimizer in twins and loop and loop.covers(x.time)]
        nodes = gaps.graphs_of(root for each in backwards for root, _ in each.roots)
        left = ancestors(x for x in nodes if not strays.leaves.keys().isdisjoint(x.leaves))
        if not (held and theirs and left) or any(held.intersection(x.leaves) for x in left):
            return False
    return bool(twins)


def _is_served(strays: Strays, group: ParameterGroup) -> bool:
    """A gradient is there for one of its steps, or may be."""
    held = strays.held.get(group.optimizer)
    if held is None:
        return True
    for _, backwards in _windows(strays, group):
        nodes = gaps.graphs_of(root for each in backwards for root, _ in each.roots)
        if any(x.foreign or (x.callee and not x.callee.is_model) for x in nodes):
            return True
        if any(
            x in held or x.part_of in held or x in {y.part_of for y in held}
            for node in nodes
            for x in node.leaves
        ):
            return True
    return False


def _windows(strays: Strays, group: ParameterGroup) -> Iterator[tuple[Update, list[Backward]]]:
    """Each of its steps, with the backwards since its weights were last stepped or cleared."""
    held, waiting = strays.held.get(group.optimizer, set()), list[Backward]()
    for event in strays.run.trace.events:
        if isinstance(event, Backward):
            waiting.append(event)
        elif isinstance(event, Update) and event.optimizer is group.optimizer:
            yield event, waiting
            waiting = []
        elif isinstance(event, Update | Zeroing) and held <= set(event.leaves or ()):
            waiting = []
