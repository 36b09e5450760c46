"""What the repairs that make a leaf share: how it is written, and what a leaf cannot be."""

from __future__ import annotations

import ast
from collections.abc import Collection

from autofix_backward.facts.graph import VIEW, Node, Tensor, Unknown
from autofix_backward.project.source import Source
from autofix_backward.queries.places import Location, keyword
from autofix_backward.queries.run import Run
from autofix_backward.repairs.repair import Obligation, cut_at, replacing
from autofix_backward.syntax.calls import callee
from autofix_codemods.plans import One, Plan

_SCALING = ("mul", "multiply", "div", "divide", "true_divide")
_SHIFTING = ("add", "sub", "rsub")
_CONVERTING = ("neg", "clone", "to", "float", "double", "cuda")
_RESHAPING = ("view", "reshape", "t", "transpose", "permute", "squeeze", "unsqueeze", "flatten")


def as_leaf(value: Location, creation: ast.Call | None) -> tuple[Source, Plan]:
    """`creation` is the call within it that asks for a gradient."""
    if creation is None:
        return cut_at(value, One("leaf"))
    return replacing(value, _asked_last(value, creation))


def asking(value: Location) -> tuple[Source, Plan]:
    return replacing(value, _with_request(value, value.text))


def _with_request(value: Location, text: str) -> str:
    return f"{text if isinstance(value.syntax, ast.Call) else f'({text})'}.requires_grad_()"


def is_written_with_grad(run: Run, tensors: Collection[Tensor]) -> bool:
    """That raises for a leaf, also through a view of it."""
    writes = (each for each in run.trace.writes if each.grad_enabled and each.version)
    return any(x.target and (x.target in tensors or x.target.base in tensors) for x in writes)


def is_unconstrained(is_proved: bool, name: str) -> Obligation:
    claim = f"{name} may take any value in training, and the formula only gives its first one"
    return Obligation(is_proved, claim)


def _asked_last(value: Location, call: ast.Call) -> str:
    """The same numbers, with the request for a gradient made last."""

    def span(node: ast.expr | ast.keyword) -> tuple[int, int]:
        return Location(value.source, node).range

    text, (start, end), (opens, closes) = value.source.text, value.range, span(call)
    if callee(call) == "Parameter" and call.args:
        first, last = span(call.args[0])
        is_tight = isinstance(call.args[0], ast.Call | ast.Name | ast.Attribute | ast.Subscript)
        data = text[first:last] if is_tight else f"({text[first:last]})"
        return text[opens:first] + text[start:opens] + data + text[closes:end] + text[last:closes]
    if flag := keyword(call, "requires_grad"):
        given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        ends = [span(x)[1] for x in given if span(x) < span(flag)]
        gone = text.index(",", max(ends)) if ends else span(flag)[0], span(flag)[1]
    else:
        gone = text.rindex(".", opens, span(call.func)[1]), closes
    return _with_request(value, text[start : gone[0]] + text[gone[1] : end])


def only_rescales(node: Node) -> bool:
    """A mask, a softmax or an exponential holds the values to a range, and a leaf has none."""
    if node.operation == VIEW:  # `expand` ties entries together, and a leaf's are free.
        return callee(node.site) in _RESHAPING
    if sum(bool(x.leaf or x.node) for x in node.operands) > 1:  # `a + a.t()`, `a * a`
        return False
    is_alike = any(callee(each).endswith("_like") for each in ast.walk(node.site))
    if node.operation in _SHIFTING and is_alike:
        return True
    if node.operation in (*_SCALING, *_SHIFTING):  # Another tensor may broadcast it.
        factors = (each for each in node.operands if not (each.leaf or each.node))
        return all(isinstance(each, Unknown) and each.is_plain for each in factors)
    return node.operation in _CONVERTING
