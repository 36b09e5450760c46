"""Where a loop's batches come from, which tells whether one continues the one before."""

from __future__ import annotations

import ast
from collections.abc import Collection, Hashable, Iterator
from itertools import takewhile

from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Unknown
from autofix_backward.facts.values import Const, Value
from autofix_backward.libraries.torch.torch_functions import SHUFFLES
from autofix_backward.queries import progress
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.starts import temporary_for
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.names import names_in

_PERMUTATIONS = frozenset("permutation randperm shuffle".split())
_CHOICES = frozenset("choice choices sample".split())
_INDICES = _PERMUTATIONS | _CHOICES | {"integers", "randint", "randrange"}
_NOISE = frozenset("normal rand randint randn uniform".split())


def is_shuffled(evidence: ReuseEvidence) -> bool:
    """Each step takes a new batch from a shuffled loader, or picks all its data at random."""
    if any(isinstance(flag, Const) and flag.value for flag in _shuffle_flags(evidence)):
        return True
    draws = {each.key for each in _draws(evidence, _INDICES)}
    is_picked = not draws.isdisjoint(progress.variables(evidence.previous_step))
    is_picked = is_picked or _picks(evidence, draws)
    return is_picked and _inputs(evidence) <= _drawn(evidence, _INDICES)


def are_generated(evidence: ReuseEvidence) -> bool:
    """Each step makes its data from random numbers alone."""
    inputs = _inputs(evidence)
    is_noise = any(each.key in inputs for each in _draws(evidence, _NOISE))
    return is_noise and inputs <= _drawn(evidence, _NOISE)


def are_samples(evidence: ReuseEvidence) -> bool:
    """A loader hands them out; or the loop does, and the step has a time loop of its own."""
    has_time_loop = bool(evidence.own_passes(evidence.first_use.execution))
    is_handed = has_time_loop and progress.follows_the_loop(evidence) and not are_slices(evidence)
    return is_handed or any(True for _ in _shuffle_flags(evidence))


def are_slices(evidence: ReuseEvidence) -> bool:
    """The loop's variable indexes the data, or the loop goes through the pieces of a tensor."""
    step = evidence.previous_step
    counter, iterated = progress.variables(step), progress.names_read([step])
    sources = [x.execution for x in evidence.trace.stores if x.key in iterated]
    return any(_calls(each, ("split", "chunk")) for each in (step, *sources)) or any(
        counter & names_in(each.slice) for each in _subscripts(evidence)
    )


def may_be_shuffled(evidence: ReuseEvidence, starts: Collection[Store]) -> bool:
    """Chance has a part in their order, and the state does not start again for each draw."""
    step = evidence.previous_step
    mixed = _orders(evidence)
    mixed |= {x.key for x in evidence.trace.stores if _calls(x.execution, _PERMUTATIONS)}
    for store in evidence.trace.stores if mixed else ():
        if store.time < step.end and not store.had_graph:
            if mixed & progress.names_read([store.execution]):
                mixed.add(store.key)
    around = (each for start in starts for each in start.execution.passes())
    if any(mixed & progress.variables(each) for each in around):
        mixed = set()
    is_mixed = not mixed.isdisjoint(progress.names_read(progress.making(evidence)))
    chosen = {each.key for each in _draws(evidence, _CHOICES)}
    return (
        is_mixed
        or bool(chosen & _inputs(evidence))
        or _picks(evidence, _drawn(evidence, _INDICES))
        or any(not isinstance(flag, Const) for flag in _shuffle_flags(evidence))
        or _has_a_supplier_that_draws(evidence)
    )


def _has_a_supplier_that_draws(evidence: ReuseEvidence) -> bool:
    """The loop's header, or a function that gives the step its data. One offset is no shuffle."""
    step = evidence.previous_step
    suppliers = {node for each in _input_stores(evidence) for node in header(each.execution.syntax)}
    for execution, call, _ in evidence.trace.calls:
        if callee(call) in _INDICES and execution.start < step.end:
            inside = list(takewhile(lambda x: x.frame is not step.frame, execution.outwards()))
            is_header = call in header(step.syntax)
            if is_header or (inside and inside[-1].frame.call in suppliers):
                is_repeated = step.covers(execution.start) or any(x.is_pass for x in inside)
                if is_repeated or callee(call) in _PERMUTATIONS | _CHOICES:
                    return True
    return False


def _input_stores(evidence: ReuseEvidence) -> list[Store]:
    inputs = _inputs(evidence)
    return [each for each in progress.data_stores(evidence) if each.key in inputs]


def _shuffle_flags(evidence: ReuseEvidence) -> Iterator[Value]:
    """Of the loaders that give the step its batch."""
    step = evidence.backward.execution.innermost_pass
    if step is None:
        return
    given = [store.value for store in evidence.trace.stores if store.execution is step]
    given += [each.value for each in _input_stores(evidence)]
    inner = (x.frame for x in evidence.backward.execution.outwards() if x.parent is step)
    given += [x for each in inner if each is not step.frame for x in each.scope.arguments.values()]
    value: Value | None
    for value in given:
        while isinstance(value, Unknown):
            if SHUFFLES in value.parts:
                yield value.parts[SHUFFLES]
            value = value.owner


def _inputs(evidence: ReuseEvidence) -> set[Hashable]:
    """The step's own variables that go into what it hands on."""
    making, frame = progress.making(evidence), evidence.previous_step.frame
    inner = {name for each in making if each.is_pass for name in progress.variables(each)}
    own = {each.key for each in progress.data_stores(evidence) if each.execution.frame is frame}
    return own & progress.names_read(making) - inner


def _calls(execution: Execution, functions: Collection[str]) -> bool:
    return any(callee(each) in functions for each in header(execution.syntax))


def _subscripts(evidence: ReuseEvidence) -> Iterator[ast.Subscript]:
    executions = progress.making(evidence) | {
        each.execution for each in progress.data_stores(evidence)
    }
    nodes = (node for each in executions for node in header(each.syntax))
    return (node for node in nodes if isinstance(node, ast.Subscript))


def _is_draw(
    value: ast.AST | None, functions: Collection[str], orders: Collection[Hashable] = ()
) -> bool:
    """Such a call or such an order, or rows of one: `torch.randperm(n).split(4)`."""
    match value:
        case ast.Call(_, [_, *_]) if callee(value) in functions:
            return True
        case ast.Call(ast.Name("enumerate" | "tqdm"), [whole, *_]):
            return _is_draw(whole, functions, orders)
        case ast.Call(ast.Attribute(whole), [] | [_], []):
            return _is_draw(whole, functions, orders)
        case ast.Subscript(whole, index) if not isinstance(index, ast.Tuple):
            return _is_draw(whole, functions, orders)
    return isinstance(value, ast.Name) and value.id in orders


def _orders(evidence: ReuseEvidence) -> set[Hashable]:
    """The variables that hold a permutation, or that are shuffled in place."""
    stores = evidence.trace.stores
    found = {x.key for x in stores if _is_draw(x.execution.expression, _PERMUTATIONS)}
    for execution in evidence.history.started(0, evidence.previous_step.end):
        match execution.syntax:
            case ast.Expr(ast.Call(_, [ast.Name(name)]) as call) if callee(call) == "shuffle":
                found.add(name)
    return found


def _draws(evidence: ReuseEvidence, functions: Collection[str]) -> list[Store]:
    """Those of the step that store the draw itself."""
    step, orders = evidence.previous_step, _orders(evidence)
    return [
        store
        for store in progress.data_stores(evidence)
        for each in [temporary_for(evidence.history, store) or store]
        if not isinstance(each.execution.syntax, ast.AugAssign)
        if (
            _is_draw(getattr(step.syntax, "iter", None), _PERMUTATIONS, orders)
            if each.execution is step
            else _is_draw(each.execution.expression, functions, orders)
        )
    ]


def _drawn(evidence: ReuseEvidence, functions: Collection[str]) -> set[Hashable]:
    """Its variables that come from a draw, and neither from its place nor an earlier step."""
    step, draws = evidence.previous_step, _draws(evidence, functions)
    ran = evidence.history.started(step.start + 1, step.end)
    drawing = [each for each in ran if _calls(each, functions)]
    drawn: set[Hashable] = set()
    stores = progress.data_stores(evidence)
    placed = {each.key for each in stores}  # Until the step sets them, they are old.
    for store in stores:
        execution = store.execution
        read = progress.names_read([execution])
        is_random = read & drawn or any(execution.covers(each.start) for each in drawing)
        if store in draws or (execution is not step and is_random and not read & placed):
            drawn.add(store.key)
            placed.discard(store.key)
        elif execution is not step and not read & placed:
            drawn.discard(store.key)
            placed.discard(store.key)
    return drawn


def _picks(evidence: ReuseEvidence, drawn: set[Hashable]) -> bool:
    """Data is indexed by a draw."""
    return any(
        drawn & names_in(each.slice) or any(_is_draw(x, _INDICES) for x in ast.walk(each.slice))
        for each in _subscripts(evidence)
    )
