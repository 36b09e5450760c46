"""Whether anything needs the graph that `retain_graph=True` keeps."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Object, tensors_in
from autofix_backward.facts.events import Update
from autofix_backward.facts.executions import FOREVER
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.graph import VIEW, Backward, Leaf, Node, Tensor, Unknown
from autofix_backward.facts.scopes import Function, Scope
from autofix_backward.facts.values import NONE, Value
from autofix_backward.findings import Basis, Kind, quoted
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries import gaps
from autofix_backward.queries.guesses import behind_roots
from autofix_backward.queries.places import Location, body_of, frames, is_true, locate, walk
from autofix_backward.queries.premises import assume, is_weak
from autofix_backward.queries.run import Run
from autofix_backward.queries.usage import ELEMENT, part_of
from autofix_backward.queries.values.packages import PackageValues
from autofix_backward.syntax.calls import callee, keyword_value, last_name
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.nesting import nesting_of
from autofix_backward.syntax.scanning import statements_in

FLAG = "retain_graph"
_OF_A_SCALER = ("unscale_", "update", "get_scale")


def has_flag(backward: Backward) -> bool:
    return is_true(keyword_value(backward.site, FLAG)) and not backward.creates_graph


def is_needed(run: Run, backward: Backward) -> bool:
    """Whether a later backward reaches the graph, or may."""
    lifetimes = run.lifetimes
    graph = lifetimes.graph_of(backward)
    if run.trace.gave_up or not lifetimes.executed[backward]:
        return True
    freed = _may_execute(run, backward)
    step = next((each.time for each in run.history.events(Update, backward.time)), FOREVER)
    for later in lifetimes.backwards:
        if later.time > backward.time:
            reached = lifetimes.graph_of(later)
            # Code out of sight may save tensors where the analysis sees none.
            if any(node.operation != VIEW for node in freed & _may_execute(run, later)):
                return True
            if later.time < step and not _callees(graph).isdisjoint(_callees(reached)):
                return True  # It may keep a graph from one call to the next.
            if (graph & reached) - lifetimes.real and later.site is not backward.site:
                return True
    if _may_be_drawn_again(run, backward):
        return True
    if run.start == MAIN:
        return False
    # The caller may hold a part of the graph.
    kept = [store.value for store in run.trace.stores if not isinstance(store.holder, Scope)]
    escaped = (x for value in [*kept, run.result or NONE] for x in tensors_in(value))
    return any(node.foreign for node in graph) or any(x.node in freed for x in escaped)


def _may_execute(run: Run, backward: Backward) -> set[Node]:
    """The nodes that it runs, if every unread call passes on the graphs that it is given."""
    lifetimes = run.lifetimes
    graph = _with_weights(run, lifetimes.graph_of(backward))
    is_exact = backward.inputs is not None and graph <= lifetimes.real
    return set(lifetimes.executed[backward]) if is_exact else graph


def _with_weights(run: Run, nodes: set[Node]) -> set[Node]:
    return {node for node in nodes if node.reaches_weights or node in run.lifetimes.real}


def _may_be_drawn_again(run: Run, backward: Backward) -> bool:
    """A memory keeps a graph past it. A run draws few entries, and may have missed that one."""
    stores = run.history.graphs_in_memories
    later = {each.holder for each in stores if each.time > backward.time}
    return any(
        isinstance(memory, Container)
        and all(entries for until, entries in memory.past if until > backward.time)
        for memory in later.intersection(x.holder for x in stores if x.time < backward.time)
    )


def _callees(graph: set[Node]) -> set[Unknown]:
    return {node.callee for node in graph if node.callee}


class _Reach(NamedTuple):
    """What a gap can get at."""

    weights: set[Leaf]
    hooked: set[Leaf]  # The weights that its objects were handed earlier.
    nodes: set[Node]


class Unseen:
    """The code that a run did not follow, which may need a graph that is kept."""

    def __init__(self, run: Run, paths: Sequence[Run]) -> None:
        self._run = run
        self._opaque = gaps.OpaqueObjects(run)
        self._gaps = list(gaps.unfollowed(run, paths))
        self._given = {(gap.execution, gap.site): gap.values for gap in self._gaps}
        self._forwards = {node.site for node in run.lifetimes.reached_by}
        self._reaches: dict[int, _Reach] = {}
        self._ran = gaps.statements_run(paths)
        self._cuts = list(_taken_for_cuts(run))
        self._doubts = [*_handed_on(run, paths), *self._cuts]

    def assumed(self, backward: Backward) -> Iterator[Basis]:
        """That nothing out of sight reaches the graph again."""
        yield from self._doubts
        within = list(self._within(backward))
        yield from within
        if not within and (made := self.made_by_a_package(backward)):
            yield assume(Kind.MAKES_GRAPH, made, f"{made.quoted} has no graph")
        yield from self._around(backward)
        for frame in frames(backward.execution):
            for statement in statements_in(body_of(frame), nested=False):
                if statement not in self._ran and any(map(_names_a_backward, header(statement))):
                    yield _needs_no_graph(Location(frame.module.source, statement))

    def may_share(self, backward: Backward) -> bool:
        """Whether unread code is likely to carry a part of its graph to a later backward."""
        run, lifetimes = self._run, self._run.lifetimes
        graph = _may_execute(run, backward)
        hidden = (
            (graph & _may_execute(run, later)) - {*lifetimes.executed[later]}
            for later in lifetimes.backwards
            if later.time > backward.time
        )
        doubts = chain(self._cuts, self._within(backward))
        return any(hidden) or any(map(is_weak, doubts))

    @cached_property
    def _package_values(self) -> PackageValues:
        return PackageValues(self._run)

    def made_by_a_package(self, backward: Backward) -> Location | None:
        """It may have built a graph on import or from constants, and give that to every step."""
        lifetimes = self._run.lifetimes
        if self._run.start == MAIN and len(lifetimes.backwards) == 1:
            return None
        return self._package_values.behind(lifetimes.graph_of(backward))

    def _within(self, backward: Backward) -> Iterator[Basis]:
        """Any unread part of the graph may tie it to the next, whatever it is guessed to be."""
        lifetimes = self._run.lifetimes
        graph = lifetimes.graph_of(backward)
        others = (x for x in lifetimes.backwards if x is not backward)
        again = (x for x in others if x.time > backward.time or x.site is backward.site)
        shared = behind_roots(again)
        used = {gaps.whole_of(each) for node in shared for each in node.operands}
        for node in graph:
            place = locate(node.execution, node.site)
            if node.callee and node in shared:
                text = f"the result of {place.quoted} has no graph"
                yield assume(Kind.MAKES_GRAPH, place, text, not _is_a_loader(node, graph))
            elif node.callee:
                may_keep = node.callee.is_by_name or self._is_given_a_holder(node)
                yield _keeps_no_graph(place, may_keep)
            for each in filter(_may_have_a_graph, node.operands):
                if gaps.whole_of(each) in used:
                    yield assume(Kind.MAKES_GRAPH, place, f"{_name(each, place)} has no graph")

    def _is_given_a_holder(self, call: Node) -> bool:
        """`step(net, x)` and `attend(x, cache)` have a place to keep a graph in."""
        step = call.execution.innermost_pass
        given = self._given.get((call.execution, call.site), ())
        lasting = (x.value for x in self._run.trace.stores if step and x.time < step.start)
        changeable = {x for x in given if isinstance(x, Container) and not _is_tuple(x)}
        return any(isinstance(x, Object) for x in given) or bool(
            changeable and not changeable.isdisjoint(lasting)
        )

    def _around(self, backward: Backward) -> Iterator[Basis]:
        """The other gaps that can get at the graph, or at the layers that make it."""
        run = self._run
        whole = run.lifetimes.graph_of(backward)
        graph, leaves = _with_weights(run, whole), run.lifetimes.leaves(whole)
        own = {backward.site, *(node.site for node in whole if node.callee)}
        for index, gap in enumerate(self._gaps):
            if (gap.site in own and gap.time < backward.time) or _is_harmless(run, gap, backward):
                continue
            if index not in self._reaches:
                self._reaches[index] = self._reach(gap)
            weights, hooked, nodes = self._reaches[index]
            has_graph = not nodes.isdisjoint(graph)
            place = locate(gap.execution, gap.site)
            if gap.time > backward.time:
                if has_graph or not (gap.site in self._forwards or hooked.isdisjoint(leaves)):
                    yield assume(Kind.NO_EFFECT, place, f"{place.quoted} calls no backward", True)
            elif has_graph:
                text = f"{place.quoted} does not keep the graph"
                yield assume(Kind.NO_EFFECT, place, text, gap.is_for_effect)
            elif isinstance(gap.site, ast.Call) and not weights.isdisjoint(leaves):
                yield _keeps_no_graph(place, False)  # It may have hooked a forward.

    def _reach(self, gap: Gap) -> _Reach:
        calls = any(isinstance(each, ast.Call) for each in _code_of(gap))
        kept = self._opaque.kept_by(gap.values, gap.time) if calls else set()
        given = gaps.within_reach(self._run, gap.values, gap.time)
        return _Reach(
            gaps.leaves_among(given), gaps.leaves_among(kept), gaps.graphs_of(kept | given)
        )


def _keeps_no_graph(place: Location, is_weak: bool) -> Basis:
    text = f"{place.quoted} keeps no graph from one call to the next"
    return assume(Kind.NO_EFFECT, place, text, is_weak)


def _needs_no_graph(place: Location) -> Basis:
    return assume(Kind.PATH, place, f"{place.quoted} needs no retained graph", True)


def _is_tuple(value: Value) -> bool:
    return getattr(value, "kind", "") == "tuple"


def _may_have_a_graph(tensor: Tensor) -> bool:
    """`table = package.make_table(64)` gets no node."""
    is_opaque = isinstance(tensor, Unknown) and not (tensor.is_plain or tensor.cuts)
    return is_opaque and not (tensor.node or tensor.leaf or ELEMENT in part_of(tensor))


def _name(operand: Tensor, user: Location) -> str:
    name = getattr(operand, "name", "")
    return quoted(name) if name else f"the input of {user.quoted}"


def _is_a_loader(call: Node, graph: set[Node]) -> bool:
    """The graph takes only what a loop gets from its result."""
    taken = (tensor for node in graph for tensor, parent in node.parents if parent is call)
    return all(ELEMENT in part_of(each) for each in taken)


def _taken_for_cuts(run: Run) -> Iterator[Basis]:
    """After `unread(net)` or `unread(states)`, a run goes on as if their graphs were cut."""
    used = {each for node in run.lifetimes.reached_by for each in node.operands if not each.leaf}
    for gap in run.trace.gaps:
        if gap.is_for_effect:
            objects = (each for each in gap.values if isinstance(each, Object))
            held = gaps.graphs_of(gaps.within_reach(run, objects, gap.time))
            lists = [x for x in gap.values if isinstance(x, Container) and len(gap.values) == 1]
            emptied = (x for each in lists for x in tensors_in(each, gap.time) if not x.node)
            if _with_weights(run, held) or not used.isdisjoint(emptied):
                place = locate(gap.execution, gap.site)
                yield assume(Kind.NO_EFFECT, place, f"{place.quoted} cuts the graph", True)


def _code_of(gap: Gap) -> Iterator[ast.AST]:
    """A gap that is a statement stands for the block that it starts."""
    if not isinstance(gap.site, ast.stmt):
        return ast.walk(gap.site)
    parent = nesting_of(gap.execution.source.tree).parents.get(gap.site, gap.site)
    blocks = (getattr(parent, field, []) for field in ("body", "orelse"))
    return walk(next((each for each in blocks if gap.site in each), [parent]))


def _is_harmless(run: Run, gap: Gap, backward: Backward) -> bool:
    """It saves a checkpoint, or is the bookkeeping of what has scaled this loss."""
    match gap.site:
        case ast.Call(ast.Attribute(_, "state_dict"), [], []):
            return True
        case ast.Call(ast.Attribute(_, name)) if name in _OF_A_SCALER:
            scaled = getattr(getattr(backward.site, "func", None), "value", None)
            scaler = run.history.callees.get(scaled) if isinstance(scaled, ast.Call) else None
            return callee(scaled) == "scale" and scaler is run.history.callees.get(gap.site, NONE)
    return False


def _handed_on(run: Run, paths: Sequence[Run]) -> Iterator[Basis]:
    """Functions that differentiate, and that are kept in a table from which no path took them."""
    entered = {function for path in paths for function in path.trace.entered}
    for store in run.trace.stores:
        if isinstance(store.value, Container):
            for each in gaps.within_reach(run, [store.value], store.time):
                if isinstance(each, Function) and each.syntax not in entered:
                    if any(map(_names_a_backward, ast.walk(each.syntax))):
                        yield _needs_no_graph(locate(store.execution))


def _names_a_backward(node: ast.AST) -> bool:
    return "backward" in last_name(node) or last_name(node) == "grad"
