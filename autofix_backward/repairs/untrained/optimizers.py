"""Gives an optimizer the weights that replace its own, or keeps the tensor that it holds."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Tensor
from autofix_backward.libraries.torch.module_tree import is_module
from autofix_backward.libraries.torch.optimizers import SCHEDULER
from autofix_backward.queries.inplace.writers import is_within_forward
from autofix_backward.queries.places import locate, torch_name
from autofix_backward.queries.untrained.optimizers import Replacement
from autofix_backward.queries.untrained.strays import Strays
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Plans, Repair, deleting, unproved
from autofix_backward.syntax.calls import callee
from autofix_codemods.plans import Insert

_LEARNS = unproved("the new weights are meant to learn: today they do not")
_RELEAFING = ("requires_grad_", "detach", "clone")


def after_replacement(strays: Strays, found: Sequence[Replacement]) -> Iterator[Repair]:
    first = found[0]
    has_stepped = any(
        x.optimizer is first.group.optimizer and x.time < first.store.time for x in strays.steps
    )
    loop, training = first.store.execution.innermost_pass, first.backward.execution.innermost_pass
    is_each_step = loop is not None and training is not None and loop.syntax is training.syntax
    if has_stepped or is_each_step:
        yield from _in_place(first)
    if not is_each_step:
        yield from _later(strays, found, has_stepped)
        yield from _in_place(first)
        yield from _added(strays, found)


def _in_place(found: Replacement) -> Iterator[Repair]:
    store, statement = found.store, found.store.execution.syntax
    if (
        type(found.old) is not Tensor
        or not isinstance(statement, ast.Assign)
        or not torch_name(store.execution)
    ):
        return
    if statement.targets != [store.target]:
        return
    target = locate(store.execution, store.target)
    value = locate(store.execution, _numbers(statement.value))
    anchor = InsertionPoint(store.execution, "before").anchor
    no_grad = f"{torch_name(target)}.no_grad()"
    copy = Insert(anchor, f"{target.text}.copy_({value.text})", context=no_grad)
    yield Repair(
        f"write the new value into {target.quoted} with `copy_`",
        "the optimizer goes on training that tensor",
        [(target.source, copy), deleting(store.execution)],
        [unproved(f"{target.quoted} is meant to go on learning, and keeps its shape")],
        remakes_leaves=True,
    )


def _numbers(value: ast.expr) -> ast.expr:
    """Without what makes a new leaf of it."""
    while isinstance(value, ast.Call):
        if callee(value) in ("Parameter", "Variable") and value.args:
            value = value.args[0]
        elif callee(value) in _RELEAFING and isinstance(value.func, ast.Attribute):
            value = value.func.value
        else:
            break
    return value


def _later(strays: Strays, found: Sequence[Replacement], has_stepped: bool) -> Iterator[Repair]:
    """Its statement goes below the replacement, with those that it needs and those that need it."""
    group = found[0].group
    stores = [x.store for x in found if x.backward is found[0].backward]
    around = [x for x in stores[-1].execution.outwards() if x.is_statement]
    shared = {each.frame for each in around}
    built = next((x for x in group.execution.outwards() if x.frame in shared), None)
    anchor = built and next(each for each in around if each.frame is built.frame)
    if (
        not built
        or not anchor
        or not isinstance(built.syntax, ast.Assign)
        or anchor.covers(found[0].backward.time)
    ):
        return
    beside = next((x for x in around if x.is_beside(built)), None)
    if beside and not beside.covers(found[0].backward.time):
        anchor = beside
    block = [x for x in strays.run.trace.executions if x.is_beside(built) and x.is_statement]
    moved = [x for x in block if x.end < built.start and _lists_parameters(x) and _uses(built, x)]
    moved.append(built)
    is_moved = not has_stepped and beside is not None
    for each in (x for x in block if built.end < x.start and x.end < anchor.start):
        if any(_uses(each, other) for other in moved if other.start >= built.start):
            steps = any(each.covers(x.time) for x in strays.steps)
            if isinstance(each.syntax, ast.Assign) and not steps:
                moved.append(each)
            else:
                is_moved = False
    if any(_uses(anchor, each) for each in moved):
        return
    plans = [InsertionPoint(anchor, "after").repeating(each, move=is_moved) for each in moved]
    name = locate(built, built.syntax.targets[0]).quoted
    yield Repair(
        f"build {name} {'' if is_moved else 'again '}after {locate(anchor).quoted}",
        "the optimizer holds the new weights"
        + (", and its state starts afresh" if has_stepped else ""),
        plans,
        [_LEARNS],
        remakes_leaves=True,
    )


def _added(strays: Strays, found: Sequence[Replacement]) -> Iterator[Repair]:
    """For an optimizer that is built elsewhere. A scheduler would not know the new group."""
    run, optimizer = strays.run, found[0].group.optimizer
    plans: Plans = []
    groups = [each for each in run.trace.parameter_groups if each.optimizer is optimizer]
    if len(groups) > 1 or any(
        getattr(x.value, "library", "") == SCHEDULER for x in run.trace.stores
    ):
        return
    for store in (each.store for each in found):
        execution = store.execution
        name = run.history.names(execution.frame, store.time).get(optimizer)
        if (
            not name
            or is_within_forward(store)
            or not is_module(store.value)
            or not isinstance(execution.syntax, ast.Assign)
        ):
            return
        group = f'{{"params": {locate(execution, store.target).text}.parameters()}}'
        plans.append(
            InsertionPoint(execution, "after").inserting(f"{name.text}.add_param_group({group})")
        )
    title = "give the new weights to the optimizer with `add_param_group`"
    yield Repair(
        title, "the optimizer holds the new weights", plans, [_LEARNS], remakes_leaves=True
    )


def _lists_parameters(execution: Execution) -> bool:
    calls = (callee(each) for each in ast.walk(execution.syntax))
    return isinstance(execution.syntax, ast.Assign) and any(x.endswith("parameters") for x in calls)


def _uses(reader: Execution, writer: Execution) -> bool:
    targets = (
        x for each in getattr(writer.syntax, "targets", ()) for x in getattr(each, "elts", [each])
    )
    written = set(map(ast.unparse, targets))
    return any(
        isinstance(x, ast.Name | ast.Attribute) and ast.unparse(x) in written
        for x in ast.walk(reader.syntax)
    )
