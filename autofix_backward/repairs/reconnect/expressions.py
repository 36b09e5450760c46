"""Takes the cuts and their disguises out of the expressions on a gradient's way."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from autofix_backward.facts.containers import Seq
from autofix_backward.facts.graph import ASKS, Computation, Tensor
from autofix_backward.facts.values import Value
from autofix_backward.libraries.torch.operations import REDUCTIONS
from autofix_backward.project.source import Source
from autofix_backward.queries.cut.trail import EXPORTING, TO_NUMBER, WRAPPING, Trail, maker
from autofix_backward.queries.places import Location, is_same, locate, torch_name
from autofix_backward.repairs.repair import Plans, deleting, replacing, spliced
from autofix_backward.syntax.calls import callee, keyword_value
from autofix_backward.syntax.nesting import nesting_of
from autofix_codemods.plans import Declined, Delete

_PRIMARY = ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.List | ast.ListComp
_ROW = ast.List | ast.Tuple
_TIGHT = ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Subscript


class _Edit(NamedTuple):
    kept: ast.expr
    stacks: bool = False
    suffix: str = ""


class _Rewriting:
    """Edits of one file, which may lie within each other."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._nesting = nesting_of(source.tree)
        self.edits: dict[ast.AST, _Edit] = {}

    def plans(self) -> Plans:
        plans: Plans = []
        for node in self.edits:
            if any(each in self.edits for each in list(self._nesting.outwards(node))[1:]):
                continue
            assert isinstance(node, ast.expr)
            statement, text = self._nesting.statement(node), self._text(node)
            if getattr(statement, "value", None) is node and _does_nothing(statement, text):
                plans.append((self._source, Delete(Location(self._source, statement).range)))
            else:
                plans.append(replacing(Location(self._source, node), text))
        return plans

    def _text(self, node: ast.expr) -> str:
        if edit := self.edits.get(node):
            if edit.stacks:
                return self._stacked(edit.kept) + edit.suffix
            kept = self._primary(edit.kept) if edit.suffix else self._text(edit.kept)
            return kept + edit.suffix
        parts = {each: self._in_place(each) for each in self._edited_in(node)}
        return spliced(Location(self._source, node), parts)

    def _edited_in(self, node: ast.AST) -> Iterator[ast.expr]:
        for child in ast.iter_child_nodes(node):
            if child in self.edits and isinstance(child, ast.expr):
                yield child
            else:
                yield from self._edited_in(child)

    def _in_place(self, node: ast.expr) -> str:
        is_tight = isinstance(self._nesting.parents[node], _TIGHT)
        return self._primary(node) if is_tight else self._text(node)

    def _primary(self, node: ast.expr) -> str:
        text = self._text(node)
        return (
            text if isinstance(ast.parse(f"({text})", mode="eval").body, _PRIMARY) else f"({text})"
        )

    def _stacked(self, node: ast.expr, like: str = "") -> str:
        """In a list that is written out, each row is stacked, and each number made a tensor."""
        torch = torch_name(Location(self._source, node))
        if not isinstance(node, _ROW):
            return f"{torch}.stack({self._text(node)})"
        like = like or next(self._primary(x) for x in _entries(node) if not _is_number(x))

        def entry(each: ast.expr) -> str:
            if isinstance(each, _ROW):
                return self._stacked(each, like)
            return (
                f"{torch}.full_like({like}, {self._text(each)})"
                if _is_number(each)
                else self._text(each)
            )

        entries = {each: entry(each) for each in node.elts}
        return f"{torch}.stack({spliced(Location(self._source, node), entries)})"


def _entries(node: ast.expr) -> list[ast.expr]:
    is_list = isinstance(node, _ROW)
    return [x for each in getattr(node, "elts", ()) for x in _entries(each)] if is_list else [node]


def _is_number(node: ast.expr) -> bool:
    return isinstance(getattr(node, "operand", node), ast.Constant)


def _values(listed: Value, written: ast.expr | None, time: int) -> list[Value]:
    """The entries at all the levels that are written out, but for their numbers."""
    if not isinstance(listed, Seq) or written is None:
        return [] if written and _is_number(written) else [listed]
    items = list(listed.entries_at(time).values())
    parts = getattr(written, "elts", ())
    return [
        x
        for pair in zip_longest(items, parts if len(parts) == len(items) else ())
        for x in _values(*pair, time)
    ]


def _does_nothing(statement: ast.stmt, text: str) -> bool:
    value = ast.parse(f"({text})", mode="eval").body
    if isinstance(statement, ast.Assign):
        return len(statement.targets) == 1 and is_same(statement.targets[0], value)
    return isinstance(statement, ast.Expr) and isinstance(value, ast.Name | ast.Attribute)


def undone(trail: Trail, steps: Sequence[Computation], route: Sequence[Computation]) -> Plans:
    """Raises Declined where one of them is not written in a known way."""
    files: dict[Source, _Rewriting] = {}
    plans: Plans = []
    for step in steps:
        source, site = step.execution.source, step.site
        if step.operation == ASKS and isinstance(site, ast.Attribute):
            if len(getattr(step.execution.syntax, "targets", ())) != 1:
                raise Declined("the statement assigns more than the flag")
            plans.append(deleting(step.execution))
        else:
            files.setdefault(source, _Rewriting(source)).edits[site] = _edit(trail, step, route)
    return [*dict.fromkeys(plans), *(plan for each in files.values() for plan in each.plans())]


def _edit(trail: Trail, step: Computation, route: Sequence[Computation]) -> _Edit:
    site = step.site
    if isinstance(site, ast.Attribute) and site.attr == "data":
        return _Edit(site.value)
    if isinstance(site, ast.Call):
        if step.operation in WRAPPING and site.args and callee(site).endswith(step.operation):
            return _unwrapped(trail, step, route, site)
        if isinstance(site.func, ast.Name) and site.func.id == "float" and len(site.args) == 1:
            return _Edit(site.args[0])
        if isinstance(site.func, ast.Attribute) and site.func.attr.startswith(step.operation):
            is_function = site.args and step.operation != ASKS
            return _Edit(site.args[0] if is_function else site.func.value)
    raise Declined(f"{locate(step.execution, site).quoted} cannot be taken out")


def _unwrapped(
    trail: Trail, step: Computation, route: Sequence[Computation], call: ast.Call
) -> _Edit:
    source = step.execution.source
    if step.operation == "Parameter" and any(
        isinstance(x, ast.Attribute) for x in getattr(step.execution.syntax, "targets", ())
    ):
        raise Declined("a module takes only a Parameter in place of a Parameter")
    options = [(name, keyword_value(call, name)) for name in ("device", "dtype")]
    given = [f"{name}={Location(source, value).text}" for name, value in options if value]
    suffix = f".to({', '.join(given)})" if given else ""
    if callee(call) in ("FloatTensor", "DoubleTensor"):
        suffix = ".double()" if callee(call) == "DoubleTensor" else ".float()"
    listed = step.listed
    if listed is None:
        return _Edit(call.args[0], False, suffix)
    if not isinstance(listed, Seq) or not torch_name(step.execution):
        raise Declined("the entries cannot be stacked")
    live = [each for each, _ in step.lost]
    for each in _values(listed, call.args[0], step.time):
        is_revived = isinstance(each, Tensor) and maker(each, step.time) in route
        if not (type(each) is Tensor or each in live or is_revived):
            raise Declined("an entry is no tensor")
    if not all(_keeps_its_shape(each, step.time) for each in step.operands):
        # Beside another operand, as in a criterion, a further dimension would be broadcast.
        users = trail.users[step]
        is_reduced = users and all(x.result.scalar and x.operation in REDUCTIONS for x in users)
        suffix = suffix if is_reduced else _flattening(call.args[0]) + suffix
    return _Edit(call.args[0], True, suffix)


def _flattening(rows: ast.expr) -> str:
    """Each entry had one element, in any number of dimensions."""
    shape = []
    while isinstance(rows, _ROW) and isinstance(rows.elts[0], _ROW):
        shape.append(str(len(rows.elts)))
        rows = rows.elts[0]
    return f".view({', '.join(shape)}, -1)" if shape else ".flatten()"


def _keeps_its_shape(tensor: Tensor, time: int) -> bool:
    """In a new tensor, an entry becomes one number, unless it is a list or an array."""
    step = maker(tensor, time)
    if step and step.operation in EXPORTING:
        return True
    if step and step.operation in TO_NUMBER:
        return all(each.scalar for each in step.operands)
    return tensor.scalar
