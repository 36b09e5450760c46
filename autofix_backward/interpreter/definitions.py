"""Defines functions and classes."""

from __future__ import annotations

import ast
import copy

from autofix_backward.facts.containers import Object
from autofix_backward.facts.scopes import Class, Function, GradMode, Scope
from autofix_backward.facts.values import Bound, Call, External, Value
from autofix_backward.interpreter import calls, contexts, names
from autofix_backward.interpreter.machine import Machine
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.scanning import Definition
from autofix_backward.syntax.top_levels import ANNOUNCES

_BINDINGS = ("staticmethod", "classmethod", "property", "cached_property")
_REGISTERS = "regist"  # `@register("name")` puts a class where a look-up by name finds it.
_GRAD_WORDS = ("no_grad", "enable_grad", "inference_mode", "set_grad_enabled")


def define_function(m: Machine, statement: Definition) -> None:
    function, name = _function(m, statement, m.scope, None)
    names.store(m, name, function, None)


def _function(
    m: Machine, statement: Definition, closure: Scope, cls: Class | None
) -> tuple[Value, str]:
    function = Function(statement, m.frame.module, closure)
    function.cls = cls
    if m.frame.function:
        calls.evaluate_defaults(m, function)
    name = statement.name
    value: Value = function
    for decorator in reversed(statement.decorator_list):
        word = _last_word(decorator)
        if word in _BINDINGS:
            function.binding = word
        elif word in ("setter", "deleter"):
            name = f"{name}.{word}"
        elif word in ("lru_cache", "cache"):
            function.cache = {}
        elif word in _GRAD_WORDS or m.is_eager or _is_own(m, decorator):
            value = _decorate(m, decorator, value)
        elif isinstance(value, Function):  # Reading it now would read its whole module.
            value.decorators = [*value.decorators, decorator]
    return value, name


def _last_word(decorator: ast.expr) -> str:
    return last_name(getattr(decorator, "func", decorator))


def _is_own(m: Machine, decorator: ast.expr) -> bool:
    """Whether it is a function of this module, or a method of an object that is at hand."""
    callee = decorator.func if isinstance(decorator, ast.Call) else decorator
    if isinstance(callee, ast.Attribute):
        return isinstance(m.scope.variables.get(getattr(callee.value, "id", "")), Object)
    name, module = getattr(callee, "id", ""), m.frame.module
    return isinstance(module.variables.get(name), Function) or name in module.deferred


def decorated(m: Machine, function: Function) -> Value:
    """What a call of the function runs, with the decorators that have been put off."""
    if function.decorated is None:
        bare = function.decorated = copy.copy(function)
        bare.decorators = ()
        with names.entered(m, function.module, function.closure):
            for decorator in function.decorators:
                function.decorated = _decorate(m, decorator, function.decorated)
    return function.decorated


def _decorate(m: Machine, decorator: ast.expr, function: Value) -> Value:
    wrapper = m.evaluate(decorator)
    if isinstance(wrapper, External) and _last_word(decorator) in _GRAD_WORDS:
        wrapper = m.call(wrapper, Call(decorator, []))
    if isinstance(wrapper, GradMode):
        if wrapper.restores is not None:
            m.grad_enabled = wrapper.restores
        return wrapper.decorate(function)
    if isinstance(wrapper, (Function, Bound)) or getattr(wrapper, "name", "") == "torch.compile":
        wrapped = m.call(wrapper, Call(decorator, [function]))
        if isinstance(wrapped, Function):
            return wrapped
    if isinstance(function, Function) and contexts.is_unread(m, decorator, wrapper):
        function.basis |= contexts.leaves_gradients_on(m, decorator)
    return function


def define_class(m: Machine, statement: ast.ClassDef) -> None:
    """Reads the bases only when the class is used, as they may lie in other files."""
    cls = Class(statement.name, m.frame.module)
    cls.pending = statement, m.scope
    names.store(m, statement.name, cls, None)
    has_options = any(each.arg != "metaclass" for each in statement.keywords)
    if has_options or (statement.bases and (m.is_eager or ANNOUNCES in cls.module.source.text)):
        complete(m, cls)
        if announce := cls.find(ANNOUNCES, cls):
            given = {each.arg: m.evaluate(each.value) for each in statement.keywords if each.arg}
            m.call(announce, Call(statement, [cls], given))
    for decorator in statement.decorator_list:
        if m.is_eager or (_REGISTERS in _last_word(decorator) and m.frame.module is m.entry):
            m.call(m.evaluate(decorator), Call(decorator, [cls]))


def complete(m: Machine, cls: Class) -> None:
    if cls.pending is None:
        return
    (statement, closure), cls.pending = cls.pending, None
    with names.entered(m, cls.module, Scope(closure)):
        for expression in statement.bases:
            _inherit(m, cls, m.evaluate(expression))
        cls.record = cls.record or "dataclass" in map(_last_word, statement.decorator_list)
        for member in statement.body:
            if isinstance(member, Definition):
                function, name = _function(m, member, closure, cls)
                m.scope.variables[name] = function
                continue
            if isinstance(member, ast.AnnAssign) and isinstance(member.target, ast.Name):
                cls.fields = list(dict.fromkeys([*cls.fields, member.target.id]))
            m.run([member])
        cls.members = m.scope.variables


def _inherit(m: Machine, cls: Class, base: Value) -> None:
    if isinstance(base, Class):
        complete(m, base)
        cls.bases = [each for each in cls.bases if each not in base.bases]
        cls.bases += [each for each in base.lineage if each not in cls.lineage]
        cls.libraries += base.libraries
        cls.fields += base.fields
        cls.record = cls.record or base.record
    elif not isinstance(base, External):
        cls.libraries.append("")
    elif base.name not in ("object", "abc.ABC", "typing.Generic"):
        cls.libraries.append(base.name)
