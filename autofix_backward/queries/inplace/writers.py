"""How a write, and the operation that saved its tensor, are spelled in the source."""

from __future__ import annotations

import ast
import re

from autofix_backward.facts.events import Store, Write, WriteKind
from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.graph import OUTPUT, Computation, Node, Saved, Tensor
from autofix_backward.libraries.torch.operations import OPERATIONS, Effect
from autofix_backward.queries.places import Location, frames, is_forward, keyword, locate
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.aliases import names_from_torch
from autofix_backward.syntax.calls import arguments, callee

_OTHER_DTYPES = re.compile(r"numpy|pandas|[dD]ouble|float64|\bhalf\(|float16|dtype=float\b")


def writer(write: Write) -> Location:
    """The code that writes; of an item assignment, the whole statement."""
    is_item = write.kind is WriteKind.ITEM and isinstance(write.execution.syntax, ast.Assign)
    return locate(write.execution, None if is_item else write.site)


def cause(write: Write) -> Location:
    """The code to change: the writer, or the call that gave its layer `inplace=True`."""
    return locate(write.layer.execution, write.layer.site) if write.layer else writer(write)


def written(write: Write) -> Location:
    """The expression for the tensor that is changed."""
    site: Syntax = write.site
    if isinstance(site, ast.AugAssign):
        site = site.target
    elif isinstance(site, ast.Subscript):
        site = site.value
    elif isinstance(site, ast.Call):
        out = keyword(site, "out")
        if write.kind is WriteKind.METHOD and not _is_torchs(write.execution, site.func):
            site = getattr(site.func, "value", site)
        else:
            site = out.value if out else next(iter(arguments(site)), site)
    return locate(write.execution, site)


def variable(write: Write) -> ast.Name | None:
    """The one that holds that tensor, or the tensor that it is a view of."""
    tensor = written(write).syntax
    while isinstance(tensor, ast.Subscript) or OPERATIONS.get(callee(tensor)) is Effect.VIEW:
        tensor = getattr(getattr(tensor, "func", tensor), "value", ast.Constant(None))
    return tensor if isinstance(tensor, ast.Name) else None


def is_within_forward(step: Write | Store | Node | Computation) -> bool:
    return any(map(is_forward, frames(step.execution)))


def may_mix_dtypes(run: Run) -> bool:
    """Dtypes are not followed, so any word of another than float32 counts."""
    steps: list[Node | Computation] = [*run.trace.nodes, *run.trace.computations]
    return any(_OTHER_DTYPES.search(x.code) for x in {each.execution.source for each in steps})


def _is_torchs(execution: Execution, function: ast.expr) -> bool:
    while isinstance(function, ast.Attribute):
        function = function.value
    return isinstance(function, ast.Name) and function.id in names_from_torch(execution.source)


def is_in_place_call(expression: ast.AST) -> bool:
    return callee(expression).endswith("_") and not callee(expression).endswith("__")


def saved_expressions(run: Run, node: Node, saved: Saved) -> list[ast.expr]:
    """Those that give the saved tensor. Empty if it has none, as a layer's weight has not."""
    site = node.site
    if saved.role == OUTPUT:
        return [site] if isinstance(site, ast.Call | ast.BinOp) else []
    position = int(saved.role) if saved.role.isdigit() else None
    return [] if position is None else operand_expressions(run, node)[position : position + 1]


def operand_expressions(run: Run, node: Node) -> list[ast.expr]:
    site = node.site
    operands: list[ast.expr] = []
    match site:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right) | ast.Subscript(left, right):
            operands = [left, right]
        case ast.Call(ast.Attribute(receiver)) if _is_method(run, node):
            operands = [receiver, *arguments(site)]
        case ast.Call():
            operands = arguments(site)
    if len(node.operands) > len(operands) or _has_layer_weights(node):
        operands = [x for each in operands for x in getattr(each, "elts", [each])]
    return operands


def _has_layer_weights(node: Node) -> bool:
    return any(each.leaf and each.leaf.layer for each in node.operands)


def _is_method(run: Run, node: Node) -> bool:
    return isinstance(node.site, ast.Call) and isinstance(
        run.history.callees.get(node.site), Tensor
    )


def is_whole(write: Write) -> bool:
    """As opposed to a write to some items."""
    return write.kind is not WriteKind.ITEM and write.target is not None and not write.target.base
