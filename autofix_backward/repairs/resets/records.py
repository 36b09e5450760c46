"""Tells a list that serves one update from a record of the run, which must not be emptied."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from autofix_backward.facts.containers import Container, Seq
from autofix_backward.facts.events import Load
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.values import Value
from autofix_backward.queries.gaps import statements_run
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Obligation
from autofix_backward.repairs.resets import counters
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.names import is_read
from autofix_backward.syntax.nesting import nesting_of

_HANDS_ON = ast.Assign | ast.Return | ast.Tuple


def _reads(evidence: ReuseEvidence, items: Value) -> list[tuple[Load, ast.AST]]:
    """Those that do not fill it, each with the expression that it is a part of."""
    loads = (load for load in evidence.trace.loads if load.value is items)
    pairs = ((x, nesting_of(x.execution.source.tree).parents.get(x.expression)) for x in loads)
    return [(x, around) for x, around in pairs if around and not _fills(around)]


def _fills(around: ast.AST) -> bool:
    return getattr(around, "attr", "") in ("append", "extend") or isinstance(around, ast.AugAssign)


def _takes_the_end(around: ast.AST) -> bool:
    """`rewards[-n:]`, `rewards[start:]`"""
    bounds = getattr(around, "slice", None)
    return isinstance(bounds, ast.Slice) and not isinstance(bounds.lower, ast.Constant | None)


def _takes_the_last(around: ast.AST) -> bool:
    return isinstance(getattr(around, "slice", None), ast.UnaryOp)


def _pairs_entries(around: ast.AST) -> bool:
    """It takes each entry, and so goes wrong unless the lists are as long as each other."""
    if isinstance(around, ast.Subscript):
        return not _takes_the_end(around) and not _takes_the_last(around)
    takes_all = ("zip", "enumerate", "reversed", "tensor", "as_tensor", "stack", "cat", "array")
    is_made_tensor = callee(around).endswith("Tensor")
    is_loop = isinstance(around, ast.For | ast.comprehension)
    return is_loop or is_made_tensor or callee(around) in takes_all


def is_meant_to_grow(evidence: ReuseEvidence, items: Seq) -> bool:
    """Whether the update picks its own entries from the end, and never pairs them all."""
    reads = _reads(evidence, items)
    uses = [around for load, around in reads if _is_part_of_update(evidence, load.execution)]
    picks = any(_takes_the_end(each) or _takes_the_last(each) for each in uses)
    return picks and not any(map(_pairs_entries, uses))


def stays_in_step(evidence: ReuseEvidence, point: InsertionPoint, items: Seq) -> Obligation:
    """For a list that is left to grow. Its last entry alone tells nothing about the others."""
    is_sliced = any(_takes_the_end(around) for _, around in _reads(evidence, items))
    return Obligation(is_sliced, f"{_name(evidence, point, items)} is meant to keep its entries")


def _name(evidence: ReuseEvidence, point: InsertionPoint, items: Value) -> str:
    name = evidence.history.names(point.execution.frame, point.time).get(items)
    return f"`{name.text}`" if name else "the list"


def _is_part_of_update(evidence: ReuseEvidence, execution: Execution) -> bool:
    """It runs in the loop that repeats the backward, and no more rarely than that does."""
    around = {each.syntax for each in evidence.backward.execution.outwards()}
    step = evidence.step
    is_in_loop = step is None or any(each.syntax is step.syntax for each in execution.passes())
    is_rare = any(each.changes and each.syntax not in around for each in execution.outwards())
    return is_in_loop and not is_rare


def is_no_record(
    evidence: ReuseEvidence,
    point: InsertionPoint,
    items: Value,
    has_terms: bool,
    making: Sequence[Execution],
) -> Obligation:
    """Each read serves one update. A list without terms is emptied only to stay in step."""
    first_fill = next((x.time for x in evidence.trace.stores if x.holder is items), 0)
    reads = [(x, around) for x, around in _reads(evidence, items) if x.time > first_fill]
    later = (each for each in evidence.trace.stores if each.time > first_fill)
    is_kept = any(each.value is items and isinstance(each.holder, Container) for each in later)
    is_proved = (
        all(_is_part_of_update(evidence, x.execution) and not _takes_the_end(y) for x, y in reads)
        and all(_serves_the_loss(evidence, items, x, y, making) for x, y in reads)
        and (has_terms or any(_pairs_entries(around) for _, around in reads))
        and not is_kept
        and not any(_has_unseen_reads(evidence, load) for load, _ in reads)
    )
    return Obligation(is_proved, f"{_name(evidence, point, items)} is no record of the run")


def _serves_the_loss(
    evidence: ReuseEvidence, items: Value, load: Load, around: ast.AST, making: Sequence[Execution]
) -> bool:
    """It gives the loss its terms or their number, decides on the backward, or sums one update."""
    statement = load.execution.syntax
    if any(x.call is around for x in evidence.history.frames) or isinstance(around, _HANDS_ON):
        return True  # The reads under its new name are judged on their own.
    if _takes_the_last(around) or getattr(around, "attr", "") == "clear":
        return True
    outer = [each.syntax for each in evidence.backward.execution.outwards()]
    if isinstance(statement, ast.If) and statement in outer:
        return True
    if statement in outer or any(each.syntax is statement for each in making):
        return callee(around) != "len" or _counts_terms(load, around)
    fills = (x.execution for x in evidence.trace.stores if x.holder is items)
    recent = (x for x in fills if evidence.earlier.time < x.start < evidence.backward.time)
    return callee(around) == "sum" and any(counters.has_several_terms(evidence, x) for x in recent)


def _counts_terms(load: Load, length: ast.AST) -> bool:
    """It divides their sum, or indexes them."""
    for each in nesting_of(load.execution.source.tree).outwards(length):
        if isinstance(each, ast.BinOp) and isinstance(each.op, ast.Div) and each.right is length:
            return True
        if isinstance(each, ast.Slice) or callee(each) in ("range", "arange", "zeros", "ones"):
            return True
    return False


def _has_unseen_reads(evidence: ReuseEvidence, load: Load) -> bool:
    """In a statement that this path did not run: of that function, or for an attribute, of any."""
    ran = statements_run([evidence.run])
    nesting = nesting_of(load.execution.source.tree)
    is_attribute = isinstance(load.expression, ast.Attribute)
    scope = load.execution.source.tree if is_attribute else nesting.owner(load.expression)
    return any(
        getattr(node, "attr" if is_attribute else "id", None) == load.key
        and is_read(node)
        and not _fills(nesting.parents[node])
        and getattr(nesting.parents[node], "attr", "") != "clear"
        and nesting.statement(node) not in ran
        for node in ast.walk(scope)
    )
