"""Finds the values of unread packages that go into a graph. They get no node, but may have one."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Node, Tensor, Unknown, in_order
from autofix_backward.facts.values import External, Value
from autofix_backward.libraries.dispatch import Torch
from autofix_backward.queries.effects.purity import is_layer
from autofix_backward.queries.lookup import Lookup
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee, last_name, positional

_Code = tuple[Execution, ast.AST]
# Their results have no graph, whatever they are given.
_ENDS = frozenset(
    """
    detach item tolist numpy size len range tensor from_numpy Parameter arange eye empty zeros ones
    rand randn randint randperm zeros_like ones_like rand_like randn_like
    """.split()
)
_DESCRIPTIONS = ("shape", "dtype", "device", "data")
_GIVING = ast.Return | ast.Yield | ast.YieldFrom


class PackageValues:
    """Goes back from a graph's operations, by the names of variables and attributes."""

    def __init__(self, run: Run) -> None:
        self._lookup, self._library = Lookup(run), Torch()
        self._with_node = {node.site for node in run.trace.nodes if node.callee}
        # By a name, a container or a call: the code that gives it its value.
        self._sources: dict[Hashable, dict[ast.AST, Execution]] = defaultdict(dict)
        self._containers: dict[Hashable, set[Value]] = defaultdict(set)
        for store in run.trace.stores:
            self._note_store(store)
        started = set()
        for execution in (*run.trace.executions, *run.trace.lambdas):
            frame, syntax = execution.frame, execution.syntax
            if isinstance(syntax, ast.Lambda):
                self._sources[frame.call][syntax.body] = execution
            elif isinstance(syntax, _GIVING) or isinstance(execution.expression, _GIVING):
                self._sources[frame.call][syntax] = execution
            if frame not in started:
                started.add(frame)
                self._note_arguments(execution)

    def _note_store(self, store: Store) -> None:
        if _may_hold_a_graph(store.value):
            statement = store.execution.syntax
            code = getattr(statement, "iter", statement)
            key = store.holder if isinstance(store.holder, Container) else store.key
            self._sources[key][code] = store.execution
            self._note_container(key, store.value)

    def _note_container(self, key: Hashable, value: Value) -> None:
        if isinstance(value, Container):
            self._containers[key].add(value)

    def _note_arguments(self, first: Execution) -> None:
        frame = first.frame
        if not (frame.function and frame.call and first.parent):
            return
        spec = frame.function.syntax.args
        for name, value in frame.scope.arguments.items():
            if _may_hold_a_graph(value):
                self._note_container(name, value)
                if name in (frame.function.defaults or {}):
                    defaults = filter(None, (*spec.defaults, *spec.kw_defaults))
                    self._sources[name].update(dict.fromkeys(defaults, first))
                for given in (*positional(frame.call), *_keywords(frame.call)):
                    self._sources[name][given] = first.parent

    def behind(self, graph: Collection[Node]) -> Location | None:
        """The first one found: `package.TABLE`, or a call such as `package.table(6)`."""
        pending: list[_Code] = [(node.execution, node.site) for node in in_order(graph)]
        seen: set[Hashable] = set()
        for execution, code in pending:
            if code in seen:
                continue
            seen.add(code)
            if isinstance(code, ast.expr) and self._is_unread(execution, code):
                return locate(execution, code)
            pending += self._given_to(code, seen)
            if (name := last_name(code)) not in seen:
                seen.add(name)
                pending += self._given_to(name, seen)
            pending += ((execution, each) for each in self._parts(code))
        return None

    def _given_to(self, key: Hashable, seen: set[Hashable]) -> Iterator[_Code]:
        yield from ((execution, code) for code, execution in self._sources.get(key, {}).items())
        for container in self._containers.get(key, set()) - seen:
            seen.add(container)
            yield from self._given_to(container, seen)

    def _parts(self, code: ast.AST) -> list[ast.AST]:
        if callee(code) in _ENDS or getattr(code, "attr", "") in _DESCRIPTIONS:
            return []
        match code:
            case ast.Call(func) if code in self._with_node:  # That call is judged by its node.
                return [each for each in ast.iter_child_nodes(code) if each is not func]
            case ast.Call(ast.Attribute(tensor, "to" | "view" | "reshape" | "expand")):
                return [tensor]
            case ast.Subscript(whole):
                return [whole]
            case ast.IfExp(_, first, second):
                return [first, second]
            case ast.Assign(_, value) | ast.AnnAssign(_, _, ast.expr() as value):
                return [value]
        return [each for each in ast.iter_child_nodes(code) if not isinstance(each, ast.stmt)]

    def _is_unread(self, execution: Execution, code: ast.expr) -> bool:
        if code in self._with_node or callee(code) in _ENDS:
            return False
        root = code.func if isinstance(code, ast.Call) else code
        while isinstance(root, ast.Attribute) and root.attr not in _DESCRIPTIONS:
            root = root.value
        value = self._lookup.value_before(execution, root) if isinstance(root, ast.Name) else None
        if isinstance(value, External):
            package, library = value.name.partition(".")[0], self._library
            is_builtin = hasattr(builtins, package)
            return not (is_builtin or library.knows(package) or library.is_plain(package))
        # Nothing assigns a name that comes from `from package import *`.
        first = self._lookup.first_store(value) if isinstance(value, Unknown) else None
        return bool(first and not first.target and first.key == getattr(value, "name", None))


def _keywords(call: ast.AST) -> Iterator[ast.expr]:
    return (each.value for each in getattr(call, "keywords", ()))


def _may_hold_a_graph(value: Value) -> bool:
    """An object of the program counts by its attributes, and a model by the nodes of its calls."""
    if isinstance(value, Unknown):
        return not (value.is_plain or value.is_model)
    if isinstance(value, Tensor):
        return value.leaf is None
    if isinstance(value, Object):
        return value.cls is None and not is_layer(value)
    return isinstance(value, Container | External)
