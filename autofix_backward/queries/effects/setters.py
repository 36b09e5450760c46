"""Reads code that is to run once more, to show that it sets some state and does nothing else."""

from __future__ import annotations

import ast
from collections.abc import Collection, Hashable, Sequence

from autofix_backward.facts.containers import Object, Seq
from autofix_backward.libraries.torch.operations import LAYERS, OPERATIONS, RANDOM
from autofix_backward.queries.callers import CallSites
from autofix_backward.queries.places import walk
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee, last_name
from autofix_backward.syntax.flow import comprehension_variables
from autofix_backward.syntax.names import assignment, is_read

_ONLY_READ = frozenset(
    """
    FloatTensor Variable children device dict enumerate getattr hasattr isinstance items len list
    max min modules no_grad parameters range super tuple type values zip
    """.split()
)
_UNINITIALISED = ("new", "new_empty", "empty", "empty_like", "FloatTensor")
_WITHOUT_EFFECT = ast.Return | ast.If | ast.For | ast.With | ast.Pass | ast.Expr | ast.Assert


class Setters:
    """`state` holds the variables and attributes that may be set."""

    def __init__(self, paths: Sequence[Run], state: Collection[Hashable]) -> None:
        self._callers = CallSites(paths)
        self._state = state
        self._read: set[ast.AST] = set()
        self._calls = {call: x for run in paths for call, x in run.history.callees.items()}
        self._records = {
            store.value.cls.name
            for run in paths
            for store in run.trace.stores
            if isinstance(store.value, Seq) and store.value.cls
        }

    def only_set_it(self, code: ast.AST) -> bool:
        """Of a function, a statement or an expression."""
        self._read = {code}
        if isinstance(code, ast.FunctionDef):
            return self._allows(code.body, has_locals=True)
        return self._allows([code], has_locals=False)

    def _allows(self, code: Sequence[ast.AST], has_locals: bool) -> bool:
        nodes = list(walk(code))
        own = comprehension_variables(nodes)
        return all(self._is_allowed(node, has_locals or node in own) for node in nodes)

    def _is_allowed(self, node: ast.AST, is_local: bool) -> bool:
        if isinstance(node, ast.Global | ast.Nonlocal):
            return all(name in self._state for name in node.names)
        if isinstance(node, ast.stmt):
            return isinstance(node, _WITHOUT_EFFECT | ast.Assign | ast.AnnAssign)
        if isinstance(node, ast.Call):
            return self._is_harmless(node)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            is_own = is_local and isinstance(node, ast.Name)
            return is_read(node) or is_own or self._is_state(node)
        return not isinstance(node, ast.Yield | ast.YieldFrom | ast.Await)

    def _is_state(self, node: ast.AST) -> bool:
        while isinstance(node, ast.Subscript):
            node = node.value
        return last_name(node) in self._state

    def _is_harmless(self, call: ast.Call) -> bool:
        name, receiver = callee(call), getattr(call.func, "value", None)
        is_torchs = getattr(receiver, "id", "") == "torch"
        if not is_torchs and (functions := self._callers.functions(call)):
            unread = [each for each in functions if each not in self._read]
            self._read.update(unread)
            return all(self._allows(each.body, has_locals=True) for each in unread)
        if receiver and name in ("zero_", "fill_", "detach_", "requires_grad_", "clear", "append"):
            made_by = getattr(getattr(receiver, "func", None), "attr", "")
            is_new = made_by in _UNINITIALISED or made_by.startswith(("zeros", "ones"))
            return is_new or self._is_state(receiver) or self._is_new_list(receiver, call)
        if name == "next":  # Only an iterator that is made on the spot gives the same item again.
            return all(isinstance(each, ast.Call | ast.GeneratorExp) for each in call.args[:1])
        target = self._calls.get(call)
        layer = target.attributes.get(name) if receiver and isinstance(target, Object) else target
        if isinstance(layer, Object) and layer.cls is None and _has_weights(layer):
            return True  # One of torch's own layers.
        is_operation = name in OPERATIONS and name not in RANDOM
        return is_operation or name in _ONLY_READ or name in self._records

    def _is_new_list(self, receiver: ast.expr, call: ast.Call) -> bool:
        """`states = []`, in the function that fills it."""
        return any(
            (parts := assignment(each))
            and isinstance(parts[1], ast.List)
            and ast.unparse(parts[0]) == getattr(receiver, "id", "")
            for function in self._read
            if call in ast.walk(function)
            for each in ast.walk(function)
        )


def _has_weights(layer: Object) -> bool:
    return layer.library in LAYERS and bool(LAYERS[layer.library].weights)
