"""The backward calls that a file spells out, whether or not any run gets to them."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autofix_backward.project.source import Source
from autofix_backward.syntax.scanning import calls

UPDATE_METHODS = ("step", "zero_grad", "backward")
_METHODS = ("backward", "manual_backward", "update_params")
# A pattern that begins with fixed text is found many times more quickly.
_RENAMED = re.compile(r" as (?:(?<=\bgrad as )|(?<=\bbackward as ))(\w+)")
_UNCALLED = re.compile(r"autograd\.(?:grad|backward)\s*$", re.M)
_ASSIGNED = re.compile(r"[ \t]*(\w+) = [\w.]*")
_IMPORTED = re.compile(r"from [\w.]*autograd import (\([^)]*|.*)")
_OTHER_FRAMEWORK = re.compile(
    r"\n[ \t]*+(?:lazy )?(?:import|from) "
    r"(?:mxnet|paddle|chainer|tinygrad|mindspore|oneflow|jittor|dynet|megengine|warp|autograd)\b"
)
# PyTorch code may import these for their logs or data.
_WITHOUT_BACKWARD = re.compile(r"\n(?:lazy )?(?:import|from) (?:tensorflow|keras|jax|flax)\b")
_TORCH = re.compile(r"\n[ \t]*+(?:lazy )?(?:import|from) .*(?:torch|lightning)")


class Position(NamedTuple):
    """Where a statement stands."""

    body: Sequence[ast.stmt]
    statement: ast.stmt

    @property
    def onwards(self) -> Sequence[ast.stmt]:
        return self.body[self.body.index(self.statement) :]


class BackwardCall(NamedTuple):
    syntax: ast.Call
    within: tuple[Position, ...]  # The statements around it, from the top level down to its own.


def aliases(text: str) -> set[str]:
    """The file's own names for `autograd.grad` and `autograd.backward`."""
    if "autograd" not in text:
        return set()
    ends = (each.start() for each in _UNCALLED.finditer(text))
    assigned = (_ASSIGNED.fullmatch(text, text.rfind("\n", 0, end) + 1, end) for end in ends)
    return {*_RENAMED.findall(text), *(each[1] for each in assigned if each)}


def is_other_framework(text: str) -> bool:
    text = f"\n{text}"
    if _TORCH.search(text):
        return False
    return bool(
        _OTHER_FRAMEWORK.search(text)
        or ("backward(" not in text and _WITHOUT_BACKWARD.search(text))
    )


def may_call_backward(text: str) -> bool:
    """Without parsing."""
    names = ["backward", "manual_backward"] if "backward(" in text else []
    names += ["update_params", *(["grad", *aliases(text)] if "autograd" in text else ())]
    return any(calls(text, name) for name in names)


def backward_calls(source: Source) -> list[BackwardCall]:
    code = source.code
    if not may_call_backward(code) or is_other_framework(code):
        return []
    imported = " ".join(_IMPORTED.findall(code))
    functions = aliases(code) | set(re.findall(r"\b(?:grad|backward)\b(?! as)", imported))
    words = re.compile(rf"(?:{'|'.join([*_METHODS, 'grad', *functions])})\(")
    lines = sorted({source.position(each.start())[0] for each in words.finditer(code)})
    return [
        BackwardCall(node, within)
        for node, within in _calls_on(lines, source.tree, ())
        if _differentiates(node, within[-1].statement, functions, code)
    ]


def _calls_on(
    lines: Sequence[int], node: ast.AST, within: tuple[Position, ...]
) -> Iterator[tuple[ast.Call, tuple[Position, ...]]]:
    """It descends only into what covers one of these lines."""
    if isinstance(node, ast.Call):
        yield node, within
    for _, field in ast.iter_fields(node):
        for child in field if isinstance(field, list) else [field]:
            if isinstance(child, ast.stmt):
                first = bisect_left(lines, child.lineno)
                if first < len(lines) and lines[first] <= (child.end_lineno or 0):
                    yield from _calls_on(lines, child, (*within, Position(field, child)))
            elif isinstance(child, ast.AST):
                yield from _calls_on(lines, child, within)


def _differentiates(call: ast.Call, statement: ast.stmt, functions: set[str], code: str) -> bool:
    if not isinstance(call.func, ast.Attribute):
        return getattr(call.func, "id", "") in functions
    name = call.func.attr
    if name not in (*_METHODS, "grad"):
        return False
    receiver = ast.unparse(call.func.value)
    if receiver.rpartition(".")[2] == "autograd":
        return True
    if name != "backward":
        return name == "manual_backward" or (name == "update_params" and "optim" in receiver)
    if receiver == "self" or receiver.startswith("super("):
        return False
    # A hand-written layer's `backward` is given a gradient and returns one. PyTorch's returns None.
    is_discarded = isinstance(statement, ast.Expr) and statement.value is call
    return not call.args or (is_discarded and "torch" in code)
