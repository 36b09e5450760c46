"""Where torch may work on a copy, which a later write to the original does not reach."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import LAYER, OUTPUT, VIEW, MaybeCopy, Node, ancestors
from autofix_backward.queries.inplace.overwrites import Overwrite
from autofix_backward.queries.inplace.writers import saved_expressions
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee, keyword_value, last_name

_RESHAPING = ("reshape", "reshape_as", "flatten", "ravel")
_REORDERING = frozenset("permute transpose t T mT movedim moveaxis swapaxes swapdims".split())
_PRODUCTS = frozenset("linear matmul mm bmm einsum addmm baddbmm conv1d conv2d conv3d".split())
# These need their input in one piece; a product only if it has more than two dimensions.
_FOLDING = ("linear", "matmul", "einsum", "groupnorm", "group_norm", "instance")


def gives_a_view(run: Run, step: MaybeCopy) -> bool:
    """A fresh result can be reshaped without a copy, unless its dimensions have been reordered."""
    made = [x for x in run.trace.nodes if x.site is step.site and x.execution is step.execution]
    made = [x for x in made if x.operation in (VIEW, "Flatten")]
    is_reshape = callee(step.site) in _RESHAPING or any(x.operation != VIEW for x in made)
    if not (is_reshape and made and all(x.operands[0].base is None for x in made)):
        return False
    return not _reorder(x.site for x in ancestors(made) if x.operation == VIEW)


def may_save_a_copy(run: Run, found: Overwrite) -> bool:
    """Autocast converts an input first, and some operations pack one that is strided."""
    node = found.node
    if found.saved.role == OUTPUT:
        return False
    if (node.operation == LAYER or node.operation in _PRODUCTS) and _is_autocast(node.execution):
        return True
    kinds = [node.operation.lower(), *(each.layer.lower() for each in node.leaves)]
    if not any(each.startswith(_FOLDING) for each in kinds):
        return False
    steps = [*saved_expressions(run, node, found.saved), *_views(node, found)]
    site = found.write.site
    is_matrix = _is_block_of_a_matrix(getattr(site, "target", site))
    sliced = [each for each in steps if _is_block(each)]
    return _reorder(steps) or not all(is_matrix and _is_block_of_a_matrix(x) for x in sliced)


def _views(node: Node, found: Overwrite) -> Iterator[ast.AST]:
    pending = [parent for each, parent in node.parents if each.storage is found.saved.storage]
    for each in pending:
        if each.operation == VIEW:
            yield each.site
            pending += [parent for _, parent in each.parents]


def _reorder(steps: Iterable[ast.AST]) -> bool:
    return not _REORDERING.isdisjoint(callee(each) or last_name(each) for each in steps)


def _indices(expression: ast.AST) -> list[ast.expr]:
    return getattr(getattr(expression, "slice", None), "elts", [])


def _is_block(expression: ast.AST) -> bool:
    """`x[:, :n]` keeps all the dimensions, and skips parts of them."""
    indices = _indices(expression)
    return bool(indices) and all(
        isinstance(each, ast.Slice) or getattr(each, "value", None) is ... for each in indices
    )


def _is_block_of_a_matrix(expression: ast.AST) -> bool:
    return list(map(type, _indices(expression))) == [ast.Slice, ast.Slice]


def _is_autocast(execution: Execution) -> bool:
    for each in execution.outwards():
        function = each.frame.definition
        contexts = [item.context_expr for item in getattr(each.syntax, "items", ())]
        for call in (*contexts, *getattr(function, "decorator_list", ())):
            is_off = getattr(keyword_value(call, "enabled"), "value", None) is False
            if callee(call) == "autocast" and not is_off:
                return True
    return False
