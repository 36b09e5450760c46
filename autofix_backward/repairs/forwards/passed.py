"""Repeats a caller's forward in the function that is given its result, and its inputs too."""

from __future__ import annotations

import ast
from copy import deepcopy
from functools import cached_property

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.values import External
from autofix_backward.queries.callers import CallSites
from autofix_backward.queries.history import Slot
from autofix_backward.queries.places import body_of, flow_in
from autofix_backward.repairs.forwards import readers
from autofix_backward.repairs.forwards.repetition import Repetition
from autofix_backward.repairs.forwards.slices import Refused, Slice, is_equal
from autofix_backward.repairs.repair import Draft, Obligation, unproved
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import arguments
from autofix_backward.syntax.flow import ENTRY, NEW, uses


class PassedSlice(Slice):
    """`train_epoch(model, vectors)`: there, each variable goes by the name of its parameter."""

    def _can_be_written(self) -> bool:
        return not self.is_at_home and self._caller.frame is self.home

    @cached_property
    def _caller(self) -> Execution:
        anchor = self.point.execution
        return next((x for x in anchor.outwards() if x.frame is not anchor.frame), anchor)

    @cached_property
    def _parameters(self) -> dict[str, str]:
        """For each of the caller's variables that is passed as it is, and stays so."""
        frame, found = self.point.execution.frame, {}
        assigned = {name for each in body_of(frame) for name in names.writes(each)}
        for given in arguments(frame.call) if isinstance(frame.call, ast.Call) else ():
            value = self.lookup.value_before(self._caller, given)
            takers = [name for name, each in frame.scope.arguments.items() if each is value]
            if isinstance(given, ast.Name) and len(takers) == 1 and takers[0] not in assigned:
                found[given.id] = takers[0]
        return found

    def sees(self, slot: Slot, time: int) -> bool:
        there = self.lookup.variable(self.point.execution.frame.scope, str(slot.key), time)
        return slot.key in self._parameters or there == slot or self._is_same_import(slot, there)

    def _is_same_import(self, slot: Slot, there: Slot) -> bool:
        then, now = (self.lookup.entry(each, self.point.time) for each in (slot, there))
        return isinstance(then, External) and is_equal(then, now)

    def repeated(self) -> Draft:
        frame, call = self.point.execution.frame, self._caller.syntax
        function = frame.definition
        if not isinstance(function, ast.FunctionDef) or not isinstance(call, ast.stmt):
            raise Refused
        results, flow = self.written & self._parameters.keys(), flow_in(self.home)
        taken = names.names_in(function) | set(names.parameters(function))
        if not results or (self.written - results) & taken:
            raise Refused
        for name in results:  # On every path, the argument is the result of these statements.
            setting = flow.setting(name)
            if not flow.before(call, setting) & {ENTRY, *setting} <= set(self.statements):
                raise Refused
        if any(
            not isinstance(x.syntax, names.Assignment) or self.contexts(x) for x in self.executions
        ):
            raise Refused
        repetition = Repetition(self)
        if repetition.kept or repetition.restored:
            raise Refused
        name = self.evidence.name
        sites = CallSites(self.evidence.paths).of(function) or ()
        return [self.point.inserting(self._renamed(each)) for each in self.statements], [
            *repetition.obligations,
            Obligation(len(sites) == 1, f"each call of `{function.name}` passes this same {name}"),
            *readers.obligations(self),
            Obligation(not self._is_read_later(results), f"later lines may read the last {name}"),
            *(
                unproved(f"{self._caller.source.line_name(x.lineno)} may read the first {name}")
                for x in self._readers_in_the_caller(call)
            ),
        ]

    def _readers_in_the_caller(self, call: ast.stmt) -> list[ast.stmt]:
        """`fit(loss); log(loss)`: the new results stay in the function, so these get the first."""
        flow, found = flow_in(self.home), set()
        for name in self.written:
            later = flow.after(call, flow.setting(name)) - {call, *self.statements}
            found |= self.readers_of([name]) & later
            if sum(each.id == name for each in uses(call)) > (name in self._parameters):
                found.add(call)
        return sorted(found, key=lambda each: each.lineno)

    def _is_read_later(self, results: set[str]) -> bool:
        """After the loop, the function was written for the value that it was given."""
        frame = self.point.execution.frame
        loops = [each.syntax for each in self.point.execution.passes() if each.frame is frame]
        later = self.flow.after(NEW) - set(names.own_statements(loops))
        wanted = {self._parameters[name] for name in results}
        return any(name.id in wanted for each in later for name in uses(each))

    def _renamed(self, statement: ast.stmt) -> str:
        if names.bound_inside(statement):
            raise Refused
        copy = deepcopy(statement)
        for node in ast.walk(copy):
            if isinstance(node, ast.Name):
                node.id = self._parameters.get(node.id, node.id)
        return ast.unparse(copy)
