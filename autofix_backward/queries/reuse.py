"""One mistake's evidence: made here, freed here, carried by this, reached again here."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from autofix_backward.facts.containers import Container
from autofix_backward.facts.events import Event, GradientRead, Update, Zeroing
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import (
    LAYER,
    UNSEEN,
    Backward,
    Leaf,
    Node,
    Tensor,
    ancestors,
    in_order,
)
from autofix_backward.findings import KNOWN, Basis, Kind, Step
from autofix_backward.queries.effects.actions import Actions
from autofix_backward.queries.history import Hop
from autofix_backward.queries.lifetimes import Reuse
from autofix_backward.queries.ownership import Ownership
from autofix_backward.queries.places import Location, frames, locate, seen_from
from autofix_backward.queries.premises import assume
from autofix_backward.queries.run import Run


class Use(NamedTuple):
    """An edge by which a tensor enters a graph."""

    tensor: Tensor
    node: Node
    consumer: Node | None  # None where the tensor is differentiated itself.
    time: int
    execution: Execution


class ReuseEvidence:
    def __init__(
        self, run: Run, paths: Sequence[Run], reuses: Sequence[Reuse], raises: bool = False
    ) -> None:
        first = reuses[0]
        self.run = run
        self.paths = paths  # All the runs of its program, with this one.
        self.trace = run.trace
        self.history = run.history
        self.lifetimes = run.lifetimes
        self.reuses = reuses
        self.backward = first.backward
        self.earlier = first.earlier
        self.nodes = {reuse.node for reuse in reuses}
        self.update = next((reuse.update for reuse in reuses if reuse.update), None)
        self.is_freed = any(reuse.freed_by for reuse in reuses)
        self.raises = raises or any(reuse.raises for reuse in reuses)
        self.graph = self.lifetimes.executed[self.backward]

    @property
    def ownership(self) -> Ownership:
        return self.lifetimes.ownership

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.run)

    @cached_property
    def behind(self) -> set[Node]:
        """The shared part of the graph."""
        return self.lifetimes.behind(self.nodes).intersection(self.graph)

    @cached_property
    def leaves(self) -> set[Leaf]:
        return self.lifetimes.leaves(self.behind)

    @cached_property
    def _possible_leaves(self) -> set[Leaf]:
        """Also those behind a call that cannot be read, and may pass its graph on."""
        unsure = ancestors(self.behind) - self.lifetimes.real
        return self.leaves | self.lifetimes.leaves(ancestors(unsure))

    @cached_property
    def path(self) -> set[Node]:
        """The nodes between the shared part and the root."""
        others = {
            reuse.node
            for reuse in self.lifetimes.reuses_by[self.backward]
            if (reuse.freed_by or reuse.update)
            and reuse.earlier in self.lifetimes.reached_by[reuse.node]
        }
        outer = {root for _, root in self.backward.roots} - others
        for node in reversed(self.graph):
            if node in outer:
                outer.update(parent for _, parent in node.parents if parent not in others)
        return above(self.nodes, [node for node in self.graph if node in outer]) - self.nodes

    @cached_property
    def feeds_a_model(self) -> bool:
        """Whether the shared part goes through a model on its way to the later loss."""
        fresh = (node for node in self.path - self.behind if node.time > self.earlier.time)
        return any(node.operation == LAYER and not node.may_be_loss for node in fresh)

    @property
    def repeats(self) -> bool:
        """Whether one call, in a loop, is both backwards."""
        return self.earlier.place == self.backward.place

    def owns(self, backward: Backward) -> bool:
        """Whether that backward may be for something behind the shared part."""
        return (
            backward.inputs is not None
            or self.origin.operation == UNSEEN
            or not self._possible_leaves.isdisjoint(self.ownership.served(backward))
            or not self.behind.isdisjoint(self.ownership.inspected(backward))
        )

    @cached_property
    def backwards(self) -> list[Backward]:
        reached_by = self.lifetimes.reached_by
        found = {each for node in self.nodes for each in reached_by.get(node, ())}
        return sorted(found, key=lambda each: each.time)

    def between(self, kind: type[Update | Zeroing | GradientRead]) -> Sequence[Event]:
        return self.history.events(kind, self.earlier.time, self.backward.time)

    def updates_of(self, leaves: Iterable[Leaf]) -> list[Update]:
        return [each for leaf in leaves for each in self.ownership.updates.get(leaf, ())]

    @property
    def later_uses(self) -> list[Use]:
        """Of what was made before the earlier backward."""
        return self.uses(self.earlier.time)

    def uses(self, time: int) -> list[Use]:
        """Where the graph made after that time takes up the one made before."""
        old = {node for node in self.path | self.nodes if node.time < time}
        return entries(self.backward, (node for node in self.path if node.time > time), old)

    def route(self, use: Use) -> list[Hop]:
        return self.history.route(use.tensor, use.time)

    def hops(self, uses: Iterable[Use]) -> list[Hop]:
        return [hop for use in uses for hop in self.route(use)]

    def own_nodes(self, backward: Backward) -> list[Node]:
        """Those that it goes through outside the shared part."""
        return [node for node in self.lifetimes.executed[backward] if node not in self.behind]

    def own_passes(self, execution: Execution) -> list[Execution]:
        """Those around it that do not hold the later backward."""
        around = self.backward.execution.passes()
        return [each for each in execution.passes() if each not in around]

    def carrier(self, use: Use, time: int) -> Hop | None:
        """The variable or attribute that holds the tensor at that time."""
        named = [hop for hop in self.route(use) if not isinstance(hop.load.holder, Container)]
        later = [hop for hop in named if hop.load.time > time]
        return later[-1] if later else next(iter(named), None)

    @cached_property
    def previous_step(self) -> Execution:
        """The outermost execution that holds the earlier backward, and not the later one."""
        shared = set(self.backward.execution.outwards())
        own = [each for each in self.earlier.execution.outwards() if each not in shared]
        return own[-1] if own else self.earlier.execution

    @property
    def step(self) -> Execution | None:
        """The pass of the loop that repeats the backward."""
        passes = self.backward.execution.passes()
        return next((each for each in passes if each.start > self.earlier.time), None)

    @cached_property
    def step_end(self) -> int:
        """When the pass that made the earlier backward was over."""
        ends = (each.end for each in self.earlier.execution.passes())
        return next((end for end in ends if end < self.backward.time), self.earlier.time)

    @cached_property
    def first_use(self) -> Use:
        return min(self.later_uses or self.uses(self.barrier), key=lambda u: u.time)

    @property
    def barrier(self) -> int:
        """From this time on, the shared part is of no use."""
        return max(self.earlier.time, self.update.time if self.update else 0)

    @cached_property
    def held_by(self) -> Hop | None:
        """What carries it over from one step to the next."""
        return self.carrier(self.first_use, self.step_end)

    @property
    def used_at(self) -> Location:
        hop, use = self.held_by, self.first_use
        if hop:
            return hop.location
        return locate(use.execution, use.consumer.site if use.consumer else self.backward.site)

    @property
    def stored_at(self) -> Location:
        store = self.held_by.store if self.held_by else None
        if store is None or store.target is None or store.time < min(n.time for n in self.behind):
            return self.used_at
        return locate(store.execution, store.target)

    @property
    def name(self) -> str:
        is_named = self.held_by and not isinstance(self.used_at.syntax, ast.Call)
        if self.held_by and not is_named:
            load = self.held_by.load  # A library layer reads its state itself.
            for frame in frames(load.execution):
                if name := self.history.name(frame, load.time, load.holder, load.key):
                    return f"`{name.text}`"
        return self.used_at.quoted if is_named else f"the result of {self.made_at.quoted}"

    @cached_property
    def shared_value(self) -> Location:
        """The read by which the later backward's own nodes take up the shared part."""
        return self.read_by(self.backward) if self.earlier in self.backwards else self.used_at

    def read_by(self, backward: Backward) -> Location:
        for use in self.taken_up_by(backward):
            mine = set(use.execution.outwards())
            hops = [hop for hop in self.route(use) if hop.load.execution in mine]
            if hops:
                tensors = [hop for hop in hops if hop.load.value is use.tensor]
                return (tensors or hops)[-1].location
        return self.used_at

    def taken_up_by(self, backward: Backward) -> list[Use]:
        """Its uses of the shared part: of what it does not train, if there are such."""
        uses, lifetimes = entries(backward, self.own_nodes(backward), self.behind), self.lifetimes
        owner = self.ownership.owner(backward)
        behind = ((use, lifetimes.leaves(lifetimes.behind([use.node]))) for use in uses)
        return [use for use, leaves in behind if owner.isdisjoint(leaves)] or uses

    @cached_property
    def origin(self) -> Node:
        """The latest model call in the shared part, or else its latest node."""
        nodes = in_order(self.behind)
        return next((node for node in reversed(nodes) if node.operation == LAYER), nodes[-1])

    @property
    def made_at(self) -> Location:
        known = frames(self.backward.execution)
        if self.held_by and self.held_by.store:
            known += frames(self.held_by.store.execution)
        return seen_from(self.origin.execution, self.origin.site, known)

    @property
    def keeps_its_numbers(self) -> bool:
        """It raises; or else all that it computes wrongly is thrown away."""
        non_owners = [each for each in self.backwards if not self.owns(each)]
        return self.raises or (
            bool(non_owners)
            and not self.update
            and not any(self.ownership.is_used(each, self.leaves) for each in non_owners)
        )

    @cached_property
    def owner_basis(self) -> Basis:
        """What a claim rests on about which weights the two backwards are for."""
        if not self.lifetimes.ownership.is_shared_out or self.are_adversaries:
            return KNOWN
        text = "each optimizer updates only the network that its loss is for"
        return assume(Kind.UPDATES, backward_location(self.backward), text)

    @cached_property
    def are_adversaries(self) -> bool:
        """One loss runs a network on the shared value and on data, and the other on that value."""
        ownership, leaves = self.ownership, self.lifetimes.leaves
        for judge, maker in permutations((self.earlier, self.backward)):
            step, executed = ownership.steps_before[judge], self.lifetimes.executed
            terms = (each for each in executed if ownership.steps_before[each] == step)
            first, second = in_order({x for each in terms for x in executed[each]}), executed[maker]
            on_value = above(self.behind, first)
            on_data = leaves(x for x in first if x not in on_value)
            judging = leaves(on_value - self.behind) & on_data - self.leaves
            is_alone = leaves(second) - self.leaves <= judging and on_data <= judging
            if judging and is_alone and ownership.owner(judge).isdisjoint(ownership.owner(maker)):
                return True
        return False

    def story(self, kept: str | None, used: str | None) -> list[Step]:
        """`kept` and `used` say what the carrier's assignment and its later read do."""
        earlier, later = self.earlier, self.backward
        events: list[tuple[int, Location, str]] = []
        if self.origin.operation != UNSEEN:
            events.append((self.origin.time, self.made_at, "makes the graph"))
        if kept and self.held_by and self.held_by.store and self.stored_at != self.used_at:
            events.append((self.held_by.store.time, self.stored_at, kept))
        if used:
            events.append((self.first_use.time - 1, self.used_at, used))
        if self.update and not self.is_freed:
            events.append((self.update.time, self._update_location(self.update), _CHANGES))
        does = "frees the graph" if self.is_freed else "keeps the graph"
        again = "reaches it again" if self.is_freed else "reaches it with the old weights"
        again = again if self.is_freed or self.update else "goes through it again"
        if earlier.site is later.site:
            told = f"{does}, and {again} the next time"
            events.append((later.time, backward_location(later), _by(later, told)))
        else:
            if earlier in self.backwards:
                events.append((earlier.time, backward_location(earlier), _by(earlier, does)))
            events.append((later.time, backward_location(later), _by(later, again)))
        return [Step(place.span, text) for _, place, text in sorted(events, key=lambda e: e[0])]

    def _update_location(self, update: Update) -> Location:
        known = frames(self.earlier.execution) + frames(self.origin.execution)
        return seen_from(update.execution, update.site, known)

    @property
    def fate(self) -> str:
        """Ends a sentence about the graph."""
        if self.is_freed:
            call = "autograd.grad()" if self.earlier.returns else "backward()"
            return f"which {call} has freed"
        return "whose weights have changed since" if self.update else "which retain_graph keeps"


_CHANGES = "changes the weights behind it"


def _by(backward: Backward, text: str) -> str:
    if isinstance(backward.site, ast.Call) or not backward.framework:
        return text
    return f"{backward.framework} calls backward on this: it {text}"


def backward_location(backward: Backward) -> Location:
    return locate(backward.execution, backward.site)


def above(nodes: set[Node], graph: Sequence[Node]) -> set[Node]:
    """The nodes, and those of the graph that depend on them."""
    found = set(nodes)
    for node in graph:
        if any(parent in found for _, parent in node.parents):
            found.add(node)
    return found


def entries(backward: Backward, consumers: Iterable[Node], nodes: set[Node]) -> list[Use]:
    """The edges from those consumers, and from the backward itself, to these nodes."""
    uses = [
        Use(tensor, parent, consumer, consumer.time, consumer.execution)
        for consumer in in_order(consumers)
        for tensor, parent in consumer.parents
        if parent in nodes
    ]
    return uses + [
        Use(tensor, root, None, backward.time, backward.execution)
        for tensor, root in backward.roots
        if root in nodes
    ]
