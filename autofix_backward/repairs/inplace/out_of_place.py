"""Has the writer make a new tensor."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence

from autofix_backward.facts.containers import Container
from autofix_backward.facts.events import Write, WriteKind
from autofix_backward.facts.graph import LAYER, Computation, Node, Tensor, Unknown, ancestors
from autofix_backward.findings import quoted
from autofix_backward.libraries.torch.operations import OPERATIONS, RANDOM
from autofix_backward.project.source import Source
from autofix_backward.queries.inplace import readers, writers
from autofix_backward.queries.places import Location, flow_in, is_true, is_variable, keyword, locate
from autofix_backward.queries.run import Run
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import (
    Obligation,
    Plans,
    Repair,
    replacing,
    unproved,
    with_keyword,
)
from autofix_backward.syntax.calls import callee, last_name, positional
from autofix_backward.syntax.scanning import statements_in
from autofix_codemods.plans import Plan, Rebind

_MEANING = "the result is a new tensor with the same values, and the old one stays as it was"
_FLAG = "inplace"


def repairs(run: Run, paths: Sequence[Run], write: Write) -> Iterator[Repair]:
    if not _has_a_result(write):
        return
    if write.kind is WriteKind.AUGMENTED:
        yield from (x.owing(_keeps_dtype(run, write)) for x in _assignment(run, paths, write))
    elif write.kind is WriteKind.METHOD:
        yield from (x.owing(_keeps_dtype(run, write)) for x in _method(paths, write))
    elif write.kind is WriteKind.INPLACE:
        yield from _flag(paths, write)


def by_any_means(run: Run, paths: Sequence[Run], write: Write) -> Iterator[Repair]:
    yield from repairs(run, paths, write)
    yield from on_a_copy(run, paths, write)


def on_a_copy(run: Run, paths: Sequence[Run], write: Write) -> Iterator[Repair]:
    """For a write that has no form out of place."""
    tensor = writers.variable(write)
    held = run.history.variables(write.execution.frame, [tensor.id] if tensor else [], write.time)
    is_written = any(getattr(each, "storage", None) is write.storage for each in held)
    if tensor and is_written and _has_a_result(write) and write.kind is not WriteKind.INPLACE:
        plan = InsertionPoint(write.execution, "before").inserting(
            f"{tensor.id} = {tensor.id}.clone()"
        )
        title = f"clone `{tensor.id}` before it is written"
        yield _repair(title, [plan], paths, _at(write), tensor)


def _has_a_result(write: Write) -> bool:
    """With gradients off it would have no graph, and a variable that nothing reads is no use."""
    statement, variable = write.execution.syntax, writers.variable(write)
    is_for_effect = not isinstance(write.site, ast.Call) or _is_discarded(write)
    if variable and is_for_effect and isinstance(statement, ast.stmt):
        frame = write.execution.frame
        is_local = variable.id in frame.scope.variables
        if is_local and not flow_in(frame).reads_after(statement, variable.id):
            return False
    return write.grad_enabled


def _keeps_dtype(run: Run, write: Write) -> Obligation:
    """In place the target keeps its dtype; a new tensor takes the wider one of its operands."""
    steps: list[Node | Computation] = [*run.trace.nodes, *run.trace.computations]
    operands = (x for each in steps if each.site is write.site for x in each.operands[1:])
    has_data = any(not (_is_from_a_layer(x) or getattr(x, "is_plain", False)) for x in operands)
    may_widen = has_data and writers.may_mix_dtypes(run)
    return Obligation(not may_widen, f"{writers.written(write).quoted} keeps its dtype")


def _is_from_a_layer(tensor: Tensor) -> bool:
    nodes = ancestors([tensor.node] if tensor.node else [])
    return bool(tensor.leaf and tensor.leaf.layer) or any(x.operation == LAYER for x in nodes)


def is_unseen(
    paths: Sequence[Run], is_edited: Callable[[Write], bool], rebound: ast.expr | None
) -> Obligation:
    """Nothing relies on these writes' reaching the old tensor."""
    for run, write in _writes(paths, is_edited):
        if reader := readers.other_reader(run, paths, write, rebound):
            place = writers.writer(write).quoted
            return unproved(f"{reader.name} is not meant to see what {place} writes")
    return Obligation(True, "nothing else sees the write")


def _writes(paths: Sequence[Run], is_edited: Callable[[Write], bool]) -> list[tuple[Run, Write]]:
    return [(run, each) for run in paths for each in run.trace.writes if is_edited(each)]


def _at(write: Write) -> Callable[[Write], bool]:
    return lambda each: each.site is write.site and each.kind is write.kind


def _repair(
    title: str,
    plans: Plans,
    paths: Sequence[Run],
    is_edited: Callable[[Write], bool],
    rebound: ast.expr | None,
) -> Repair:
    is_local = all(readers.is_made_here(*each) for each in _writes(paths, is_edited))
    owed = [is_unseen(paths, is_edited, rebound)]
    return Repair(title, _MEANING, plans, owed, suits_any_caller=is_local)


def _assignment(run: Run, paths: Sequence[Run], write: Write) -> Iterator[Repair]:
    place = writers.written(write)
    if isinstance(target := place.syntax, ast.expr) and _can_be_rebound(run, write, target):
        title = f"compute {place.quoted} out of place"
        yield _repair(title, [_rebinding(write)], paths, _at(write), target)


def _rebinding(write: Write) -> tuple[Source, Plan]:
    tensor = writers.written(write)
    return tensor.source, Rebind(locate(write.execution).range, tensor.text)


def _can_be_rebound(run: Run, write: Write, target: ast.expr) -> bool:
    """An item of a tensor cannot, and a module does not let its parameter be replaced."""
    if isinstance(target, ast.Name):
        return True
    stores = [x for x in run.trace.stores if x.execution is write.execution and x.target is target]
    if not stores or write.leaf or any(isinstance(x, ast.Call) for x in ast.walk(target)):
        return False
    holder = stores[0].holder
    return isinstance(holder, Container) or (
        isinstance(target, ast.Attribute) and not isinstance(holder, Unknown)
    )


def _method(paths: Sequence[Run], write: Write) -> Iterator[Repair]:
    call, name = write.site, callee(write.site)[:-1]
    is_same_call = name in OPERATIONS and name not in RANDOM and name != "fill"
    if not (is_same_call and isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return
    function, tensor = locate(write.execution, call.func), writers.written(write)
    plans = [replacing(function, function.text[:-1])]
    rebound = None
    if _is_discarded(write):
        if not isinstance(tensor.syntax, ast.Name):
            return
        rebound = tensor.syntax
        plans.append(_rebinding(write))
    yield _repair(f"use `{name}` in place of `{name}_`", plans, paths, _at(write), rebound)


def _is_discarded(write: Write) -> bool:
    """The statement is this call, with any further calls in place on its result."""
    statement = write.execution.syntax
    value = statement.value if isinstance(statement, ast.Expr) else None
    while value is not write.site and value and writers.is_in_place_call(value):
        value = getattr(getattr(value, "func", None), "value", None)
    return value is write.site


def _flag(paths: Sequence[Run], write: Write) -> Iterator[Repair]:
    call = writers.cause(write)
    given = keyword(call.syntax, _FLAG) if isinstance(call.syntax, ast.Call) else None
    last = positional(call.syntax)[-1:]
    if given:
        plans = [with_keyword(call, _FLAG, None)]
        title = f"drop {quoted(ast.unparse(given))}"
    elif last and is_true(last[0]):
        plans = [replacing(Location(call.source, last[0]), "False")]
        title = f"pass `False` for `{_FLAG}`"
    else:
        return
    if write.layer:
        yield _for_layer(title, plans, paths, write)
    elif not _is_discarded(write):
        yield _repair(title, plans, paths, _at(write), None)
    elif isinstance((tensor := writers.written(write)).syntax, ast.Name):
        plans.append(_rebinding(write))
        yield _repair(f"{title}, and keep the result", plans, paths, _at(write), tensor.syntax)


def _for_layer(title: str, plans: Plans, paths: Sequence[Run], write: Write) -> Repair:
    """All the layers that this call builds change, wherever they are used."""
    built = writers.cause(write)

    def is_edited(each: Write) -> bool:
        return each.layer is not None and each.layer.site is built.syntax

    names = {callee(each.site) for _, each in _writes(paths, is_edited)}
    for_effect = [
        each.value
        for each in statements_in(built.source.tree.body)
        if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call)
        if last_name(each.value.func) in names and is_variable(each.value.func)
    ]
    claim = f"the result of {built.quoted} is always used"
    repair = _repair(title, plans, paths, is_edited, None).owing(Obligation(not for_effect, claim))
    made = write.layer.execution if write.layer else write.execution
    if made.frame.function is None and made.frame.depth:  # At the top level of an imported module.
        repair = repair.owing(unproved(f"no other model relies on what {built.quoted} writes"))
    # Weights are known by the line that builds them. Another caller may give the layer any tensor.
    return repair._replace(remakes_leaves=True, suits_any_caller=False)
