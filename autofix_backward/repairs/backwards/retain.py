"""Keeps a graph for a later backward."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.facts.containers import Container
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Backward
from autofix_backward.queries.mistakes.retention import FLAG
from autofix_backward.queries.places import locate, walk
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs import weights
from autofix_backward.repairs.backwards import flags, together
from autofix_backward.repairs.repair import (
    Repair,
)
from autofix_backward.syntax.calls import callee

_SIZES = ("len", "size", "numel")


def repairs(evidence: ReuseEvidence) -> Iterator[Repair]:
    freeing = {each.site: each for each in evidence.backwards[:-1] if not each.retains}
    settings = [
        flags.set_flag(evidence.run, x, FLAG, _flag_value(evidence, x)) for x in freeing.values()
    ]
    if all(settings):
        yield Repair(
            "retain the graph for the later backward",
            "no weight changes in between, so each call gets the gradient it asks for",
            [plan for each in settings for plan in each],
            [
                weights.unchanged(evidence),
                together.keeps_what_is_saved(evidence),
                together.all_train(evidence),
                together.counts_once(evidence),
            ],
        )


def _flag_value(evidence: ReuseEvidence, backward: Backward) -> str:
    """In `for i in range(n)`, the last call may free the graph."""
    loop = backward.execution.innermost_pass
    if loop is None or loop.frame is not backward.execution.frame:
        return "True"
    later = [each for each in evidence.backwards if each.time >= backward.time]
    if any(each.site is not backward.site for each in later) or _changes_its_bounds(loop):
        return "True"
    passes = [x.execution.innermost_pass for x in evidence.backwards if x.site is backward.site]
    if any(each is None or each.parent is not loop.parent for each in passes):
        return "True"
    if not all(outer.covers(evidence.origin.time) for outer in loop.passes()[1:]):
        return "True"
    match loop.syntax:
        case ast.For(ast.Name(index), ast.Call(ast.Name("range"), [ast.Constant(int(count))])):
            return f"{index} < {count - 1}"
        case ast.For(ast.Name(index), ast.Call(ast.Name("range"), [limit])) if _is_size(limit):
            return f"{index} < {locate(loop, limit).text} - 1"
        case ast.For(ast.Tuple([ast.Name(index), _]), ast.Call(ast.Name("enumerate"), [items], [])):
            held = evidence.history.variable(loop.frame, getattr(items, "id", ""), loop.start)
            if held and isinstance(held[1], Container) and isinstance(items, ast.Name):
                if not any(loop.parent and loop.parent.covers(time) for time, _ in held[1].past):
                    return f"{index} < len({items.id}) - 1"
    return "True"


def _changes_its_bounds(loop: Execution) -> bool:
    if not isinstance(loop.syntax, ast.For):
        return True
    variables = ast.Name | ast.Attribute
    header = [x for x in walk([loop.syntax.target, loop.syntax.iter]) if isinstance(x, variables)]
    body = [x for x in walk(loop.syntax.body) if isinstance(x, variables)]
    written = {ast.unparse(each) for each in body if not isinstance(each.ctx, ast.Load)}
    return not written.isdisjoint(map(ast.unparse, header))


def _is_size(limit: ast.expr) -> bool:
    """It can be evaluated again, and ` - 1` can follow it."""
    match limit:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv(), right):
            return _is_size(left) and _is_size(right)
        case ast.Constant() | ast.Name() | ast.Attribute() | ast.Subscript() | ast.Call():
            return all(callee(each) in ("", *_SIZES) for each in ast.walk(limit))
    return False
