"""Lets a leaf be written: with gradients off, or by not making it ask for a gradient."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.events import Write
from autofix_backward.facts.graph import Leaf
from autofix_backward.queries.inplace import leaves, writers
from autofix_backward.queries.places import Location, is_true, locate, torch_name
from autofix_backward.queries.run import Run
from autofix_backward.repairs.repair import Obligation, Repair, under_no_grad, with_keyword
from autofix_backward.syntax.calls import keyword_value
from autofix_backward.syntax.flow import header
from autofix_codemods.plans import Anchor, Insert

_FLAG = "requires_grad"


def without_grad(row: Sequence[Write]) -> Iterator[Repair]:
    """`row` holds the writes of neighbouring statements."""
    first, last = locate(row[0].execution), locate(row[-1].execution)
    if any(hasattr(x.execution.syntax, "body") or _keeps_result(x) for x in row):
        return
    plans = [under_no_grad(first, last)]
    if not torch_name(first):
        imports = (x for x in first.source.tree.body if "torch" in _imported_from(x))
        if (anchor := next(imports, None)) is None or anchor.lineno > first.syntax.lineno:
            return
        before = Anchor(Location(first.source, anchor).range, "before")
        plans.append((first.source, Insert(before, "import torch")))
    yield Repair(
        f"change {writers.written(row[0]).quoted} under `torch.no_grad()`",
        "it gets the new values and stays a leaf, and no gradient flows through the write",
        plans,
        [Obligation(True, "the statements only write")],
        remakes_leaves=True,  # The write that raised was no update, so the steps count anew.
        suits_any_caller=True,
    )


def _keeps_result(write: Write) -> bool:
    """`y = layer(w.clamp_(0, 1))` computes more than the write, and that needs its graph."""
    statement = write.execution.syntax
    if not isinstance(write.site, ast.Call):
        return False
    value = getattr(statement, "value", None)
    return not (
        isinstance(statement, ast.Expr | ast.Assign) and value and writers.is_in_place_call(value)
    )


def _imported_from(statement: ast.stmt) -> str:
    return ast.unparse(statement) if isinstance(statement, ast.Import | ast.ImportFrom) else ""


def without_flag(run: Run, write: Write, leaf: Leaf) -> Iterator[Repair]:
    store = leaves.birth(run, leaf)
    if store is None:
        return
    made = [x for x in header(store.execution.syntax) if isinstance(x, ast.Call)]
    for call in (each for each in made if is_true(keyword_value(each, _FLAG))):
        yield Repair(
            f"drop `{_FLAG}=True`",
            f"{writers.written(write).quoted} gets its graph from what is written to it",
            [with_keyword(locate(store.execution, call), _FLAG, None)],
            [Obligation(store.execution.frame is write.execution.frame, "nothing trains it")],
            remakes_leaves=True,
            suits_any_caller=True,
        )
