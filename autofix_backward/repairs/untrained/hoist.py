"""Makes a layer once, in `__init__`, that each forward made anew."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.facts.scopes import Function
from autofix_backward.libraries.torch.modules import has_method
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.untrained.unregistered import MadeAnew
from autofix_backward.repairs.repair import Repair, deleting, replacing
from autofix_backward.repairs.untrained.register import GAINS_KEYS
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.names import names_in, parameters, writes
from autofix_backward.syntax.scanning import Definition
from autofix_codemods.plans import Anchor, Insert


def repairs(found: MadeAnew) -> Iterator[Repair]:
    """Only if its arguments are known there."""
    execution, cls = found.execution, found.module.cls
    statement, method = execution.syntax, execution.frame.function
    constructor = method.cls.members.get("__init__") if method and method.cls and cls else None
    if not (
        method and isinstance(constructor, Function) and isinstance(constructor.syntax, Definition)
    ):
        return
    kinds = {each.layer for each in found.leaves} | {"Sequential"}
    calls = [x for x in header(statement) if isinstance(x, ast.Call) and callee(x) in kinds]
    if not calls or any(x not in ast.walk(calls[0]) for x in calls):
        return
    call, own, theirs = calls[0], parameters(method.syntax)[0], parameters(constructor.syntax)[0]
    local = set(parameters(method.syntax)[1:]).union(
        *map(writes, getattr(method.syntax, "body", ()))
    )
    is_repeated = any(x.frame is execution.frame for x in execution.passes())
    if names_in(call) & local or own != theirs or is_repeated:
        return
    target = None
    match statement:
        case ast.Assign([only], value) if _is_result(value, call):
            target = only
    name = getattr(target, "attr", None) or getattr(target, "id", callee(call).lower())
    if not isinstance(target, ast.Attribute) and (
        name in found.module.attributes or has_method(name)
    ):
        name += "_layer"
    source, place = execution.source, locate(execution, call)
    anchor = Anchor(Location(source, constructor.syntax.body[-1]).range, "after")
    is_whole = isinstance(target, ast.Attribute) and execution.expression is call
    yield Repair(
        f"make the layer once, as `{own}.{name}` in `__init__`",
        "the layer keeps its weights from call to call, and the optimizer trains them",
        [
            (source, Insert(anchor, f"{own}.{name} = {place.text}")),
            deleting(execution) if is_whole else replacing(place, f"{own}.{name}"),
        ],
        [GAINS_KEYS],
        remakes_leaves=True,
    )


def _is_result(value: ast.expr, call: ast.Call) -> bool:
    """It is the call, or that layer after `.to(device)`."""
    while (
        isinstance(value, ast.Call) and value is not call and isinstance(value.func, ast.Attribute)
    ):
        value = value.func.value
    return value is call
