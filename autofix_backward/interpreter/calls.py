"""Calls functions, classes and methods."""

from __future__ import annotations

import ast
from collections.abc import Callable

from autofix_backward.facts.containers import Dict, Object, Seq, Super, holds_graph, identity
from autofix_backward.facts.executions import Execution, Frame
from autofix_backward.facts.graph import ARGUMENT, Backward, Tensor, Unknown
from autofix_backward.facts.scopes import Class, Function, GradMode, Package, Scope
from autofix_backward.facts.values import NONE, Bound, Call, Const, External, Method, Stream, Value
from autofix_backward.interpreter import access, names, repetition
from autofix_backward.interpreter.machine import Machine, OutOfBudget

_MAX_DEPTH = 40
_MAX_RECURSION = 4
_CALL_BUDGET = 1500
_CALLABLES = frozenset((Function, Bound, Object))
_NAMESPACES = frozenset((Object, Package, Class, Super))


def call_value(m: Machine, callee: Value, call: Call) -> Value:
    if m.picks and (basis := m.picks.get(callee)) and not basis <= m.basis:
        with m.assuming(basis):
            result = call_value(m, callee, call)
        if type(result) is Object:
            m.picks.setdefault(result, basis)
        return result
    if type(callee) is External:
        return m.library.function(m, callee.name, call)
    if type(callee) is Function:
        return _call_function(m, callee, call)
    if type(callee) is Bound:
        given = call.given(callee.args + call.args, callee.keywords | call.keywords)
        return call_value(m, callee.callee, given)
    if type(callee) is Object:
        if callee.cls and (method := callee.cls.find("__call__")):
            return call_value(m, method, call.given([callee, *call.args]))
        return m.library.invoke(m, callee, call)
    if isinstance(callee, Tensor):
        return m.library.invoke(m, callee, call)
    if isinstance(callee, Class):
        return instantiate(m, callee, call)
    if isinstance(callee, Method):
        return m.library.method(m, callee.receiver, callee.name, call)
    if isinstance(callee, GradMode) and call.args:
        return callee.decorate(call.args[0])
    return m.unknown()


def call_method(m: Machine, receiver: Value, name: str, call: Call) -> Value:
    if type(receiver) is External:
        return m.library.function(m, receiver.member(name).name, call)
    if isinstance(receiver, Unknown):
        is_ours = type(receiver.parts.get(name)) in _CALLABLES
    elif type(receiver) is Seq:
        is_ours = bool(receiver.cls and receiver.cls.find(name))
    else:
        is_ours = type(receiver) in _NAMESPACES
    if not is_ours:
        return m.library.method(m, receiver, name, call)
    site = call.site.func if isinstance(call.site, ast.Call) else ast.Name(name)
    method = access.attribute(m, receiver, name, site)
    if isinstance(receiver, Object) and method is receiver.guesses.get(name):
        return m.library.method(m, receiver, name, call)
    return call_value(m, method, call)


def instantiate(m: Machine, cls: Class, call: Call) -> Value:
    m.complete(cls)
    if any(name.endswith("NamedTuple") for name in cls.libraries):
        record = Seq("tuple", [value for _, value in _fields(m, cls, call)])
        record.cls = cls
        return record
    instance = Object(cls)
    m.library.prepare(m, instance)
    constructor = cls.find("__init__")
    if constructor:
        call_value(m, constructor, call.given([instance, *call.args]))
    elif cls.record:
        for name, value in _fields(m, cls, call):
            access.set_attribute(m, instance, name, value, call.site)
        if hook := cls.find("__post_init__"):
            call_value(m, hook, call.given([instance], {}))
    else:
        m.library.method(m, instance, "__init__", call)
    return instance


def _fields(m: Machine, cls: Class, call: Call) -> list[tuple[str, Value]]:
    fields = []
    for position, name in enumerate(cls.fields):
        value = call.get(position, name) or (None if call.spread else cls.find(name))
        if isinstance(value, Bound) and not call.get(position, name):  # `field(default_factory=)`
            value = call_value(m, value, call.given([], {}))
        fields.append((name, value or argument(name)))
    return fields


def argument(name: str) -> Unknown:
    value = Unknown(ARGUMENT)
    value.name = name
    return value


def evaluate_defaults(m: Machine, function: Function) -> dict[str, Value]:
    if function.defaults is None:
        spec = function.syntax.args
        positional = [*spec.posonlyargs, *spec.args]
        pairs = [
            *zip(reversed(positional), reversed(spec.defaults), strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        function.defaults = {}
        with names.entered(m, function.module, function.closure):
            function.defaults = {each.arg: m.evaluate(value) for each, value in pairs if value}
    return function.defaults


def _call_function(m: Machine, function: Function, call: Call) -> Value:
    if function.decorators:
        return call_value(m, m.decorated(function), call)
    if function.basis and not function.basis <= m.basis:
        with m.assuming(function.basis):
            return _call_function(m, function, call)
    syntax = function.syntax
    if m.frame.depth >= _MAX_DEPTH or m.active.count(syntax) >= _MAX_RECURSION:
        return m.unknown()
    if m.outline.is_generator(function.module.source, syntax):
        stream = Stream(lambda consume: _run(m, function, call, consume))
        stream.is_given_graph = _is_given_graph(call)
        return stream
    if function.cache is not None:
        key = tuple(map(identity, call.values))
        if key not in function.cache:
            function.cache[key] = _run(m, function, call, None)
        return function.cache[key]
    if m.frame.module is not m.entry:
        return _run(m, function, call, None)
    other_errors = len(m.trace.other_errors)
    result = _run_within_budget(m, function, call)
    is_lost = (
        isinstance(result, Unknown) and not result.node and len(m.trace.other_errors) > other_errors
    )
    # A path through it that no real run takes has lost the graph that it was given.
    if result is None or (is_lost and function.module is not m.entry and _is_given_graph(call)):
        return m.library.unread(m, function, call)
    return result


def _is_given_graph(call: Call) -> bool:
    return any(map(holds_graph, call.values))


def _run_within_budget(m: Machine, function: Function, call: Call) -> Value | None:
    """None for a call that takes much of the budget, and trains nothing."""
    syntax, budget, events = function.syntax, m.budget, len(m.trace.events)
    if syntax in m.too_long:
        return None
    if isinstance(syntax, ast.Lambda) or not m.outline.leads_to_backward(syntax.name):
        share = m.whole_budget // 4
        if function.module is not m.entry:
            m.budget = min(budget, m.trace.cost + min(_CALL_BUDGET, share))
        elif share < _CALL_BUDGET or m.pass_start:
            m.budget = min(budget, m.trace.cost + share)
    try:
        return _run(m, function, call, None)
    except OutOfBudget:
        has_trained = any(isinstance(event, Backward) for event in m.trace.events[events:])
        if has_trained or m.trace.cost > budget:
            raise
        m.too_long.add(syntax)
        m.trace.left_unread.append(getattr(syntax, "name", "a lambda"))
        return None
    finally:
        m.budget = budget


def _run(
    m: Machine, function: Function, call: Call, on_yield: Callable[[Value], object] | None
) -> Value:
    scope = Scope(function.closure)
    frame = Frame(function.module, scope, function, m.frame.depth + 1)
    frame.call, frame.on_yield, frame.start = call.site, on_yield, m.tick()
    frame.receiver = call.args[0] if function.cls and call.args else None
    _bind(m, function, call, scope)
    before, was_enabled = (m.frame, m.scope, m.execution), m.grad_enabled
    m.frame, m.scope = frame, scope
    if function.grad is not None:
        m.grad_enabled = function.grad
    syntax = function.syntax
    m.trace.entered.add(syntax)
    m.active.append(syntax)
    untaken = len(m.choices.untaken)
    try:
        if isinstance(syntax, ast.Lambda):
            execution = m.execution = Execution(syntax, frame, m.execution, m.tick())
            m.trace.lambdas.append(execution)
            result = m.evaluate(syntax.body)
            execution.end = m.tick()
            return result
        parts = list(filter(repetition.is_layer, call.args))
        if parts and parts != m.first_parts.setdefault(syntax, parts):
            jump = repetition.free_of_charge(m, lambda: m.run(syntax.body))
        else:
            jump = m.run(syntax.body)
        m.last_return = frame.returned_at
        if m.shortcuts and len(m.choices.untaken) > untaken:
            m.shortcuts.waive(m, frame.start, untaken, [frame.result or NONE, *call.values])
        return frame.result or (m.unknown() if jump or is_abstract(syntax.body) else NONE)
    finally:
        m.active.pop()
        m.frame, m.scope, m.execution = before
        if function.grad is not None:
            m.grad_enabled = was_enabled


def is_abstract(body: list[ast.stmt]) -> bool:
    for each in body:
        is_text = type(each) is ast.Expr and type(each.value) is ast.Constant
        if not is_text and type(each) is not ast.Pass:
            return False
    return True


def _bind(m: Machine, function: Function, call: Call, scope: Scope) -> None:
    spec = function.syntax.args
    positional = spec.posonlyargs + spec.args if spec.posonlyargs else spec.args
    keywords, variables = call.keywords.copy(), scope.variables
    for position, given in enumerate(call.args[: len(positional)]):
        variables[positional[position].arg] = given
    for parameter in positional[len(call.args) :] + spec.kwonlyargs:
        name = parameter.arg
        value = keywords.pop(name, None)
        if value is None and not call.spread:
            value = evaluate_defaults(m, function).get(name)
        variables[name] = value or argument(name)
    if spec.vararg:
        rest = Seq("tuple", call.args[len(positional) :], call.spread)
        variables[spec.vararg.arg] = rest
    if spec.kwarg:
        extra = variables[spec.kwarg.arg] = Dict(call.spread)
        for name, value in keywords.items():
            extra.put(Const(name), value)
    scope.arguments = variables.copy()
