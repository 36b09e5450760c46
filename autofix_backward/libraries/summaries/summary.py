"""Records one call that changes nothing, and repeats its outcome."""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import cached_property

from autofix_backward.facts.containers import Object, identity
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Node, Tensor
from autofix_backward.facts.scopes import Module
from autofix_backward.facts.trace import Trace
from autofix_backward.facts.values import Value
from autofix_backward.interpreter.machine import Machine, Reads
from autofix_backward.libraries.summaries import graphs
from autofix_backward.libraries.summaries.arguments import Arguments
from autofix_backward.libraries.summaries.results import NoCopy, copied
from autofix_backward.libraries.summaries.snapshots import Snapshot


class Start:
    """Where a run stood when a call began."""

    def __init__(self, m: Machine) -> None:
        trace = m.trace
        self.time = m.tick()
        self.executions, self.nodes = len(trace.executions), len(trace.nodes)
        self.stores, self.writes = len(trace.stores), len(trace.writes)
        self.other_errors, self.marks = len(trace.other_errors), len(m.marks)
        self.size, self.repeated, self.work = trace.size, trace.repeated, work(trace)
        self.progress, self.changing_tests = _progress(m), m.choices.changing_tests


def work(trace: Trace) -> int:
    """A `Sequential` is one statement, and many layers."""
    return trace.size + len(trace.nodes) + len(trace.computations)


def _progress(m: Machine) -> tuple[int, ...]:
    """What a call must leave as it is, besides the values."""
    trace = m.trace
    return (
        m.grad_enabled,
        m.trainable_settings,
        len(trace.events),
        len(trace.clippings),
        len(trace.gradient_stores),
        len(trace.unscalings),
        len(trace.parameter_groups),
        len(trace.segments),
    )


def _is_part_of_import(m: Machine, store: Store) -> bool:
    """Imports run when a name is first used, and only once."""
    frame = store.execution.frame
    return frame.function is None and frame.module not in (m.entry, m.frame.module)


class Summary:
    def __init__(self, m: Machine, start: Start, given: Arguments, snapshot: Snapshot) -> None:
        trace = m.trace
        self.snapshot = snapshot
        self.tests_changing_data = m.choices.changing_tests > start.changing_tests
        self._given = given
        self._nodes = trace.nodes[start.nodes :]
        self._other_errors = trace.other_errors[start.other_errors :]
        self._marks = {each for each in m.marks[start.marks :] if type(each) is not int}
        self._size, self._repeated = trace.size - start.size, trace.repeated - start.repeated
        self._older = {x.node: x for x in snapshot.tensors if x.node}
        self._storages = {x.storage for x in (*snapshot.tensors, *given.tensors) if x.storage}
        self._results: dict[Tensor, Tensor] = {}  # Each copy, with what the caller was given.
        self._result: Value

    @classmethod
    def of(
        cls, m: Machine, start: Start, given: Arguments, reads: Reads, result: Value
    ) -> Summary | None:
        """None if the call has changed something, or its result cannot be made again."""
        if _progress(m) != start.progress or given.nodes != [x.node for x in given.tensors]:
            return None
        frames = {each.frame for each in m.trace.executions[start.executions :]}
        own = [each for each in frames if each.start > start.time]
        summary = cls(m, start, given, Snapshot(given.fixed, reads, {x.scope for x in own}))
        made = {each.receiver for each in own if each.is_constructor}
        if any(summary._changes(m, start, made)) or any(summary._unseen_inputs(start)):
            return None
        return summary if summary._keep(m, result) else None

    def _changes(self, m: Machine, start: Start, made: Set[Value | None]) -> Iterator[bool]:
        """An object counts as older unless the call made it: a library may hold it unseen."""
        snapshot, given = self.snapshot, self._given
        older = {*snapshot.values, *given.tensors, *(holder for holder, _ in snapshot.reads)}
        for store in m.trace.stores[start.stores :]:
            holder = store.holder
            if holder in older or (type(holder) in (Module, Object) and holder not in made):
                is_same = store.old is not None and identity(store.old) == identity(store.value)
                is_watched = store.target is None  # A name that is looked up, or a module's mode.
                yield not (is_same or is_watched or _is_part_of_import(m, store))
        for write in m.trace.writes[start.writes :]:
            yield write.storage in self._storages or bool(write.target and write.target.parameter)
        for container in (*snapshot.containers, *given.containers):
            yield bool(container.past) and container.past[-1][0] > start.time

    def _unseen_inputs(self, start: Start) -> Iterator[bool]:
        """New weights, or a graph that came by a way which the snapshot does not watch."""
        time = start.time
        for node in self._nodes:
            if node.oldest < time:
                for _, parent in node.parents:
                    if parent.time < time:
                        yield parent not in self._older and parent not in self._given.nodes
            for leaf in node.leaves:
                if leaf.made_in.start > time:
                    yield leaf.model is None

    def _keep(self, m: Machine, result: Value) -> bool:
        """As it is now: the caller may go on to change it."""
        given = self._given
        copies: dict[Value, Value] = {each: each for each in given.tensors}
        try:
            self._result = copied(m, result, self.snapshot.values, copies)
        except NoCopy:
            return False
        for old, copy in copies.items():
            if copy is not old and isinstance(old, Tensor) and isinstance(copy, Tensor):
                self._results[copy] = old
        known = {None, *self._nodes, *self._older, *given.nodes} if m.grad_enabled else {None}
        return copies.keys().isdisjoint(given.containers) and all(
            each.node in known and each.storage not in self._storages
            for each in self._results.values()
        )

    @cached_property
    def _groups(self) -> list[graphs.Group]:
        results = {each.node for each in self._results if each.node}
        outside = {*self._storages, *(x.storage for x in self._results.values() if x.storage)}
        return graphs.grouped(self._nodes, results, outside)

    def fits(self, m: Machine) -> bool:
        """Where the budget runs out, the call must run, to end at the same statement."""
        return m.trace.cost + self._size - self._repeated <= m.budget and self.snapshot.holds()

    def repeat(self, m: Machine, site: Syntax, given: Arguments) -> Value:
        trace = m.trace
        trace.is_summarised = True
        trace.skipped += self._size
        trace.repeated += self._repeated
        trace.other_errors += self._other_errors
        m.marks += self._marks
        if m.reads is not None:
            m.reads.update(self.snapshot.reads)
        pairs = list(zip(self._given.tensors, given.tensors, strict=True))
        copies: dict[Value, Value] = dict(pairs)
        result = copied(m, self._result, self.snapshot.values, copies)
        carriers: dict[Node, Tensor] = self._older.copy()
        carriers.update(
            {x: new for x, new in zip(self._given.nodes, given.tensors, strict=True) if x}
        )
        nodes = graphs.rebuild(m, site, self._groups, carriers)
        for template, old in self._results.items():
            new = copies[template]
            assert isinstance(new, Tensor)
            new.node = new.node and carriers[new.node].node
            pairs.append((old, new))
        successors = {old.storage: new for old, new in pairs if old.storage}
        for node, group in zip(nodes, self._groups, strict=True):
            node.saved = graphs.saved_again(group.saved, successors)
        return result
