"""Replays a run's backwards and updates, and finds each use of a graph after its time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import NamedTuple, TypeVar

from autofix_backward.facts.events import Update
from autofix_backward.facts.graph import UNSEEN, Backward, Leaf, Node, in_order
from autofix_backward.facts.trace import Trace
from autofix_backward.queries.guesses import Guesses, behind_roots
from autofix_backward.queries.ownership import Ownership


class Reuse(NamedTuple):
    """A backward reaches a node that an earlier one reached, or whose weights have changed."""

    backward: Backward
    node: Node  # The first such node on a path from the root.
    earlier: Backward
    freed_by: Backward | None  # Set if saved tensors at or behind the node are gone.
    update: Update | None  # The latest change of the weights behind it, since they were used.
    outdated: bool  # Autograd notices that change.

    @property
    def raises(self) -> bool:
        return self.freed_by is not None or self.outdated


_Event = TypeVar("_Event", Backward, Update)


def _latest(events: Iterable[_Event | None]) -> _Event | None:
    return max(filter(None, events), key=lambda event: event.time, default=None)


class Lifetimes:
    def __init__(self, trace: Trace, tries_weak: bool = False) -> None:
        self.trace = trace
        self.backwards = [event for event in trace.events if isinstance(event, Backward)]
        self.guesses = Guesses(trace, tries_weak)
        self.real = self.guesses.real_nodes()
        self.executed = {each: self._executed(each) for each in self.backwards}
        self._graphs: dict[Backward, set[Node]] = {}
        self.reached_by: dict[Node, list[Backward]] = defaultdict(list)
        for backward, nodes in self.executed.items():
            for node in nodes:
                self.reached_by[node].append(backward)

    @cached_property
    def ownership(self) -> Ownership:
        reached = {each: self.leaves_reached(each) for each in self.backwards}
        return Ownership(self.trace.events, self.executed, reached)

    def graph_of(self, backward: Backward) -> set[Node]:
        """All that lies behind its roots, real or not."""
        if backward not in self._graphs:
            self._graphs[backward] = behind_roots([backward])
        return self._graphs[backward]

    def behind(self, nodes: Iterable[Node]) -> set[Node]:
        """The real ones of these nodes, and of those behind them."""
        real = self.real
        found = {node for node in nodes if node in real}
        pending = list(found)
        while pending:
            for _, parent in pending.pop().parents:
                if parent in real and parent not in found:
                    found.add(parent)
                    pending.append(parent)
        return found

    def leaves(self, nodes: Iterable[Node]) -> set[Leaf]:
        return self.guesses.leaves(nodes)

    def leaves_of(self, *backwards: Backward) -> set[Leaf]:
        """Those of the nodes that they run, whether or not their `inputs` name them."""
        return self.leaves(node for each in backwards for node in self.executed[each])

    def _executed(self, backward: Backward) -> list[Node]:
        nodes = in_order(self.behind(node for _, node in backward.roots))
        if backward.inputs is None:
            return nodes
        tensors = {tensor for tensor, _ in backward.inputs}
        leaves = {tensor.leaf for tensor in tensors}
        needed = set() if backward.returns else {node for _, node in backward.inputs if node}
        for node in nodes:
            if (
                not (leaves.isdisjoint(node.leaves) and tensors.isdisjoint(node.operands))
                or any(parent in needed for _, parent in node.parents)
                or node.operation == UNSEEN
            ):
                needed.add(node)
        return [node for node in nodes if node in needed]

    def leaves_reached(self, backward: Backward) -> set[Leaf]:
        leaves = self.leaves_of(backward)
        if backward.inputs is None:
            return leaves
        return leaves & {tensor.leaf for tensor, _ in backward.inputs}

    @property
    def reuses(self) -> list[Reuse]:
        return [reuse for reuses in self.reuses_by.values() for reuse in reuses]

    @cached_property
    def reuses_by(self) -> dict[Backward, list[Reuse]]:
        updates = [event.time for event in self.trace.events if isinstance(event, Update)]
        found: dict[Backward, list[Reuse]] = {}
        earlier: set[Node] = set()
        for backward, nodes in self.executed.items():
            last_update = max((time for time in updates if time < backward.time), default=0)
            if nodes and (nodes[0].time < last_update or not earlier.isdisjoint(nodes)):
                found[backward] = self._reuses(backward, nodes, last_update)
            earlier.update(nodes)
        return found

    def _earlier(self, node: Node, backward: Backward) -> list[Backward]:
        """A derivative that is taken with its graph is a part of the forward."""
        return [
            each
            for each in self.reached_by.get(node, ())
            if each.time < backward.time and not (each.creates_graph and each.retains)
        ]

    def _changes(self, node: Node, leaves: Iterable[Leaf], until: int) -> list[Update]:
        updates = self.ownership.updates
        return [u for leaf in leaves for u in updates.get(leaf, ()) if node.time < u.time < until]

    def _reuses(self, backward: Backward, nodes: list[Node], last_update: int) -> list[Reuse]:
        # The latest such event at or behind each node, but for nodes that are wholly fresh.
        freed: dict[Node, Backward | None] = {}
        updated: dict[Node, Update | None] = {}
        broken: dict[Node, Update | None] = {}
        found: list[Reuse] = []
        for node in nodes:
            parents = [parent for _, parent in node.parents if parent in freed]
            is_shared = self.reached_by[node][0] is not backward
            if not (parents or is_shared or node.time < last_update):
                continue
            earlier = self._earlier(node, backward)
            freeing = [each for each in earlier if node.saves and not each.retains]
            freed[node] = _latest([*freeing[:1], *map(freed.get, parents)])
            changes = self._changes(node, node.leaves, backward.time)
            updated[node] = _latest([*changes, *map(updated.get, parents)])
            breaking = [
                u for u in self._changes(node, node.saved_weights, backward.time) if u.bumps_version
            ]
            broken[node] = _latest([*breaking, *map(broken.get, parents)])
            if breaking and not earlier and breaking[0].leaves is not None:
                before = [each for each in self.backwards if each.time < breaking[0].time]
                if before:
                    found.append(Reuse(backward, node, before[-1], None, breaking[0], True))
        seen = set()
        pending = [node for _, node in backward.roots]
        while pending:
            node = pending.pop()
            if node in seen or node not in freed:
                continue
            seen.add(node)
            earlier = self._earlier(node, backward)
            free, update, breakage = freed[node], updated[node], broken[node]
            own_free = free if free in earlier else None
            own_update = update if update and update.time > node.time else None
            is_outdated = breakage is not None and breakage.time > node.time
            if earlier:
                cause = own_free or earlier[-1]
                found.append(Reuse(backward, node, cause, own_free, own_update, is_outdated))
            # A graph that is rightly retained may have a mistake further back.
            if not earlier or ((free or update) and not (own_free or own_update)):
                pending += [parent for _, parent in node.parents]
        return found

    def gradients(
        self, ignores: Callable[[Backward, Node], bool] | None = None
    ) -> dict[tuple[int, Hashable], int]:
        """For each step and leaf, the number of paths along which a gradient arrives.

        With `ignores`, only the paths that avoid those nodes and lead to the backward's owner.
        """
        arrivals: dict[tuple[int, Hashable], int] = defaultdict(int)
        for backward, nodes in self.executed.items():
            owner = self.ownership.served(backward) if ignores else None
            if not ignores and backward.inputs is None:  # A repair may change what is guessed.
                nodes = in_order(self.graph_of(backward))
            paths: dict[Node, int] = defaultdict(int)
            for _, root in backward.roots:
                paths[root] += 1
            for node in reversed(nodes):
                if not paths[node] or (ignores and ignores(backward, node)):
                    continue
                for _, parent in node.parents:
                    paths[parent] += paths[node]
                for leaf in node.leaves:
                    if owner is None or (leaf in owner and leaf.model not in self.guesses.weak):
                        arrivals[self.ownership.steps_before[backward], leaf.name] += paths[node]
        return arrivals
