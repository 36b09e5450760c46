"""Whose gradient each backward is for, and when each leaf changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import takewhile

from autofix_backward.facts.events import Event, GradientRead, Update, Zeroing
from autofix_backward.facts.graph import Backward, Leaf, Node, Unknown
from autofix_backward.facts.values import Value

GoesWith = Callable[[Zeroing, Sequence[Event]], bool]


class Ownership:
    def __init__(
        self,
        events: Sequence[Event],
        executed: Mapping[Backward, Sequence[Node]],
        reached: Mapping[Backward, set[Leaf]],
    ) -> None:
        self._events = events
        self._reached = reached
        self._parts = [x for x in set().union(*reached.values()) if x.part_of]
        self._assumed = _assume_owners(events, executed, reached)
        self._positions = {e: i for i, e in enumerate(events) if isinstance(e, Backward)}
        self._owners: dict[Backward, set[Leaf]] = {}
        self.updates: dict[Leaf, list[Update]] = defaultdict(list)
        self.steps_before: dict[Backward, int] = {}
        self._replay()

    @property
    def is_shared_out(self) -> bool:
        """Whether one of several optimizers has parameters that are out of sight."""
        seen = {x.optimizer for x in self._events if isinstance(x, Update) and x.leaves is not None}
        return bool(self._assumed) and len({*seen, *self._assumed} - {None}) > 1

    def _leaves(self, event: Update | Zeroing) -> Collection[Leaf]:
        named = event.leaves
        if named is None:
            by = event.optimizer if isinstance(event, Update) else event.by
            if not (isinstance(by, Unknown) and by.weights and by.weights.leaf):
                return self._assumed.get(by, ())
            named = [by.weights.leaf]
        return _with_parts(named, self._parts)

    def _replay(self) -> None:
        """An optimizer skips the weights that have no gradient."""
        has_gradient: set[Leaf] = set()
        steps, is_fresh = 0, False
        for event in self._events:
            if isinstance(event, Backward):
                self.steps_before[event], is_fresh = steps, True
                if not event.returns:
                    has_gradient |= self._reached[event]
            elif isinstance(event, Zeroing) and event.to_none:
                has_gradient.difference_update(self._leaves(event))
            elif isinstance(event, Update):
                steps, is_fresh = steps + is_fresh, False
                for leaf in self._leaves(event):
                    if event.optimizer is None or leaf in has_gradient:
                        self.updates[leaf].append(event)

    def owner(self, backward: Backward) -> set[Leaf]:
        """What the next run of updates steps, and what has its gradient read."""
        if backward not in self._owners:
            found = self.seen_owner(backward)
            for other in self._positions:  # The run ended before this one's step.
                if not found and other.place == backward.place:
                    found = self.seen_owner(other)
            # If it reaches none of that, the link is out of sight, and any gradient may count.
            reached = self._reached[backward]
            self._owners[backward] = reached if found.isdisjoint(reached) else found
        return self._owners[backward]

    def inspected(self, backward: Backward) -> set[Node]:
        """The non-leaves whose gradient from it is read, as Grad-CAM does."""
        later = self._events[self._positions[backward] + 1 :]
        own = takewhile(lambda event: not isinstance(event, Backward), later)
        return {event.node for event in own if isinstance(event, GradientRead) and event.node}

    def served(self, backward: Backward) -> set[Leaf]:
        """The owner, but none is assumed where the gradient of a non-leaf is what is wanted."""
        return self.seen_owner(backward) if self.inspected(backward) else self.owner(backward)

    def seen_owner(self, backward: Backward) -> set[Leaf]:
        """The owner as far as the run shows it, which may be nothing."""
        if backward.returns or backward.inputs is not None:
            return self._reached[backward]
        position = self._positions[backward]
        stepped: dict[Value | None, set[Leaf]] = {}
        read: set[Leaf] = set()
        zeroed: set[Leaf] = set()
        is_latest = True
        for event in self._events[position + 1 :]:
            if isinstance(event, Backward):
                if stepped:
                    break
                is_latest = is_latest and event.returns
            elif isinstance(event, Zeroing):
                zeroed.update(self._leaves(event))
            elif isinstance(event, GradientRead):
                if event.leaf and event.leaf not in zeroed and (is_latest or not read):
                    read.add(event.leaf)
            elif event.optimizer is not None:
                leaves = set(self._leaves(event)) - zeroed
                if leaves:
                    stepped.setdefault(event.optimizer, set()).update(leaves)
        prepared = self._zeroed_before(position)
        chosen = [leaves for leaves in stepped.values() if leaves & prepared]
        return read.union(*(chosen or stepped.values()))

    def _zeroed_before(self, position: int) -> set[Leaf]:
        zeroed: set[Leaf] = set()
        for event in reversed(self._events[:position]):
            if isinstance(event, Backward) and not event.returns:
                break
            if isinstance(event, Zeroing):
                zeroed.update(self._leaves(event))
        return zeroed

    def is_used(
        self, backward: Backward, leaves: set[Leaf], goes_with: GoesWith | None = None
    ) -> bool:
        """Whether a gradient that it gives to these is stepped on or read before it is zeroed.

        With `goes_with`, a zeroing counts only if it runs whenever the backward and the use do.
        """
        left = set(leaves)
        optional: list[Zeroing] = []
        for event in self._events[self._positions[backward] + 1 :]:
            if isinstance(event, Zeroing):
                if not goes_with or goes_with(event, [backward]):
                    left.difference_update(self._leaves(event))
                else:
                    optional.append(event)
            elif not isinstance(event, Backward):
                both = [backward, event]
                taken = self._leaves(event) if isinstance(event, Update) else [event.leaf]
                cleared = (self._leaves(x) for x in optional if goes_with and goes_with(x, both))
                if left.intersection(taken).difference(*cleared):
                    return True
            if not left:
                break
        return False


def _with_parts(leaves: Iterable[Leaf], known: Iterable[Leaf]) -> set[Leaf]:
    found = set(leaves)
    return found | {leaf for leaf in known if leaf.part_of in found}


def _assume_owners(
    events: Sequence[Event],
    executed: Mapping[Backward, Sequence[Node]],
    reached: Mapping[Backward, set[Leaf]],
) -> dict[Value | None, set[Leaf]]:
    """Shares the weights out among the optimizers whose parameters are out of sight."""
    follows: dict[Value | None, list[Backward]] = {}
    zeroed: dict[Value | None, set[Leaf]] = defaultdict(set)
    taken: set[Leaf] = set()
    waiting: list[Backward] = []
    latest: list[Backward] = []
    cleared: set[Leaf] = set()
    zeroers = {event.by for event in events if isinstance(event, Zeroing)}
    for event in events:
        if isinstance(event, Backward) and not event.returns:
            waiting.append(event)
        elif isinstance(event, Zeroing):
            weights = getattr(event.by, "weights", None)
            cleared.update(event.leaves or ([weights.leaf] if weights else ()))
        elif isinstance(event, Update) and event.optimizer is not None:
            # A `step()` with no backward before it and no `zero_grad()` is a scheduler's.
            if event.leaves is not None:
                taken.update(event.leaves)
            elif waiting or event.optimizer in zeroers:
                follows.setdefault(event.optimizer, []).extend(waiting or latest)
                zeroed[event.optimizer] |= cleared
            waiting, latest, cleared = [], waiting or latest, set()
    owners = {
        optimizer: set().union(*(reached[each] for each in backwards)) - taken
        for optimizer, backwards in follows.items()
    }
    if len(owners) < 2:
        return owners
    nodes = {
        o: {n for each in backwards for n in executed[each]} for o, backwards in follows.items()
    }
    claims = {}
    for optimizer, own in nodes.items():
        others = set().union(*(theirs for o, theirs in nodes.items() if o is not optimizer))
        # The discriminator's optimizer is the one whose loss runs it on plain data.
        first = {leaf for node in own - others if not node.parents for leaf in node.leaves}
        claims[optimizer] = owners[optimizer] & (zeroed[optimizer] or first)
    claimed = set().union(*claims.values())
    return {optimizer: claims[optimizer] or owners[optimizer] - claimed for optimizer in owners}
