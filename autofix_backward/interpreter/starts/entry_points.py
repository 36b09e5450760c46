"""Chooses where a file's programs start, and runs them from there."""

from __future__ import annotations

import ast
from functools import cached_property

from autofix_backward.facts.containers import Object
from autofix_backward.facts.scopes import Class, Function, Module, Scope
from autofix_backward.facts.values import Call, Const, Value
from autofix_backward.interpreter import calls, loops, names
from autofix_backward.interpreter.choices import Scenario
from autofix_backward.interpreter.evaluator import Evaluator
from autofix_backward.interpreter.machine import Library, Machine, OutOfBudget, Shortcuts
from autofix_backward.interpreter.outline import Outline
from autofix_backward.interpreter.starts import blocks
from autofix_backward.interpreter.starts.blocks import Block
from autofix_backward.project.source import Source
from autofix_backward.project.workspace import Project
from autofix_backward.syntax.backwards import BackwardCall
from autofix_backward.syntax.scanning import (
    Definition,
    called_names,
    definitions,
    statements_in,
    text_between,
)

MAIN = ("", "")
Start = tuple[str, str]  # A class's name and a function's; either may be empty.
# Budgets count statements run, so that results are repeatable. They grow with the file.
_SCRIPT_BUDGET = 12_000
_FUNCTION_BUDGET = 2_500
_BUDGET_PER_LINE = 8


def start_of(call: BackwardCall) -> Start:
    """The function of the module, or the method, that holds it."""
    cls = ""
    for _, statement in call.within[:-1]:
        if isinstance(statement, Definition):
            return cls, statement.name
        if isinstance(statement, ast.ClassDef):
            cls = cls or statement.name
    return MAIN


class EntryPoints:
    def __init__(
        self, project: Project, source: Source, library: Library, outline: Outline
    ) -> None:
        self._project = project
        self._source = source
        self._library = library
        self._outline = outline
        outline.learn(source)

    @property
    def budget_for_others(self) -> int:
        return _FUNCTION_BUDGET + _BUDGET_PER_LINE * len(self._source.lines) // 2

    def others(self) -> list[tuple[Start, list[Definition]]]:
        """Those beside the top level, each with the functions that it is there to run."""
        source = self._source
        everything = list(definitions(source.tree.body))
        driven: dict[Start, list[Definition]] = {}
        for function, cls in everything:
            if cls and cls.bases and function.name in self._library.hooks(source):
                driven.setdefault((cls.name, ""), []).append(function)
        chosen = [(f, cls) for f, cls in everything if self._outline.differentiates(source, f.body)]
        if not any(self._outline.calls_backward(source, f.body) for f, _ in chosen):
            chosen = [
                (f, cls) for f, cls in chosen if cls is None and not f.name.startswith("test")
            ]
        bodies = (text_between(source, f.body[0], f.body[-1]) for f, _ in chosen)
        called = {name for text in bodies for name in called_names(text)} if chosen[1:] else ()
        chosen.sort(key=lambda pair: pair[0].name in called)
        return [*driven.items(), *(((cls.name if cls else "", f.name), [f]) for f, cls in chosen)]

    def budget(self, start: Start, block: Block | None = None) -> int:
        if start != MAIN or block:
            return _FUNCTION_BUDGET
        return _SCRIPT_BUDGET + _BUDGET_PER_LINE * len(self._source.lines)

    def run(
        self, start: Start, scenario: Scenario, block: Block | None, shortcuts: Shortcuts | None
    ) -> tuple[Machine, Value | None]:
        """The machine at the end of that path, and what the entry point returns."""
        module = Module(self._source)
        module.variables["__name__"] = Const("__main__" if start == MAIN else "module")
        m = Evaluator(
            self._project, self._library, self._outline, scenario, module, self.budget(start, block)
        )
        m.shortcuts, result = shortcuts, None
        try:
            if block:
                blocks.enter(m, module, block)
            elif start == MAIN:
                m.run(self._source.tree.body)
            else:
                statements, module.deferred = self._set_up
                m.run(statements)
                result = self._enter(m, module, start)
        except OutOfBudget:
            m.trace.gave_up = True
        finally:
            if m.guide:
                m.guide.close()
        return m, result

    @cached_property
    def _set_up(self) -> tuple[list[ast.stmt], dict[str, ast.stmt]]:
        """The top level without its training, and apart from it the definitions."""
        statements: list[ast.stmt] = []
        deferred: dict[str, ast.stmt] = {}
        for statement in self._source.tree.body:
            if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                deferred[statement.name] = statement
            elif not self._outline.differentiates(self._source, [statement]):
                statements.append(statement)
        return statements, deferred

    def _enter(self, m: Machine, module: Module, start: Start) -> Value | None:
        class_name, name = start
        found = names.exported(m, module, class_name or name, set())
        site = self._source.tree.body[-1]
        if isinstance(found, Function):
            return m.call(found, _unknown_arguments(m, found, site))
        if not isinstance(found, Class):
            return None
        m.complete(found)
        if not name and not self._library.is_driven(found):
            return None
        constructor, method = found.find("__init__"), found.find(name)
        instance = calls.instantiate(m, found, _unknown_arguments(m, constructor, site))
        if not isinstance(instance, Object) or name == "__init__":
            return instance
        if not name:
            self._library.drive(m, instance, site)
            return None
        if isinstance(method, Function) and (caller := _inherited_caller(found, name)):
            m.call_method(instance, caller, _unknown_arguments(m, found.find(caller), site))
            if method.syntax in m.trace.entered:
                return None
        call = _unknown_arguments(m, method, site)
        results: list[Value] = []

        def once(_: object) -> bool:
            results.append(m.call_method(instance, name, call))
            # A method without a training loop of its own is a step, and will be called again.
            return not m.trace.has_training_loop and _may_differ_next_time(m)

        loops.Loop(m, site).run(lambda _: instance, once)
        return results[-1]


def _may_differ_next_time(m: Machine) -> bool:
    """Whether an object has been given a graph to keep, or a backward has been put off."""
    kept = (store for store in m.trace.stores if not isinstance(store.holder, Scope))
    return loops.BACKWARD_SKIPPED in m.marks or any(store.had_graph for store in kept)


def _inherited_caller(cls: Class, name: str) -> str | None:
    """A base class may hold the loop around a subclass's step."""
    call = f"self.{name}("
    for base in cls.bases:
        source = base.module.source
        for caller, member in base.members.items() if call in source.text else ():
            if isinstance(member, Function) and cls.find(caller) is member:
                for each in statements_in([member.syntax]):
                    is_loop = isinstance(each, (ast.For, ast.While))
                    if is_loop and call in text_between(source, each, each):
                        return caller
    return None


def _unknown_arguments(m: Machine, function: Value | None, site: ast.stmt) -> Call:
    call = Call.unseen(site)
    if isinstance(function, Function):
        spec = function.syntax.args
        skipped = 1 if function.cls and function.binding != "staticmethod" else 0
        for parameter in [*spec.args[skipped:], *spec.kwonlyargs]:
            call.keywords[parameter.arg] = _argument(m, function, parameter, site)
    return call


def _argument(m: Machine, function: Function, parameter: ast.arg, site: ast.stmt) -> Value:
    """An argument that is annotated with a model class of this file is an instance of it."""
    name = getattr(parameter.annotation, "id", "")
    cls = (
        names.exported(m, function.module, name, set())
        if name in function.module.deferred
        else None
    )
    if isinstance(cls, Class) and cls is not function.cls:
        m.complete(cls)
        if cls.find("forward"):
            return calls.instantiate(m, cls, Call.unseen(site))
    return calls.argument(parameter.arg)
