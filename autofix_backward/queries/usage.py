"""Use is evidence: what must be true of unread code, for the program's backwards to do anything."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from autofix_backward.facts.events import Update
from autofix_backward.facts.graph import (
    ARGUMENT,
    LOSS,
    Backward,
    Leaf,
    Node,
    Tensor,
    Unknown,
    ancestors,
)
from autofix_backward.facts.values import Value
from autofix_backward.findings import Kind
from autofix_backward.queries.guesses import fed_back, stands_in
from autofix_backward.queries.lifetimes import Lifetimes
from autofix_backward.queries.places import frames, place_of

Edge = tuple[Tensor, Node]
_Link = tuple[Node | None, Tensor, Node]  # An edge with its consumer, which a root has not.
Part = tuple[Hashable, ...]  # The attributes and items that lead from a call's result to a tensor.
ELEMENT = object()


class HasGraph(NamedTuple):
    """That part of what is computed at that place."""

    place: Hashable
    part: Part


class Passes(NamedTuple):
    """A call of that form passes on the graph of that argument."""

    form: Hashable
    position: int


def part_of(tensor: Tensor) -> Part:
    keys: list[Hashable] = []
    while isinstance(tensor, Unknown) and tensor.owner and tensor.owner.node is tensor.node:
        keys.append(next((k for k, x in tensor.owner.parts.items() if x is tensor), ELEMENT))
        tensor = tensor.owner
    return tuple(keys)


def form_of(node: Node) -> Hashable:
    """The callee, and how it is called: `model(ids, generate=4)` is not `model(ids)`."""
    site = node.site
    if not isinstance(site, ast.Call):
        return node.callee
    return node.callee, len(site.args), frozenset(each.arg for each in site.keywords)


def passing(node: Node, tensor: Tensor) -> Passes:
    return Passes(form_of(node), node.operands.index(tensor))


class Usage:
    def __init__(self, lifetimes: Lifetimes) -> None:
        self._lifetimes = lifetimes
        self._place = cache(place_of)
        self.proved: set[Hashable] = set()  # Of `HasGraph`, `Passes` and `Assumption`.
        self.forms: set[tuple[Hashable, Part]] = set()  # The calls that have given a graph.
        self.likely: set[HasGraph] = set()  # What is all that an unread loss could train.
        for backward in lifetimes.backwards:
            for root in backward.roots:
                self._descend(backward, *root)
        for roots, update, previous in self._steps():
            graph = ancestors(node for _, node in roots)
            self._follow(roots, graph, update)
            # A gradient that comes through an earlier step's graph is not the one that is meant.
            fresh = {node for node in graph if node.time > previous}
            if len(fresh) < len(graph):
                self._follow(roots, fresh, update)

    def result(self, tensor: Tensor, node: Node) -> HasGraph:
        return HasGraph(self._place(node), part_of(tensor) if node.callee else ())

    def _prove(self, tensor: Tensor, node: Node) -> None:
        result = self.result(tensor, node)
        self.proved.add(result)
        self.proved.update(each for each in node.basis if each.kind is Kind.NO_EFFECT)
        if node.callee:
            self.forms.add((form_of(node), result.part))

    def _descend(self, backward: Backward, tensor: Tensor, node: Node) -> None:
        """What is differentiated has a graph, and so has the only operand that could give one."""
        is_proved = True
        while not stands_in(self._lifetimes.trace, backward, node):
            self.likely.add(self.result(tensor, node))
            if is_proved:
                self._prove(tensor, node)
            sources = {
                self.result(operand, parent): (operand, parent)
                for operand, parent in node.parents
                if self._place(parent) != self._place(node) and not self._is_data(node, operand)
            }
            if self._lifetimes.leaves([node]) or len(sources) != 1:
                return
            is_proved = is_proved and not node.leaves  # An unread loss may have weights.
            ((tensor, node),) = sources.values()

    def _is_data(self, node: Node, operand: Tensor) -> bool:
        """A loss's target, or a loader's batch."""
        is_target = node.operation == LOSS and operand is not node.operands[0]
        return operand.node not in self._lifetimes.real and (
            is_target or ELEMENT in part_of(operand)
        )

    def _steps(self) -> Iterator[tuple[list[Edge], Update | None, int]]:
        """What is differentiated for each update, and when the same optimizer last stepped."""
        roots: list[Edge] = []
        is_used = False
        latest: dict[Value, int] = {}
        times: Counter[Hashable] = Counter()
        for event in self._lifetimes.trace.events:
            if isinstance(event, Backward):
                roots, is_used = [*([] if is_used else roots), *event.roots], False
            elif isinstance(event, Update) and event.optimizer is not None:
                is_used, key = True, (event.site, event.optimizer, *(x.site for _, x in roots))
                times[key] += 1
                if times[key] <= 2:  # Two passes show all that a loop does.
                    yield roots, event, latest.get(event.optimizer, 0)
                latest[event.optimizer] = event.time
        if not is_used:
            yield roots, None, 0

    def _follow(self, roots: Sequence[Edge], graph: set[Node], update: Update | None) -> None:
        """An optimizer's weights get a gradient, so whatever lies on every way to them holds."""
        edges: list[_Link] = [(None, *root) for root in roots]
        edges += [(node, *edge) for node in graph for edge in node.parents]
        edges.sort(key=lambda edge: -edge[2].time)
        claims = {edge: self._claims(*edge) for edge in edges if edge[2] in graph}
        states = [node for node in graph if _is_given_state(node)]
        for node in states:
            self._prove_state(node)
        reached = _leaves_reached(claims)
        leaves = {leaf for leaf in reached if leaf.is_known}
        if update and update.leaves is not None:
            leaves.intersection_update(update.leaves)
            models = {leaf.model for leaf in leaves}
            targets = [{leaf for leaf in leaves if leaf.model is each} for each in models]
        else:
            targets = [reached & leaves.union(*(node.leaves for node in states))]
        for claim in set().union(*claims.values()) - self.proved:
            left = _leaves_reached(edge for edge, needs in claims.items() if claim not in needs)
            if any(target and target.isdisjoint(left) for target in targets):
                self.proved.add(claim)
        for _, tensor, node in claims:
            if node.callee and self.result(tensor, node) in self.proved:
                self._prove(tensor, node)

    def _claims(self, consumer: Node | None, tensor: Tensor, node: Node) -> set[Hashable]:
        """What it takes for a gradient to pass an edge. That one does says nothing of a type."""
        claims: set[Hashable] = {each for each in node.basis if each.kind is not Kind.TYPE}
        if node.callee:
            claims.add(self.result(tensor, node))
        if consumer and consumer.callee:
            claims.add(passing(consumer, tensor))
        return claims

    def _prove_state(self, node: Node) -> None:
        for position in fed_back(node):
            tensor = node.operands[position]
            self.proved.update([passing(node, tensor), self.result(tensor, node)])


def _leaves_reached(edges: Iterable[_Link]) -> set[Leaf]:
    """The edges to the latest nodes come first."""
    reached: set[Node | None] = {None}
    for consumer, _, node in edges:
        if consumer in reached:
            reached.add(node)
    return {leaf for node in reached if node for leaf in node.leaves}


def _is_given_state(node: Node) -> bool:
    """A function makes a first state, and threads it through a model that it is given.

    Nothing in sight says which model, so the function must be right for a plain recurrent one.
    """
    callee = node.callee
    if not (callee and callee.origin is ARGUMENT and (positions := fed_back(node))):
        return False
    calls = (each for each in frames(node.execution) if each.function)
    if not any(callee in each.scope.arguments.values() for each in calls):
        return False
    first = node
    while earlier := [x for _, x in first.parents if x.site is node.site]:
        first = earlier[0]
    return len(first.operands) > positions[0] and type(first.operands[positions[0]]) is Tensor
