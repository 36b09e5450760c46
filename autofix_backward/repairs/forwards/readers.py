"""What else reads a repeated forward's results, and whether it still gets what it got."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.scopes import Scope
from autofix_backward.queries.places import Location, locate
from autofix_backward.repairs.forwards.slices import Refused, Slice
from autofix_backward.repairs.repair import Obligation, unproved
from autofix_backward.syntax import names
from autofix_backward.syntax.flow import ENTRY, NEW, defines, uses


def obligations(slice_: Slice) -> list[Obligation]:
    """Raises Refused where a reader is known to get another value."""
    name, place = slice_.evidence.name, slice_.point.execution
    line = place.source.line_name
    claims = [
        *(f"the new {name} need not follow {line(x.lineno)}" for x in _other_definitions(slice_)),
        *(f"{x.quoted} may keep the first value of {name}" for x in _stale_copies(slice_)),
    ]
    for each in slice_.statements:
        if len(getattr(each, "targets", ())) > 1:  # `loss = first_loss = ...`
            claims.append(f"each name on {line(each.lineno)} is meant to get the new value")
    for reader in _readers_after_training(slice_):
        claims.append(f"{line(reader.lineno)} may read the last step's {name}")
    for read in _reads_of_overwritten(slice_):
        claims.append(f"{line(read.lineno)} may read the new {name} in place of the first")
    for aside in _reads_in_callees(slice_):
        claims.append(f"{aside.quoted} may get the new {name} in place of the first")
    served = f"the step may read the previous {name} above {line(place.syntax.lineno)}"
    return [*map(unproved, claims), Obligation(_is_step_served(slice_), served)]


def _reads_in_callees(slice_: Slice) -> Iterator[Location]:
    """A callee has one name for the value, so its other reads get the new result too.

    Before its backward, as in `hard = losses.topk(k)`, that may be meant. A log after it is not.
    """
    evidence, anchor = slice_.evidence, slice_.point.execution
    backward = evidence.backward
    call = next((x for x in backward.execution.outwards() if x.frame is anchor.frame), anchor)
    times = [backward.time, *(node.time for node in evidence.graph)]
    on_the_way = {hop.load.expression for hop in slice_.hops if hop.load.time > slice_.point.time}
    for use in slice_.uses:
        for load in evidence.history.loads(use.tensor):
            reader = load.execution
            if reader.frame is anchor.frame:
                continue
            if load.time > backward.time and not evidence.repeats:
                route = evidence.history.route(use.tensor, load.time + 1)
                is_given_it = any(hop.load.expression in on_the_way for hop in route)
                if anchor.covers(load.time) or (call.covers(load.time) and is_given_it):
                    raise Refused
            elif call.covers(backward.time) and call.start < load.time < backward.time:
                if reader.expression is not load.expression and not any(map(reader.covers, times)):
                    yield locate(reader)


def _is_step_served(slice_: Slice) -> bool:
    """No read in the repeated step comes before the new statements."""
    if any(time < slice_.point.time for time in slice_.early_loads):
        return False
    loop = slice_.point.execution.innermost_pass
    if not (slice_.evidence.repeats and slice_.is_at_home and loop and loop.frame is slice_.home):
        return True
    if not isinstance(loop.syntax, ast.stmt) or loop.covers(slice_.executions[0].start):
        return True
    inside = set(names.own_statements([loop.syntax]))
    above = slice_.flow.before(NEW, {loop.syntax}) & inside - {loop.syntax}
    stops = {each for name in slice_.results for each in slice_.flow.setting(name)}
    unset = slice_.flow.after(loop.syntax, {NEW, *stops})
    return slice_.readers_of(slice_.results).isdisjoint(above & unset)


def _stale_copies(slice_: Slice) -> Iterator[Location]:
    """The repeated step's reads of a result, by a name that the slice does not set again."""
    step = slice_.evidence.step
    for use in slice_.uses if slice_.evidence.repeats and step else ():
        for load in slice_.evidence.history.loads(use.tensor):
            store = slice_.history.last_store(load.holder, load.key, load.time)
            is_later = slice_.point.time < load.time and step and step.covers(load.time)
            if is_later and store and store.time < slice_.evidence.earlier.time:
                if not slice_.covers(store.time) and not store.execution.passes():
                    yield locate(load.execution, load.expression)


def _readers_after_training(slice_: Slice) -> list[ast.stmt]:
    """Those that were written for a value of the set-up, and would get the last step's."""
    loops = [each.syntax for each in slice_.point.execution.passes() if each.frame is slice_.home]
    if not slice_.is_at_home or not loops or slice_.executions[0].passes():
        return []
    found: set[ast.stmt] = set()
    for name in slice_.results:
        found |= slice_.readers_of([name]) & slice_.flow.after(NEW, slice_.flow.setting(name))
    found -= set(names.own_statements(loops))
    return sorted(found, key=lambda each: each.lineno)


def _reads_of_overwritten(slice_: Slice) -> Iterator[ast.expr]:
    """An attribute or an entry cannot get a new name, as a variable does."""
    evidence = slice_.evidence
    on_the_way = {hop.load.expression for hop in slice_.hops}
    for load in evidence.trace.loads if not evidence.repeats else ():
        if load.time > slice_.point.time and not isinstance(load.holder, Scope):
            store = slice_.history.last_store(load.holder, load.key, load.time)
            if store and store.had_graph and slice_.covers(store.time):
                is_shared = not slice_.covers(slice_.lookup.birth(load.holder))
                is_log = not any(x.lineno == load.expression.lineno for x in on_the_way)
                if is_shared and is_log and not _is_the_later_loss(slice_, store):
                    yield load.expression


def _is_the_later_loss(slice_: Slice, store: Store) -> bool:
    """Nothing has used its first value, so the one to log is the one that is differentiated."""
    evidence = slice_.evidence
    loads = slice_.history.loads_of(store.holder, store.key)
    return (
        store.node is not None
        and any(root is store.node for _, root in evidence.backward.roots)
        and evidence.earlier not in evidence.lifetimes.reached_by[store.node]
        and not any(store.time < each.time < slice_.point.time for each in loads)
    )


def _other_definitions(slice_: Slice) -> Iterator[ast.stmt]:
    """On another path, a value that the slice hands on comes from somewhere else."""
    if not slice_.is_at_home:
        return
    for name in sorted({read.text for read in reads_on_the_way(slice_, slice_.written)}):
        yield from slice_.other_definitions(name)
    defined: set[str] = set()
    for execution in slice_.executions:
        assert isinstance(execution.syntax, ast.stmt)
        for name in sorted(names.names_read(execution.syntax) & defined):
            yield from slice_.other_definitions(name, execution.syntax)
        defined |= names.writes(execution.syntax)


def still_read(slice_: Slice, moved: set[Execution]) -> set[str]:
    """The names that the new statements must not set, as later code reads what they hold."""
    flow = slice_.flow
    if not slice_.is_at_home:
        return set()
    copied = {x for v in slice_.executions if v not in moved for x in names.writes(v.syntax)}
    on_the_way = {read.syntax for read in reads_on_the_way(slice_, slice_.written)}
    loads = (hop.load for hop in slice_.hops)
    read_by_callees = {load.key for load in loads if load.execution.frame is not slice_.home}
    found = set()
    for name in slice_.written - {"_"}:
        is_result = name in {getattr(read, "id", "") for read in on_the_way}
        is_taken = not is_result and bool(slice_.other_definitions(name))
        if is_taken or (name in copied and not slice_.evidence.repeats):
            later = flow.after(NEW, flow.setting(name))
            closures = names.closure_readers(flow.successors.keys() - {NEW, ENTRY}, name)
            reads = (x for each in later for x in uses(each) if x.id == name)
            is_called = closures & later and name not in read_by_callees
            if is_called or any(read not in on_the_way for read in reads):
                found.add(name)
    return found


def reads_on_the_way(slice_: Slice, variables: set[str]) -> list[Location]:
    """To the later backward: on the run's own path, and in the branches beside it."""
    later = (hop.load for hop in slice_.hops if hop.load.time > slice_.point.time)
    loads = [x for x in later if x.key in variables and x.holder is slice_.home.scope]
    found = {load.expression: locate(load.execution, load.expression) for load in loads}
    if slice_.is_at_home:
        terms = {name for load in loads for name in names.writes(load.execution.syntax)}
        backward = slice_.evidence.backward
        done = {x.syntax for x in slice_.history.started(slice_.point.time, backward.time)}
        ends = {each.syntax for each in backward.execution.outwards() if not each.is_pass}
        stops = {*slice_.statements, *(x for x in ends if not hasattr(x, "body"))}
        for each in slice_.flow.after(NEW, [x for x in stops if isinstance(x, ast.stmt)]):
            if each not in done and each not in stops and defines(each) & terms:
                reads = (name for name in uses(each) if name.id in variables)
                found.update({name: Location(slice_.source, name) for name in reads})
    return sorted(found.values(), key=lambda place: place.range)
