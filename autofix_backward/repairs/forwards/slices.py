"""Finds the statements that made a value, and the place at which they are to run again."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from functools import cached_property

from autofix_backward.facts.containers import Object, identity
from autofix_backward.facts.events import Event, Store, Update
from autofix_backward.facts.executions import Execution, Frame
from autofix_backward.facts.graph import LAYER, Backward, Node, Tensor
from autofix_backward.facts.values import Value
from autofix_backward.queries.effects.contexts import only_watches
from autofix_backward.queries.history import Slot
from autofix_backward.queries.places import body_of, frames, total_of
from autofix_backward.queries.reuse import ReuseEvidence, Use, entries
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.syntax import names
from autofix_backward.syntax.flow import NEW, Flow, defines, uses

_SLICEABLE = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.For | ast.If
_MOST_STATEMENTS = 30


class Refused(Exception):
    """The repair is known to be wrong, or cannot be written."""


class Slice:
    """Statements of the home frame, which are to run again at the point."""

    def __init__(
        self,
        evidence: ReuseEvidence,
        stale: set[Node],
        uses: Sequence[Use],
        point: InsertionPoint,
        home: Frame,
    ) -> None:
        self.evidence = evidence
        self.history = evidence.history
        self.actions = evidence.actions
        self.lookup = evidence.actions.lookup
        self.stale = stale
        self.uses = uses
        self.hops = evidence.hops(uses)
        self.point = point
        self.home = home
        self.source = point.execution.source
        self.is_at_home = point.execution.frame is home
        if not self._can_be_written():
            raise Refused
        self._events = [event.time for event in evidence.trace.events if _has_effect(event)]
        self._around = set(point.execution.outwards())
        found = {self._statement(node.execution) for node in stale}
        # `logits, extra = outputs` makes no node.
        for hop in self.hops + evidence.hops(entries(evidence.backward, stale, stale)):
            if hop.store and hop.store.time < point.time and home in frames(hop.store.execution):
                found.add(self._statement(hop.store.execution))
        found.update(self._branches_not_taken(found))
        self.executions = sorted(found, key=lambda execution: execution.start)
        while (missing := self._missing()) is not None:
            self.executions = sorted([*self.executions, missing], key=lambda each: each.start)
            if len(self.executions) > _MOST_STATEMENTS:
                raise Refused
        if len({execution.syntax for execution in self.executions}) < len(self.executions):
            raise Refused  # It would take several passes of a loop that also trains.
        self.statements = names.own_statements(execution.syntax for execution in self.executions)
        self.written = {name for each in self.statements for name in defines(each)}
        self.point = self._above_first_read()
        self.flow = Flow(body_of(point.execution.frame), (self.point.execution.syntax, point.side))
        if NEW not in self.flow.successors:
            raise Refused
        if self.is_at_home and not self.flow.successors.keys() >= set(self.statements):
            raise Refused

        # Running more models than the stale ones changes BatchNorm statistics and random draws.
        layers = (n for n in evidence.trace.nodes if n.operation == LAYER and n not in stale)
        self.repeats_other_models = any(self.covers(node.time) for node in layers)

    def _can_be_written(self) -> bool:
        return self.home.module.source is self.source

    def covers(self, time: int | None) -> bool:
        return time is not None and any(execution.covers(time) for execution in self.executions)

    @cached_property
    def kept_results(self) -> list[Store]:
        """`self.vectors = ...`, also in a callee: the stale values, which a repeat replaces."""
        return [
            store
            for store in self.evidence.trace.stores
            if self.covers(store.time)
            and isinstance(store.target, ast.Attribute)
            and isinstance(store.execution.syntax, names.Assignment)
            and isinstance(store.value, Tensor)
            and store.node in self.stale
        ]

    def _statement(self, execution: Execution) -> Execution:
        """The outermost statement of the home frame around it that only computes."""
        own = [
            each
            for each in execution.outwards()
            if each.frame is self.home
            and each.is_statement
            and each not in self._around
            and not isinstance(each.syntax, ast.With)
            and not any(map(each.covers, self._events))
        ]
        if not own or not isinstance(own[-1].syntax, _SLICEABLE):
            raise Refused
        return own[-1]

    def _branches_not_taken(self, found: set[Execution]) -> list[Execution]:
        """`if flip: out = out * 2` belongs to the forward also in a pass that skips it."""
        start = min(execution.start for execution in found)
        written = set().union(*(names.writes(execution.syntax) for execution in found))
        until = min(self.evidence.earlier.time, self.point.time)
        return [
            self._statement(each)
            for each in self.history.started(start, until)
            if isinstance(each.syntax, ast.If)
            and each.frame is self.home
            and each not in self._around
            and not any(map(each.covers, self._events))
            and written & names.affected(each.syntax)
        ]

    def _missing(self) -> Execution | None:
        """The start of what a statement builds up, or a variable that the new place cannot see."""
        defined: set[str] = set()
        for execution in self.executions:
            syntax = execution.syntax
            built = names.changed_in_place(syntax)
            if not isinstance(syntax, names.Assignment) or total_of(syntax):
                built |= names.writes(syntax)
            for name in sorted(names.names_read(syntax) - defined):
                slot = self.lookup.variable(self.home.scope, name, execution.start)
                if name in built or not self.sees(slot, execution.start):
                    store = self.history.last_store(*slot, execution.start)
                    if store and store.target and store.execution.frame is self.home:
                        needed = store.execution
                        if name in built and name in names.names_read(needed.syntax):
                            continue  # It goes on from an earlier value, which is set back.
                        # A value from outside a loop is the input of its first pass only.
                        if needed.passes() == execution.passes() and not needed.is_pass:
                            if (needed := self._statement(needed)) not in self.executions:
                                return needed
            defined |= names.writes(syntax)
        return None

    def sees(self, slot: Slot, time: int) -> bool:
        """Whether the variable's name means the same at the new place."""
        frame = self.point.execution.frame
        there = self.lookup.variable(frame.scope, str(slot.key), self.point.time)
        if there == slot:
            return True
        then, now = self.lookup.entry(slot, time), self.lookup.entry(there, self.point.time)
        is_same_function = self.home.function is frame.function
        is_one_object = identity(then or Value()) is then
        # One call has been given the global of that name. The next may get other data.
        is_by_chance = slot.holder is self.home.scope and there.holder is not frame.scope
        if is_by_chance and not isinstance(then, Object):
            is_one_object = False
        return is_equal(then, now) and (is_same_function or is_one_object)

    @cached_property
    def early_loads(self) -> list[int]:
        """When the later backward's step reads a result, as data, before the point."""
        passes = self.point.execution.passes()
        if not self.evidence.repeats or not passes or passes[0].covers(self.executions[0].start):
            return []
        loads = (load for use in self.uses for load in self.evidence.history.loads(use.tensor))
        return [load.time for load in loads if passes[0].start < load.time < self.point.time]

    def _above_first_read(self) -> InsertionPoint:
        """A step that reads the value under no_grad before its loss does needs it fresh too."""
        point, evidence = self.point, self.evidence
        if not evidence.repeats or point.side == "after":
            return point
        updates = evidence.updates_of(evidence.lifetimes.leaves(self.stale))
        times = [each.time for each in updates if each.time < point.time]
        since = max([self.executions[-1].end, evidence.earlier.time, *times])
        readers = self.readers_of(self.results) if self.is_at_home else set()
        for execution in self.history.started(since, point.time):
            if execution.is_beside(point.execution):
                is_reader = not readers.isdisjoint(names.own_statements([execution.syntax]))
                if is_reader or any(map(execution.covers, self.early_loads)):
                    return InsertionPoint(execution, "before")
        return point

    @cached_property
    def results(self) -> set[str]:
        stores = (s for s in self.evidence.trace.stores if self.covers(s.time) and s.had_graph)
        return self.written & {str(s.key) for s in stores if s.holder is self.home.scope}

    def readers_of(self, variables: Collection[str]) -> set[ast.stmt]:
        """The statements of the home frame that read one of them, or call what may."""
        statements = names.own_statements(body_of(self.home))
        found = {each for name in variables for each in names.closure_readers(statements, name)}
        for statement in statements:
            read = [name for name in uses(statement) if name.id in variables]
            if read and not names.bound_inside(statement).issuperset(read):
                found.add(statement)
        return found

    def other_definitions(self, name: str, reader: ast.stmt = NEW) -> list[ast.stmt]:
        """Those outside the slice whose value can arrive there."""
        setting = self.flow.setting(name)
        found = setting & self.flow.before(reader, setting) - set(self.statements)
        return sorted(found, key=lambda each: each.lineno)

    def between(self, execution: Execution) -> set[ast.stmt]:
        """All that can run after the statement, and before the point that its result is for."""
        assert isinstance(execution.syntax, ast.stmt)
        around = set(self.point.execution.outwards())
        stops = {execution.syntax}
        # Unless a test lets it skip a pass, the next pass has a result of its own.
        if not any(isinstance(v.syntax, ast.If) for v in execution.outwards() if v not in around):
            loops = (each.syntax for each in execution.passes() if each in around)
            stops.update(each for each in loops if isinstance(each, ast.stmt))
        found = self.flow.after(execution.syntax, stops) & self.flow.before(NEW, stops)
        return found - {NEW, *stops}

    def contexts(self, execution: Execution) -> list[Execution]:
        """The `with` statements around it that the new place lacks and needs, outermost first."""
        anchor = self.point.execution
        around = {each.syntax for each in anchor.outwards()} - {anchor.syntax}
        own = [x for x in execution.outwards() if x.frame is self.home and x.syntax not in around]
        found = (each for each in reversed(own) if isinstance(each.syntax, ast.With))
        return [each for each in found if not self._stays_behind(each)]

    def _stays_behind(self, context: Execution) -> bool:
        """A timer around a whole step is no part of the forward. One around only that is."""
        inside = names.own_statements([context.syntax])
        holds_more = any(not (x in self.statements or isinstance(x, ast.With)) for x in inside)
        return holds_more and only_watches(self.lookup, context)


def is_equal(first: Value | None, second: Value | None) -> bool:
    return first is second or bool(first and second and identity(first) == identity(second))


def _has_effect(event: Event) -> bool:
    if isinstance(event, Backward):
        return not event.is_part_of_forward
    return isinstance(event, Update)
