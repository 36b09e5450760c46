"""Has a value that is cached on first use computed on every call."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.scopes import Scope
from autofix_backward.project.source import Source
from autofix_backward.queries.effects import inputs
from autofix_backward.queries.effects.actions import Action, Actions
from autofix_backward.queries.effects.inputs import Input
from autofix_backward.queries.effects.purity import CallEffect
from autofix_backward.queries.mistakes.sharing import caching_decorator
from autofix_backward.queries.places import Location, locate, walk
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs.forwards import other_results
from autofix_backward.repairs.forwards.conditions import claim, is_known_harm
from autofix_backward.repairs.forwards.slices import is_equal
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Draft, Obligation, proved_unless, unproved
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import callee, last_name
from autofix_backward.syntax.names import is_target
from autofix_backward.syntax.nesting import nesting_of
from autofix_codemods.plans import Replace, Undecorate, Unguard

_SETTERS = ("setattr", "register_buffer")


def guard_of(evidence: ReuseEvidence) -> tuple[Execution, Execution] | None:
    """`if self.table is None: self.table = ...`: when it stored, and when it let that stand."""
    store = evidence.held_by.store if evidence.held_by else None
    for execution in store.execution.outwards() if store else ():
        branch = execution.syntax
        if isinstance(branch, ast.If) and _tests_its_own_work(branch, branch.test):
            for again in reversed(evidence.history.executions(branch)):
                is_between = evidence.earlier.time < again.start < evidence.backward.time
                is_same_object = again.frame.receiver is execution.frame.receiver
                if is_between and again is not execution and is_same_object:
                    return execution, again
    return None


def _tests_its_own_work(guard: ast.If, test: ast.expr) -> bool:
    mentioned = {_word(node) for node in ast.walk(test)} - {None}
    return any(_word(each) in mentioned for each in _written(guard.body))


def _written(code: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Its targets. Of an item, the container."""
    return (x.value if isinstance(x, ast.Subscript) else x for x in walk(code) if is_target(x))


def _word(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else last_name(node) or None


def lifts(evidence: ReuseEvidence) -> Iterator[Draft]:
    """Takes out of the guard what has the graph. What else it sets up is still done once."""
    if not (executions := guard_of(evidence)):
        return
    guard, again = executions
    branch = guard.syntax
    assert isinstance(branch, ast.If)
    test = branch.test
    tests = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else []
    if branch.orelse or not all(_tests_its_own_work(branch, each) for each in tests):
        return
    block = _block(evidence, guard)
    lifted = _with_graph(evidence, guard, block)
    actions = evidence.actions
    owed = _obligations(actions, lifted, guard, again)
    if owed is None or not lifted or len(block) < len(branch.body):
        return
    owed += map(unproved, _beside_the_graph(actions, block, lifted))
    if lifted == block:
        yield [(guard.source, Unguard(locate(guard).range))], owed
        return
    below, plans = InsertionPoint(guard, "after"), []
    needed: set[object] = set()
    for execution in reversed(block):
        own = {_word(node) for node in ast.walk(execution.syntax) if is_target(node)}
        stays = execution not in lifted or bool(own & needed)
        if stays:
            needed |= {_word(node) for node in ast.walk(execution.syntax) if not is_target(node)}
        if execution in lifted:
            plans.append(below.repeating(execution, move=not stays))
    yield plans[::-1], owed


def undecorates(evidence: ReuseEvidence) -> Iterator[Draft]:
    """`cached_property` becomes `property`, and `lru_cache` goes."""
    found = caching_decorator(evidence)
    if found is None:
        return
    frame, function, position = found
    actions, source = evidence.actions, frame.module.source
    decorator = function.decorator_list[position]
    body = [x for x in evidence.trace.executions if x.frame is frame and x.syntax in function.body]
    is_ours = inputs.covered_by(body)
    later = actions.between(body[-1].end, evidence.backward.time)
    effects = [x for each in body for x in inputs.side_effects(actions, each, is_ours)]
    if any(map(_must_run_once, effects)):
        return
    claims = [*map(claim, effects)] + [
        _follows(read)
        for each in body
        for read in inputs.inputs_of(actions, each, is_ours)
        if read.is_iterator or inputs.may_change(actions.lookup, read, later, is_ours)
    ]
    if any(_touches_the_cache(each.source, function.name) for each in evidence.run.modules):
        claims.append("nothing else sets, clears or inspects the cache")
    plan = (
        Replace(Location(source, decorator).range, "property")
        if last_name(decorator) == "cached_property"
        else Undecorate(Location(source, function).range, position)
    )
    yield [(source, plan)], proved_unless(claims, "it only computes")


def _touches_the_cache(source: Source, name: str) -> bool:
    """A `property` can be neither assigned nor deleted, and a function has no `cache_clear`."""
    is_written = any(
        isinstance(each, ast.Attribute) and not names.is_read(each)
        for each in nesting_of(source.tree).named.get(name, ())
    )
    return is_written or bool(
        re.search(rf"""\b{name}\.cache_|["']{name}["']|delattr""", source.text)
    )


def _beside_the_graph(
    actions: Actions, block: Sequence[Execution], lifted: Sequence[Execution]
) -> Iterator[str]:
    """What is lifted must be all graph, and what stays must have nothing to do with it."""
    stores = other_results.without_graph(actions.lookup, lifted)
    yield from (
        other_results.made_again(each) for each in stores if not isinstance(each.holder, Scope)
    )
    made: set[object] = set()
    for execution in block:
        nodes = list(ast.walk(execution.syntax))
        if execution in lifted:
            made |= {_word(node) for node in nodes if is_target(node)} - {None}
        elif any(_word(node) in made for node in nodes):
            line = execution.source.line_name(execution.syntax.lineno)
            yield f"{line} is meant for the first value only"


def refill_obligations(evidence: ReuseEvidence) -> list[Obligation] | None:
    """A cache that is forgotten has its whole block run again. None where that is wrong."""
    executions, store = guard_of(evidence), evidence.held_by.store if evidence.held_by else None
    if executions:
        actions, block = evidence.actions, _block(evidence, executions[0])
        owed = _obligations(actions, block, *executions)
        return owed and [*owed, *map(unproved, _beside_the_graph(actions, block, block))]
    place = locate(store.execution).quoted if store else evidence.name
    return [unproved(f"the code around {place} only computes, and may run in every step")]


def _block(evidence: ReuseEvidence, guard: Execution) -> list[Execution]:
    return [execution for execution in evidence.trace.executions if execution.parent is guard]


def _with_graph(
    evidence: ReuseEvidence, guard: Execution, block: Sequence[Execution]
) -> list[Execution]:
    """With those that set a local variable for them, which is gone by the next call."""
    times = [node.time for node in evidence.trace.nodes if guard.covers(node.time)]
    times += [s.time for s in evidence.trace.stores if guard.covers(s.time) and s.had_graph]
    found: list[Execution] = []
    needed: set[str] = set()
    is_local = guard.frame.function is not None and not guard.frame.scope.outer
    is_gone = is_local and not any(each.frame is guard.frame for each in guard.passes())
    for execution in reversed(block):
        is_needed = needed & names.affected(execution.syntax)
        if any(map(execution.covers, times)) or (is_gone and is_needed):
            found.insert(0, execution)
            needed |= names.names_read(execution.syntax)
    return found


def _supplied(actions: Actions, guard: Execution) -> Iterator[Location]:
    """Where else the tested name gets a value. For that value the guard is a default, no cache."""
    branch = guard.syntax
    assert isinstance(branch, ast.If)
    own = set(ast.walk(branch))
    tested = {_word(node) for node in ast.walk(branch.test)}
    kept = [each for each in _written([branch]) if _word(each) in tested]
    fields = {each.attr for each in kept if isinstance(each, ast.Attribute)}
    variables = {each.id for each in kept if isinstance(each, ast.Name)}
    if not variables.isdisjoint(guard.frame.scope.arguments):
        yield locate(guard, branch.test)
    sources = dict.fromkeys(execution.source for execution in actions.run.trace.executions)
    for source, node in ((x, node) for x in sources for node in ast.walk(x.tree)):
        match node:
            case ast.Assign(written, value):
                pass
            case ast.AnnAssign(target, _, ast.expr() as value):
                written = [target]
            case ast.Call(_, [*_, ast.Constant(str(field)), value]) if field in fields:
                if callee(node) in _SETTERS and not _is_blank(value):
                    yield Location(source, node)
                continue
            case _:
                continue
        if node not in own and not _is_blank(value):
            for each in filter(is_target, walk(written)):
                is_variable = getattr(each, "id", None) in variables and source is guard.source
                if getattr(each, "attr", None) in fields or is_variable:
                    yield Location(source, node)


def _is_blank(value: ast.expr) -> bool:
    """`None`, `-1`, `{}` or `dict()`: the cache is empty."""
    if isinstance(value, ast.Call):
        return callee(value) in ("dict", "list", "OrderedDict") and not value.args
    return not names.names_read(value)


def _obligations(
    actions: Actions, lifted: Sequence[Execution], guard: Execution, again: Execution
) -> list[Obligation] | None:
    lookup, is_ours = actions.lookup, inputs.covered_by(lifted)
    claims = [f"no value arrives by way of {each.quoted}" for each in _supplied(actions, guard)]
    later = [each for each in actions.between(guard.end, again.start) if not is_ours(each.time)]
    for execution in lifted:
        for action in inputs.side_effects(actions, execution, is_ours):
            if _must_run_once(action):
                return None
            claims.append(claim(action))
        laid_out = other_results.read_for_layout(execution.syntax)
        for read in inputs.inputs_of(actions, execution, is_ours):
            if read.is_iterator:
                return None
            path, is_same = read.location.syntax, True
            words = _word(path), _word(getattr(path, "value", path))
            if path in laid_out or any(each in other_results.LAYOUT for each in words):
                continue
            if read.site is path and isinstance(path, ast.expr) and read.slots:
                then = lookup.value(guard.frame.scope, path, execution.start)
                now = lookup.value_before(again, path)
                is_same = is_equal(then, now) or (not isinstance(then, Tensor) and not read.data)
            if not is_same or inputs.may_change(lookup, read, later, is_ours):
                claims.append(_follows(read))
    everything = "the guarded statements only compute, and read what they read at first"
    return proved_unless(claims, everything)


def _must_run_once(action: Action) -> bool:
    return is_known_harm(action) or action.does is CallEffect.DRAWS


def _follows(read: Input) -> str:
    return f"it is meant to follow {read.location.quoted}, which may change"
