"""What each read of a sum takes it for: one step's loss, or a total over the steps."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Node
from autofix_backward.queries.callers import CallSites
from autofix_backward.queries.effects.waiting import calls_backward
from autofix_backward.queries.history import Hop
from autofix_backward.queries.places import Location, is_same, locate, total_of, walk
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.syntax.calls import callee, last_name, positional
from autofix_backward.syntax.flow import flow_of, reachable
from autofix_backward.syntax.names import is_read, is_target, names_in
from autofix_backward.syntax.nesting import nesting_of


class Reading(Enum):
    TOTAL = auto()  # Averaged over the steps, shown beside its own term, or started again.
    STEP = auto()  # Taken in each step, as it is or divided by a size of that step.
    LAST = auto()  # Taken as it is after the loop: the total, or the last step's loss.
    UNKNOWN = auto()


class Readings:
    """`addition` adds a term, and `hop` reads the old sum for that."""

    def __init__(
        self, evidence: ReuseEvidence, addition: Node, hop: Hop, start: Store | None
    ) -> None:
        self._evidence, self._addition, self._start = evidence, addition, start
        self._hops = [hop, *filter(None, [evidence.held_by])]
        self._calls = CallSites(evidence.paths)
        self._step = evidence.step if evidence.repeats else None
        self._differentiated = {x.execution.syntax for x in evidence.lifetimes.reached_by}
        self._seen: set[ast.AST] = set()

    def all(self) -> set[Reading]:
        if self._step is None:  # Two backwards in a row: a later read may want both terms.
            since = self._addition.time
            loads = self._evidence.history.loads_of(*self._hops[0].slot)
            until = self._evidence.backward.execution.passes()[:1]
            later = (x for x in loads if x.time > since and all(p.covers(x.time) for p in until))
            ends = (y for x in later for y in self._ends(locate(x.execution, x.expression), []))
            return {Reading.UNKNOWN for _ in ends}
        found = {self._reading(*end) for x in self._reads() for end in self._ends(x, [])}
        if any(map(_is_read_by_name, self._hops)):
            found.add(Reading.UNKNOWN)
        if Reading.STEP in found and self._is_term_shown():
            return found - {Reading.STEP} | {Reading.TOTAL}
        return found

    def _reads(self) -> list[Location]:
        """Those that ran, and those on other branches."""
        found: list[Location] = []
        for hop in self._hops:
            total, loads = hop.location, self._evidence.history.loads_of(*hop.slot)
            found += (locate(x.execution, x.expression) for x in loads)
            if isinstance(total.syntax, ast.Attribute):
                found += (Location(*x) for x in self._calls.attribute_reads(total.syntax.attr))
            elif isinstance(total.syntax, ast.Name):
                stores = self._evidence.history.stores(*hop.slot)
                for execution in {
                    x.execution.syntax: x.execution for x in stores if x.node
                }.values():
                    found += _reads_after(locate(execution), total.syntax.id)
            else:
                code = ast.walk(total.source.tree)
                same = (x for x in code if is_read(x) and is_same(x, total.syntax))
                found += (Location(total.source, x) for x in same if isinstance(x, ast.expr))
        return list(dict.fromkeys(found))

    def _ends(
        self, read: Location, scales: list[Location]
    ) -> Iterator[tuple[Location, list[Location]]]:
        """Each use that the value comes to, other than a backward, with what has scaled it."""
        if read.syntax in self._seen:
            return
        self._seen.add(read.syntax)
        source, nesting = read.source, nesting_of(read.source.tree)
        statement = nesting.statement(read.syntax)
        part: ast.AST = read.syntax
        following: list[Location] | None = None
        while part is not statement and following is None:
            around = nesting.parents[part]
            scales = [*scales, *(Location(source, x) for x in _scales(around, part))]
            if isinstance(around, ast.Call) and part is not around.func:
                following = self._parameter_reads(around, part)
            part = around
        if following is None:
            if calls_backward(statement) or statement in self._differentiated:
                return
            match statement:
                case ast.AugAssign(ast.Name(name), ast.Div(), by) if part is not by:
                    scales = [*scales, Location(source, by)]
                    following = _reads_after(Location(source, statement), name)
                case ast.Assign([ast.Name(name)], value) if name in names_in(value) - names_in(
                    read.syntax
                ):
                    pass  # It goes into another running value: `best = min(best, total)`.
                case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                    following = _reads_after(Location(source, statement), name)
                case ast.Return():
                    calls = self._calls.of(nesting.owner(statement)) or ()
                    following = [Location(x, y) for x, y in calls if isinstance(y, ast.expr)]
                case ast.Expr(value) if value is read.syntax and isinstance(value, ast.Call):
                    return  # A result that is dropped.
                case ast.Expr(ast.Call(ast.Attribute(record, "append"))):
                    for last in _last_entries(Location(source, record)):
                        yield from self._ends(last, scales)
        if not following:
            yield read, scales
        for each in following or ():
            yield from self._ends(each, scales)

    def _parameter_reads(self, call: ast.Call, argument: ast.AST) -> list[Location] | None:
        return [
            Location(home, node)
            for home, function, name in self._calls.parameters(call, argument)
            for node in ast.walk(function)
            if isinstance(node, ast.Name) and node.id == name and is_read(node)
        ] or None

    def _reading(self, read: Location, scales: list[Location]) -> Reading:
        parts = [x for each in reachable(scales, self._origins) for x in ast.walk(each.syntax)]
        counts_steps = any(_is_count_of(x, loop) for x in parts for loop in self._loops())
        counts_steps = counts_steps or not self._counters().isdisjoint(map(last_name, parts))
        is_in_step = self._is_in_step(read)
        counts_terms = any(_is_count_of(x, loop) for x in parts for loop in self._term_loops())
        if counts_steps:
            is_both = counts_terms and all(_is_plain(each.syntax) for each in scales)
            return Reading.UNKNOWN if is_both else Reading.TOTAL
        if is_in_step and self._is_restarted_after(read):
            return Reading.TOTAL
        if counts_terms or any(self._is_size_of_batch(each) for each in parts):
            return Reading.STEP
        if not is_in_step or self._waits_for_the_end(read):
            return Reading.LAST
        is_scaled = all(not names_in(each.syntax) - {"math", "np"} for each in scales)
        return Reading.STEP if is_scaled and not _overwrites_a_record(read) else Reading.UNKNOWN

    def _origins(self, place: Location) -> Iterator[Location]:
        """What is assigned or passed to its variables."""
        owner, names = nesting_of(place.source.tree).owner(place.syntax), names_in(place.syntax)
        sized = [
            x.args[0] for x in ast.walk(place.syntax) if _is_len(x) and isinstance(x, ast.Call)
        ]
        for name in names - names_in(*sized):
            for statement in flow_of(owner).setting(name):
                if isinstance(statement, ast.Assign) and not total_of(statement):
                    yield Location(place.source, _paired(statement, name))
        for source, call in self._calls.of(owner) or ():
            if isinstance(call, ast.Call):
                arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
                for given in arguments:
                    if any(x in names for _, _, x in self._calls.parameters(call, given)):
                        yield Location(source, given)

    def _loops(self) -> list[Execution]:
        """Those whose passes the sum goes on through."""
        since = self._start.time if self._start else 0
        return [each for each in self._evidence.backward.execution.passes() if each.start > since]

    def _term_loops(self) -> list[Execution]:
        return self._evidence.own_passes(self._addition.execution)

    def _in_step(self) -> list[Store]:
        step = self._step
        return [each for each in self._evidence.trace.stores if step and step.covers(each.time)]

    def _counters(self) -> set[object]:
        """The numbers that each step adds to, and does not start again."""
        stores = [each for each in self._in_step() if not each.had_graph]
        started = {each.key for each in stores if not total_of(each.execution.syntax)}
        return {each.key for each in stores} - started

    def _is_size_of_batch(self, part: ast.AST) -> bool:
        """`len(x)`, `x.size(0)`, `mask.sum()`, of what the step sets."""
        own = {
            x.key for x in self._in_step() if self._step and x.execution.frame is self._step.frame
        }
        own -= {hop.load.key for hop in self._hops}
        return isinstance(part, ast.Call | ast.Attribute) and not own.isdisjoint(names_in(part))

    def _is_in_step(self, read: Location) -> bool:
        assert self._step
        nesting, loop = nesting_of(read.source.tree), self._step.syntax
        around = list(nesting.outwards(read.syntax))
        depth = len(self._step.passes())
        ran = (x for each in around for x in self._evidence.history.executions(each))
        passes = (each for execution in ran for each in execution.passes())
        return loop in around or any(x.syntax is loop and len(x.passes()) == depth for x in passes)

    def _waits_for_the_end(self, read: Location) -> bool:
        """`if i == len(batches) - 1: print(total)`"""
        around = nesting_of(read.source.tree).outwards(read.syntax)
        tests = [each.test for each in around if isinstance(each, ast.If)]
        counts = (x for x in walk(tests) for loop in self._loops() if _is_limit_of(x, loop))
        return any(counts) and not any(isinstance(x, ast.Mod) for x in walk(tests))

    def _is_restarted_after(self, read: Location) -> bool:
        """`if i % 100 == 99: print(total / 100); total = 0`"""
        nesting = nesting_of(read.source.tree)
        stores = (x for hop in self._hops for x in self._evidence.history.stores(*hop.slot))
        restarts = {x.execution.syntax for x in stores if not x.node}
        reports = (x for x in nesting.outwards(read.syntax) if isinstance(x, ast.If))
        backward = {each.syntax for each in self._evidence.backward.execution.outwards()}
        return any(x not in backward and not restarts.isdisjoint(x.body) for x in reports)

    def _is_term_shown(self) -> bool:
        """Its only term is read too, so the sum is there to tell something else."""
        execution = self._addition.execution
        if self._term_loops() or not self._step:
            return False
        terms = {tensor for tensor, node in self._addition.parents if self._step.covers(node.time)}
        sites = {x.site for x in self._evidence.path if x.operation == "add"}
        loads = (x for term in terms for x in self._evidence.history.loads(term))
        reads = (locate(x.execution, x.expression) for x in loads if x.execution is not execution)
        return len(sites) == 1 and any(True for each in reads for _ in self._ends(each, []))


def _is_read_by_name(hop: Hop) -> bool:
    """`"{total}".format(**locals())`, `self.__dict__`"""
    code = hop.location.source.code
    if isinstance(hop.load.expression, ast.Attribute):
        return "self.__dict__" in code or "vars(self)" in code
    return any(f"{each}()" in code for each in ("locals", "globals", "vars"))


def _overwrites_a_record(read: Location) -> bool:
    """What `stats["sum"] = total.item()` leaves is the last value, which is not followed."""
    match nesting_of(read.source.tree).statement(read.syntax):
        case ast.Assign([ast.Attribute() | ast.Subscript(slice=ast.Constant())]):
            return True
    return False


def _last_entries(record: Location) -> Iterator[Location]:
    """`curve[-1]` is the value as the last step left it."""
    for node in ast.walk(record.source.tree):
        match node:
            case ast.Subscript(holder, ast.UnaryOp(ast.USub(), ast.Constant(1)), ast.Load()):
                if is_same(holder, record.syntax):
                    yield Location(record.source, node)


def _reads_after(statement: Location, name: str) -> list[Location]:
    flow = flow_of(nesting_of(statement.source.tree).owner(statement.syntax))
    if not isinstance(statement.syntax, ast.stmt) or statement.syntax not in flow.successors:
        return []
    return [Location(statement.source, x) for _, x in flow.reads_after(statement.syntax, name)]


def _paired(statement: ast.Assign, name: str) -> ast.expr:
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            pairs = zip(targets, values, strict=False)
            return next((y for x, y in pairs if last_name(x) == name), statement.value)
    return statement.value


def _is_len(node: ast.AST) -> bool:
    return callee(node) == "len" and bool(positional(node))


def _is_plain(divisor: ast.AST) -> bool:
    """One number, and no product of two."""
    return not any(isinstance(each, ast.Mult) for each in ast.walk(divisor))


def _scales(around: ast.AST, part: ast.AST) -> list[ast.expr]:
    """What that operation divides the part by, multiplies it by, or takes from it."""
    match around:
        case ast.BinOp(left, ast.Div() | ast.FloorDiv() | ast.Sub(), right) if part is left:
            return [right]
        case ast.BinOp(left, ast.Mult(), right):
            return [right if part is left else left]
        case ast.Call(_, [*_, last]) if callee(around) in ("div", "divide") and part is not last:
            return [last]
    return []


def _is_count_of(part: ast.AST, execution: Execution) -> bool:
    """The loop's index, or its limit."""
    loop = execution.syntax
    if not isinstance(loop, ast.For):
        return False
    called = set(map(callee, ast.walk(loop.iter)))
    index = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
    is_index = bool(called & {"enumerate", "range", "trange"}) and is_same(part, index)
    return is_index or _is_limit_of(part, execution)


def _is_limit_of(part: ast.AST, execution: Execution) -> bool:
    """The end of the loop's range, or the length of what it goes through."""
    loop = execution.syntax
    if not isinstance(loop, ast.For):
        return False
    for each in ast.walk(loop.iter):
        if isinstance(each, ast.Call) and callee(each) in ("range", "trange"):
            return any(is_same(part, limit) for limit in each.args[:2][-1:])
    if not (isinstance(part, ast.Call) and _is_len(part)):
        return False
    return not _variables([loop.iter]).isdisjoint(_variables(part.args))


def _variables(code: Iterable[ast.AST]) -> set[str]:
    nodes = [x for x in walk(list(code)) if not is_target(x)]
    return set(map(last_name, nodes)) - set(map(callee, nodes)) - {"self", ""}
