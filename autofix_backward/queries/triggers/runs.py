"""Cheap tests of a run. Most runs pass none, and then no rule is loaded."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from itertools import chain, islice, pairwise
from operator import attrgetter

from autofix_backward.facts.containers import Container, tensors_in
from autofix_backward.facts.events import Store, Update, Zeroing
from autofix_backward.facts.graph import VIEW, Backward, Node
from autofix_backward.queries.inplace.overwrites import overwrites
from autofix_backward.queries.inplace.parts import stale_parts
from autofix_backward.queries.order.steps import is_scaled, may_be_optimizer, receiver, steps_in
from autofix_backward.queries.run import Run

_LONGEST_LINK = 30  # Nodes from one value of a total to the next.
MOST_STORES = 12  # Of one series. If these do not show a leak, later ones will not.


def growing_stores(run: Run) -> list[list[Store]]:
    """The stores that add a graph to a container, or to a value that no backward reaches."""
    lifetimes = run.lifetimes
    series: dict[Hashable, list[Store]] = {}
    real = lifetimes.real
    for store in run.trace.stores if real else ():
        if isinstance(store.holder, Container):
            if any(each.node in real for each in tensors_in(store.value, store.time)):
                series.setdefault((store.holder, store.target), []).append(store)
        if store.node in real and store.node not in lifetimes.reached_by:
            series.setdefault((store.holder, store.key, store.target), []).append(store)
    # A total that moves on from one record or call to the next: `report = report + other`.
    for first, *others in list(series.values()):
        if not others and not isinstance(first.holder, Container):
            series.setdefault((first.key, first.target), []).append(first)
    return [stores for stores in series.values() if len(stores) > 1 and _may_grow(run, stores)]


def adds_entries(stores: Sequence[Store]) -> bool:
    """As opposed to replacing one: `totals["loss"] += loss`."""
    return isinstance(stores[0].holder, Container) and (
        isinstance(stores[0].target, (ast.Call, ast.AugAssign))
        or len({store.key for store in stores}) == len(stores)
    )


def _may_grow(run: Run, stores: list[Store]) -> bool:
    first, last = stores[0], stores[-1]
    if isinstance(first.holder, Container) and adds_entries(stores):
        reached = run.lifetimes.reached_by
        return not first.holder.bounded and (
            first.node not in reached
            or any(first.time < each.time < last.time for each in run.lifetimes.backwards)
            or reached[first.node][0].time < first.time
        )
    return any(
        later.node and _leads_to(later.node, earlier.node)
        for earlier, later in pairwise(stores[:MOST_STORES])
    )


def _leads_to(node: Node, old: Node | None) -> bool:
    if old is None or old.time < node.oldest:
        return False
    pending, seen = [node], {node}
    for each in pending:
        for _, parent in each.parents:
            if parent is old:
                return True
            if parent.time > old.time and parent not in seen and len(seen) < _LONGEST_LINK:
                seen.add(parent)
                pending.append(parent)
    return False


def has_reuse(run: Run) -> bool:
    """A view saves nothing, so it may be passed twice."""
    reuses = run.lifetimes.reuses
    is_real = any(reuse.raises or reuse.node.operation != VIEW for reuse in reuses)
    return is_real or (bool(reuses) and retains_a_graph(run))


def has_reuse_or_checkpoint(run: Run) -> bool:
    return has_reuse(run) or bool(run.trace.segments)


def retains_a_graph(run: Run) -> bool:
    return any(each.retains and not each.creates_graph for each in run.lifetimes.backwards)


def overwrites_a_saved_tensor(run: Run) -> bool:
    return any(overwrites(run))


def writes_a_leaf(run: Run) -> bool:
    return any(each.leaf and each.grad_enabled for each in run.trace.writes)


def writes_a_part(run: Run) -> bool:
    return any(each.split and each.raises for each in run.trace.writes) or any(stale_parts(run))


def steps_uncleared(run: Run) -> bool:
    """A step's weights are never cleared, or not since the backward for an earlier step."""
    steps = {each.time: each for each in steps_in(run.trace)}
    cleared: dict[Hashable, int] = {}
    stepped: set[Hashable] = set()
    latest = used = finished = 0
    for event in run.trace.events if steps else ():
        if isinstance(event, Backward) and not event.returns:
            latest, finished = event.time, used
        elif isinstance(event, Zeroing):
            cleared.update(dict.fromkeys(_subjects(event.leaves, event.by), event.time))
        elif step := steps.get(event.time):
            subjects, used = _subjects(step.leaves, step.optimizer), latest
            if any(cleared.get(each, 0) < finished for each in subjects):
                return True
            stepped.update(subjects)
    return not cleared.keys() >= stepped


def _subjects(leaves: Sequence[Hashable] | None, by: Hashable) -> Sequence[Hashable]:
    return leaves or [by]


def discards_gradients(run: Run) -> bool:
    """A clearing follows a backward or comes just before a step."""
    kinds = (type(each) for each in run.trace.events)
    order = [kind for kind in kinds if kind in (Backward, Zeroing, Update)]
    return not {(Backward, Zeroing), (Zeroing, Update)}.isdisjoint(pairwise(order))


def leaves_an_optimizer_idle(run: Run) -> bool:
    trace = run.trace
    stepped = {event.optimizer for event in trace.events if isinstance(event, Update)}
    idle = (x for x in trace.events if isinstance(x, Zeroing) and x.by not in stepped)
    return trace.has_training_loop and (
        bool(trace.parameter_groups and not stepped - {None})
        or any(may_be_optimizer(each.by, receiver(each.site)) for each in idle)
    )


def clips_out_of_turn(run: Run) -> bool:
    """The last thing before a clip is not a backward."""
    events = [x for x in run.trace.events if isinstance(x, Backward | Zeroing | Update)]
    latest = (bisect_left(events, x.time, key=attrgetter("time")) for x in run.trace.clippings)
    return any(not (index and isinstance(events[index - 1], Backward)) for index in latest)


def clips_scaled_gradients(run: Run) -> bool:
    trace = run.trace
    return any(
        not any(backward.time < each.time < clip.time for each in trace.unscalings)
        for backward in filter(is_scaled, run.lifetimes.backwards)
        for clip in islice((each for each in trace.clippings if each.time > backward.time), 1)
    )


def lacks_a_graph(run: Run) -> bool:
    return any(not x.roots and any(y.computed for y in x.outputs) for x in run.lifetimes.backwards)


def rebuilds_a_cut_value(run: Run) -> bool:
    cuts = (each.how for each in run.trace.cuts)
    is_imported = any(x.operation == "from_numpy" and x.result.cuts for x in run.trace.computations)
    is_wrapped = not {"tensor", "Tensor", "Variable"}.isdisjoint(cuts)
    return is_imported or is_wrapped or adds_a_cut_value(run)


def adds_a_cut_value(run: Run) -> bool:
    """Or makes a leaf of one, which may be added."""
    sums = (x for x in run.lifetimes.reached_by if x.operation in ("add", "sub"))
    added = (each for node in sums for each in node.operands if not each.node)
    made = (x.result for x in run.trace.computations if x.result.leaf)
    return any(
        each.cuts or (each.computed and each.computed[0].lost) for each in chain(added, made)
    )


def has_weights_left_out(run: Run) -> bool:
    """A backward reaches some that no optimizer is given."""
    held = {each.leaf for group in run.trace.parameter_groups for each, _ in group.tensors}
    reached = chain.from_iterable(map(attrgetter("leaves"), run.lifetimes.reached_by))
    return bool(run.trace.parameter_groups) and any(x.is_known for x in {*reached} - held)


def may_have_a_non_leaf(run: Run) -> bool:
    given = (each for group in run.trace.parameter_groups for each in group.tensors)
    return any(node or tensor.may_copy for tensor, node in given) or has_weights_left_out(run)
