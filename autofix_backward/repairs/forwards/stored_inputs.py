"""Has a memory keep a forward's inputs in place of its result, and runs it where they are read."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress

from autofix_backward.facts.containers import Container, Object, Seq, tensors_in
from autofix_backward.facts.events import Load, Store, Update
from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.graph import Node, Tensor, ancestors
from autofix_backward.facts.values import Value
from autofix_backward.project.source import Source
from autofix_backward.queries import gaps
from autofix_backward.queries.effects import inputs, surroundings
from autofix_backward.queries.effects.purity import CallEffect
from autofix_backward.queries.lookup import assigned
from autofix_backward.queries.places import Location, body_of, frames, locate, unused_name
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs.forwards.conditions import claim, mode_claim
from autofix_backward.repairs.forwards.slices import Refused
from autofix_backward.repairs.repair import Obligation, Plans, Repair, replacing, unproved
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import callee, last_name
from autofix_backward.syntax.flow import defines, header, uses
from autofix_backward.syntax.nesting import nesting_of
from autofix_codemods.plans import Plan

_PASSING = frozenset("choice choices enumerate len list sample tuple zip".split())
_JOINING = ("cat", "stack")
_BINDING = names.Assignment | ast.Return | ast.For | ast.comprehension


def repairs(evidence: ReuseEvidence) -> Iterator[Repair]:
    with suppress(Refused):
        stored, behind = _StoredInputs(evidence), _behind_the_entries(evidence)
        yield Repair(
            f"store the inputs of `{stored.forward}`, and call it as they are read",
            "each entry follows the current weights, and they get their gradient",
            [*stored.storing(), *stored.reading()],
            [*stored.obligations()],
            # A run goes through fewer entries in a loop than it joins, so paths cannot be counted.
            lambda _, node: node in behind,
        )


def is_the_only_way(evidence: ReuseEvidence) -> bool:
    """The loss is for weights behind the entries, which would learn nothing from constants."""
    lifetimes = evidence.lifetimes
    stored = _behind_the_entries(evidence)
    afresh = lifetimes.leaves(
        node
        for backward, nodes in lifetimes.executed.items()
        for node in nodes
        if node not in stored or backward.site is not evidence.backward.site
    )
    owned = evidence.leaves & evidence.ownership.seen_owner(evidence.backward)
    return bool(stored and owned - afresh)


def _behind_the_entries(evidence: ReuseEvidence) -> set[Node]:
    return ancestors(each.node for each in _results(_insertions(evidence)) if each.node)


def _insertions(evidence: ReuseEvidence) -> list[Store]:
    """Into the first container that each old result was put into."""
    added = [each for each in evidence.trace.stores if isinstance(each.holder, Container)]
    memories = {
        next((x.holder for x in added if use.tensor in tensors_in(x.value, x.time)), None)
        for use in evidence.later_uses
    }
    return [each for each in added if each.holder in memories]


def _results(insertions: Sequence[Store]) -> set[Tensor]:
    return {x for each in insertions for x in tensors_in(each.value, each.time) if x.node}


def _statement_around(execution: Execution) -> Execution:
    return next(each for each in execution.outwards() if isinstance(each.syntax, ast.stmt))


class _StoredInputs:
    def __init__(self, evidence: ReuseEvidence) -> None:
        self._evidence, self._history = evidence, evidence.history
        self._lookup = lookup = evidence.actions.lookup
        self._insertions = _insertions(evidence)
        self._results = _results(self._insertions)
        self._makers = [self._maker(each) for each in self._results]
        self._frames = {each.execution.frame for each in self._makers}
        self._calls = dict.fromkeys(_call_of(each.execution) for each in self._makers)
        texts = {ast.unparse(call.func) for call in self._calls}
        if len(texts) != 1 or len({frame.function for frame in self._frames}) != 1:
            raise Refused
        self.forward, func = texts.pop(), next(iter(self._calls)).func
        executions = [each.execution for each in self._makers]
        is_model = isinstance(lookup.value_before(executions[0], func), Object)
        self._method = "" if is_model else f".{last_name(func)}"
        owner = func if is_model else getattr(func, "value", func)
        self._owner, *others = {lookup.value_before(each, owner) for each in executions}
        self._arity, *arities = {len(call.args) for call in self._calls}
        if others or arities or not isinstance(self._owner, Object) or not self._arity:
            raise Refused
        # Results that are made by the same statements, and that this run did not get to store.
        statements = {each.syntax for each in executions}
        self._makers = [x for x in evidence.trace.stores if x.execution.syntax in statements]
        self._results |= {x.value for x in self._makers if isinstance(x.value, Tensor)}
        if len({self._layout(each.value, each.time) for each in self._insertions}) != 1:
            raise Refused
        self._source = executions[0].source
        self._fresh: set[Execution] = set()  # What they store or pass on has been computed again.
        self._readers: list[Execution] = []  # Where the forward runs from now on.
        self._outdated: list[Location] = []  # Reads that are not for the loss, after an update.
        self._body = names.own_statements(body_of(executions[0].frame))
        self._variables = {name for each in statements for name in names.writes(each)}
        self._variables.update(self._copies())

    def _copies(self) -> Iterator[str]:
        """The further variables that a result passes through on its way into the memory."""
        scopes = {frame.scope for frame in self._frames}
        for insertion in self._insertions:
            for result in _results([insertion]):
                hops = self._history.route(result, insertion.time)
                for store in (each.store for each in hops if each.store):
                    if store.holder in scopes and isinstance(assigned(store), ast.Name):
                        yield str(store.key)

    def _maker(self, result: Tensor) -> Store:
        """The outermost assignment of the call's result, on its way into the memory."""
        stores = [x for x in self._evidence.trace.stores if x.value is result and result.node]
        made = [x for x in stores if result.node and x.execution.covers(result.node.time)]
        if not made:
            raise Refused
        return made[-1]

    def _layout(self, value: Value, time: int) -> object:
        """Where in an entry the results are."""
        if isinstance(value, Container):
            return tuple(self._layout(each, time) for each in value.entries_at(time).values())
        return value in self._results

    def storing(self) -> Plans:
        """The variables come to hold the inputs."""
        storing = {x.syntax for each in self._insertions for x in each.execution.outwards()}
        parents = nesting_of(self._source.tree).parents
        plans: Plans = []
        for statement in self._body:
            match names.assignment(statement):
                case ast.Name(target), ast.Name(source):
                    if self._variables >= {target, source}:
                        continue
            value = getattr(statement, "value", None)
            if defines(statement) & self._variables and value not in self._calls:
                raise Refused
            for read in (each for each in uses(statement) if each.id in self._variables):
                whole = parents[read] if isinstance(parents[read], ast.Tuple) else read
                if statement not in storing or parents[whole] is not value:
                    plans.append(self._for_another_use(read))
        if any(names.closure_readers(self._body, name) for name in self._variables):
            raise Refused
        for call in self._calls:
            given = ", ".join(Location(self._source, each).text for each in call.args)
            text = f"({given})" if self._arity > 1 else given
            plans.append(replacing(Location(self._source, call), text))
        return plans

    def _for_another_use(self, read: ast.Name) -> tuple[Source, Plan]:
        """Such as to pick an action."""
        loads = [each for each in self._evidence.trace.loads if each.expression is read]
        if not loads:
            raise Refused
        for load in loads:
            made = getattr(load.value, "node", None)
            if made is None or self._history.events(Update, made.time, load.time):
                self._outdated.append(locate(load.execution, read))
        self._readers.append(loads[0].execution)
        self._fresh.update(_statement_around(each.execution) for each in loads)
        return replacing(Location(self._source, read), self._called_on(loads[0], read.id))

    def reading(self) -> Plans:
        """At the first read of a result by itself, or else where a list of them is joined."""
        found: dict[ast.expr, tuple[Load, str]] = {}
        fresh, step = self._fresh, self._evidence.backward.execution.frame.function
        for load in self._evidence.trace.loads:
            held = self._results.intersection(tensors_in(load.value, load.time))
            if not held or any(each.execution.covers(load.time) for each in self._makers):
                continue
            is_storing = any(load.execution in x.execution.outwards() for x in self._insertions)
            is_own = load.execution.frame in self._frames and load.key in self._variables
            callers = (x for x in load.execution.outwards() if x.frame is not load.execution.frame)
            if is_storing or is_own or not fresh.isdisjoint(callers):
                continue
            stores = [self._history.last_store(load.holder, load.key, load.time)]
            stores += [x for x in self._evidence.trace.stores if x.holder is load.value]
            if any(each and _statement_around(each.execution) in fresh for each in stores):
                fresh.add(_statement_around(load.execution))
            elif text := self._computed(load):
                found[load.expression] = load, text
                if all(each.function is not step for each in frames(load.execution)):
                    self._outdated.append(locate(load.execution, load.expression))
                fresh.add(_statement_around(load.execution))
        for use in self._evidence.later_uses:
            if not any(hop.load.expression in found for hop in self._evidence.route(use)):
                raise Refused
        self._readers += (load.execution for load, _ in found.values())
        return [replacing(locate(x.execution, x.expression), text) for x, text in found.values()]

    def _computed(self, load: Load) -> str | None:
        """None where the read only hands the entries on."""
        place = locate(load.execution, load.expression)
        parents = nesting_of(place.source.tree).parents
        if isinstance(load.value, Tensor):
            return self._called_on(load, place.text)
        node: ast.AST = load.expression
        if callee(parents[node]) in _JOINING and isinstance(load.value, Seq):
            if not self._results.issuperset(load.value.entries_at(load.time).values()):
                raise Refused
            each = unused_name(place.source, "entry")
            return f"[{self._called_on(load, each)} for {each} in {place.text}]"
        parent = parents[node]
        if isinstance(parent, ast.Subscript | ast.Attribute) and parent.value is node:
            is_item = any(each.expression is parent for each in self._evidence.trace.loads)
            is_other_field = isinstance(getattr(parent, "slice", None), ast.Constant)
            if is_item or is_other_field or last_name(parent) == "clear":
                return None
        while isinstance(parent, ast.Starred | ast.Tuple) or callee(parent) in _PASSING:
            if callee(parent) == "len":
                return None
            parent = parents[parent]
        if isinstance(parent, _BINDING) or any(x.call is parent for x in self._history.frames):
            return None
        raise Refused

    def _called_on(self, load: Load, text: str) -> str:
        assert self._owner is not None
        name = self._history.names(load.execution.frame, load.time).get(self._owner)
        if name is None or name.each:
            raise Refused
        return f"{name.text}{self._method}({'*' * (self._arity > 1)}{text})"

    def obligations(self) -> Iterator[Obligation]:
        evidence, actions = self._evidence, self._evidence.actions
        claims = [f"{each.quoted} may follow the current weights" for each in self._outdated]
        for execution in {each.execution for each in self._makers}:
            is_ours = inputs.covered_by([execution])
            claims += map(claim, inputs.side_effects(actions, execution, is_ours))
            later = actions.between(execution.end, FOREVER)
            if any(each.does is CallEffect.SWITCHES for each in later):
                claims.append(f"`{self.forward}` runs in the same mode where the entries are read")
            for read in inputs.inputs_of(actions, execution, is_ours):
                is_argument = read.site is read.location.syntax  # Rebinding leaves the entry be.
                changes = [*inputs.mutating(read, later)]
                changes += inputs.reaching(self._lookup, read, later, is_ours)
                changes += [] if is_argument else [x for _, x in inputs.rebinding(read, later)]
                has_graph = is_argument and any(getattr(x, "node", None) for x in read.data)
                if changes or has_graph or read.is_iterator:
                    claims.append(f"{read.location.quoted} stays as it is once it is stored")
        for old in {each.execution.syntax: each.execution for each in self._makers[::-1]}.values():
            for new in self._readers:
                setters = surroundings.differences(evidence.paths, self._lookup, old, new)
                claims += map(mode_claim, setters)
        claims += (f"{each.quoted} does not read the entries" for each in self._unseen_readers())
        yield from map(unproved, sorted(set(claims)))
        yield Obligation(not evidence.trace.gave_up, "every read of the entries has been seen")

    def _unseen_readers(self) -> Iterator[Location]:
        run = self._evidence.run
        for gap in gaps.unfollowed(run, [run]):
            if not self._results.isdisjoint(gaps.within_reach(run, gap.values, gap.time)):
                yield locate(gap.execution, gap.site)
        memories = {each.holder for each in self._insertions}
        words = {each.key for each in run.trace.stores if each.value in memories}
        ran = gaps.statements_run([run])
        for source in (each.source for each in run.modules):
            for statement in ast.walk(source.tree):
                if isinstance(statement, ast.stmt) and statement not in ran:
                    if any(last_name(x) in words for x in header(statement)):
                        yield Location(source, statement)


def _call_of(execution: Execution) -> ast.Call:
    match names.assignment(execution.syntax):
        case ast.Name(), ast.Call(_, given, []) as call:
            if not any(isinstance(each, ast.Starred) for each in given):
                return call
    raise Refused
