"""Evaluates expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from autofix_backward.facts.containers import Dict, Object, Seq, identity
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import PLAIN, Condition, Tensor, Unknown
from autofix_backward.facts.scopes import Function, Package, Scope
from autofix_backward.facts.values import NONE, Call, Const, Count, Stream, Value, boolean
from autofix_backward.interpreter import access, arithmetic, branches, calls, loops, names, targets
from autofix_backward.interpreter.machine import Machine
from autofix_backward.syntax.names import bound_inside, is_target

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_OWN = frozenset((Function, Object, Package))  # A call of these may run the user's code.
_SPREAD_OR_LAZY = frozenset((ast.Starred, ast.GeneratorExp))


def _constant(m: Machine, expression: ast.Constant) -> Value:
    return Const(expression.value)


def _attribute(m: Machine, expression: ast.Attribute) -> Value:
    owner = expression.value
    return access.attribute(m, EVALUATORS[type(owner)](m, owner), expression.attr, expression)


def _subscript(m: Machine, expression: ast.Subscript) -> Value:
    whole, index = expression.value, expression.slice
    owner = EVALUATORS[type(whole)](m, whole)
    return access.item(m, owner, EVALUATORS[type(index)](m, index), expression)


def _slice(m: Machine, expression: ast.Slice) -> Value:
    bounds = expression.lower, expression.upper, expression.step
    return Seq("slice", [m.evaluate(bound) if bound else NONE for bound in bounds])


def _binary(m: Machine, expression: ast.BinOp) -> Value:
    first, second = expression.left, expression.right
    left, right = EVALUATORS[type(first)](m, first), EVALUATORS[type(second)](m, second)
    return arithmetic.binary(m, expression.op, left, right, expression)


def _unary(m: Machine, expression: ast.UnaryOp) -> Value:
    operand = m.evaluate(expression.operand)
    if not isinstance(expression.op, ast.Not):
        return arithmetic.unary(m, expression.op, operand, expression)
    if isinstance(operand, Tensor):
        return Condition("not", (operand,))
    return boolean(not m.choices.truth(operand, True))


def _boolean(m: Machine, expression: ast.BoolOp) -> Value:
    stops_at = isinstance(expression.op, ast.Or)
    undecided: list[Value] = []
    for operand in expression.values[:-1]:
        value = m.evaluate(operand)
        if isinstance(value, Tensor):
            undecided.append(value)
        elif m.choices.truth(value, True) == stops_at:
            return value
    last = m.evaluate(expression.values[-1])
    if undecided and (isinstance(last, Const) or (isinstance(last, Unknown) and not last.node)):
        return Condition("or" if stops_at else "and", (*undecided, last))
    return last


def _compare(m: Machine, expression: ast.Compare) -> Value:
    left = m.evaluate(expression.left)
    if len(expression.ops) == 1:
        return arithmetic.compare(m, expression.ops[0], left, m.evaluate(expression.comparators[0]))
    outcomes = []
    for operator, operand in zip(expression.ops, expression.comparators, strict=True):
        right = m.evaluate(operand)
        outcomes.append(arithmetic.compare(m, operator, left, right))
        left = right
    return Condition("and", tuple(outcomes))


def _conditional(m: Machine, expression: ast.IfExp) -> Value:
    return m.evaluate(expression.body if branches.pick(m, expression) else expression.orelse)


def _sequence(m: Machine, expression: ast.Tuple | ast.List | ast.Set) -> Value:
    result = Seq("tuple" if type(expression) is ast.Tuple else "list", [])
    for element in expression.elts:
        if type(element) is ast.Starred:
            spread = loops.items_of(m, m.evaluate(element.value), element)
            result.items += spread.items
            result.open = result.open or spread.open
        else:
            result.items.append(EVALUATORS[type(element)](m, element))
    return result


def _dict(m: Machine, expression: ast.Dict) -> Value:
    result = Dict()
    for key, entry in zip(expression.keys, expression.values, strict=True):
        if key is not None:
            result.put(m.evaluate(key), m.evaluate(entry))
        elif isinstance(other := m.evaluate(entry), Dict):
            result.items.update(other.items)
            result.keys.update(other.keys)
            result.open = result.open or other.open
        else:
            result.open = True
    return result


def _produce(
    m: Machine, expression: _Comprehension, first: Value, emit: Callable[[], object]
) -> bool:
    """Calls `emit` with the variables bound, and tells whether a real run has no more items."""
    exact: list[bool] = []
    outer = m.scope
    m.scope = Scope(outer)
    try:
        _run_clauses(m, expression.generators, first, emit, exact)
    finally:
        m.scope = outer
    return all(exact)


def _run_clauses(
    m: Machine,
    clauses: list[ast.comprehension],
    iterable: Value,
    emit: Callable[[], object],
    exact: list[bool],
) -> None:
    clause, inner = clauses[0], clauses[1:]

    def body(item: Value) -> bool:
        targets.assign(m, clause.target, item)
        for test in clause.ifs:
            if not branches.holds(m, test):
                return True
        if inner:
            _run_clauses(m, inner, m.evaluate(inner[0].iter), emit, exact)
        else:
            emit()
        return True

    exact.append(loops.iterate(m, iterable, clause.iter, body))


def _list_comprehension(m: Machine, expression: ast.ListComp | ast.GeneratorExp) -> Value:
    result = Seq("list", [])
    first = m.evaluate(expression.generators[0].iter)

    def emit() -> None:
        events = len(m.trace.events)
        elements = _elements(m, expression.elt)
        result.open = result.open or elements.open
        for each in list(elements.items):
            m.collect(result, each, expression, len(m.trace.events) > events)

    result.open = not _produce(m, expression, first, emit) or result.open
    return result


def _elements(m: Machine, element: ast.expr) -> Seq:
    """`[*net.parameters() for net in nets]` adds several in each pass."""
    value = m.evaluate(element)
    return (
        loops.items_of(m, value, element) if type(element) is ast.Starred else Seq("list", [value])
    )


def _dict_comprehension(m: Machine, expression: ast.DictComp) -> Value:
    result = Dict()
    first = m.evaluate(expression.generators[0].iter)

    def emit() -> None:
        result.put(m.evaluate(expression.key), m.evaluate(expression.value))

    result.open = not _produce(m, expression, first, emit) or result.open
    return result


def _generator(m: Machine, expression: ast.GeneratorExp) -> Value:
    """It runs as it is consumed, so a forward in it sees the latest weights."""
    first = m.evaluate(expression.generators[0].iter)
    frame, scope, syntax = m.frame, m.scope, m.execution.syntax

    def drive(consume: Callable[[Value], object]) -> bool:
        before = m.frame, m.scope, m.execution
        m.frame, m.scope = frame, scope
        m.execution = Execution(syntax, frame, m.execution, m.tick())
        are_open: list[bool] = []

        def emit() -> None:
            elements = _elements(m, expression.elt)
            are_open.append(elements.open)
            for each in list(elements.items):
                consume(each)

        try:
            return _produce(m, expression, first, emit) and not any(are_open)
        finally:
            m.execution.end = m.tick()
            m.frame, m.scope, m.execution = before

    return Stream(drive)


def _formatted(m: Machine, expression: ast.JoinedStr) -> Value:
    parts = [
        m.evaluate(part if isinstance(part, ast.Constant) else vars(part)["value"])
        for part in expression.values
    ]
    known = [str(part.value) for part in parts if isinstance(part, (Const, Count))]
    if len(known) == len(parts):
        return Const("".join(known))
    return Unknown(PLAIN, term=m.choices.term("format", *map(identity, parts)))


def _lambda(m: Machine, expression: ast.Lambda) -> Value:
    function = Function(expression, m.frame.module, m.scope)
    calls.evaluate_defaults(m, function)
    return function


def _named(m: Machine, expression: ast.NamedExpr) -> Value:
    value = m.evaluate(expression.value)
    targets.assign(m, expression.target, value)
    return value


def _yield(m: Machine, expression: ast.Yield) -> Value:
    value = m.evaluate(expression.value) if expression.value else NONE
    sent = m.frame.on_yield(value) if m.frame.on_yield else None
    return sent if isinstance(sent, Value) else m.unknown()


def _yield_from(m: Machine, expression: ast.YieldFrom) -> Value:
    consume = m.frame.on_yield
    if consume:
        loops.iterate(
            m, m.evaluate(expression.value), expression, lambda x: consume(x) is not False
        )
    return m.unknown()


def _inner(m: Machine, expression: ast.Await | ast.Starred) -> Value:
    return m.evaluate(expression.value)


def _call(m: Machine, expression: ast.Call) -> Value:
    callee = expression.func
    subject = callee.value if type(callee) is ast.Attribute else callee
    target = EVALUATORS[type(subject)](m, subject)
    args: list[Value] = []
    call = Call(expression, args)
    statement = m.execution.syntax
    call.discarded = type(statement) is ast.Expr and statement.value is expression
    for argument in expression.args:
        if type(argument) not in _SPREAD_OR_LAZY:
            args.append(EVALUATORS[type(argument)](m, argument))
        else:
            _add_iterable(m, call, argument, target)
    for keyword in expression.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg:
            call.keywords[keyword.arg] = value
        elif isinstance(value, Dict):
            call.keywords.update({k: v for k, v in value.items.items() if isinstance(k, str)})
            call.spread = call.spread or value.open
        else:
            call.spread = True
    m.trace.calls.append((m.execution, expression, target))
    if m.guide:
        return m.guide.call(m, target, callee.attr if type(callee) is ast.Attribute else "", call)
    if type(target) in _OWN and m.pass_start and m.shortcuts:
        if expression not in m.shortcuts.excluded:
            return m.shortcuts.call(m, expression, target, call)
    if type(callee) is ast.Attribute:
        return calls.call_method(m, target, callee.attr, call)
    return calls.call_value(m, target, call)


def _add_iterable(m: Machine, call: Call, argument: ast.expr, target: Value) -> None:
    if isinstance(argument, ast.GeneratorExp):
        # `sum(...)` consumes it at once.
        evaluate = _generator if isinstance(target, (Function, Object)) else _list_comprehension
        call.args.append(evaluate(m, argument))
    elif isinstance(spread := m.evaluate(argument), Unknown) and not spread.node:
        call.spread = True
    else:
        call.args += loops.items_of(m, spread, argument).items


def _other(m: Machine, expression: ast.expr) -> Value:
    """Foreign syntax counts as a call of unread code that gets the variables which it names."""
    own = bound_inside(expression)
    variables = [x for x in ast.walk(expression) if isinstance(x, ast.Name) and x not in own]
    errors = len(m.trace.other_errors)
    given = [names.load(m, each) for each in variables if not is_target(each)]
    del m.trace.other_errors[errors:]  # It may not read them all.
    callee = m.library_state.setdefault(expression, calls.argument("unknown syntax"))
    value = m.call(callee, Call(expression, given))
    if type(statement := m.execution.syntax) is ast.Expr and statement.value is expression:
        for_effect = Call(expression, given)
        for_effect.discarded = True
        m.call(callee, for_effect)
    for each in filter(is_target, variables):
        targets.assign(m, each, value)
    return value


EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), _other),
    ast.Constant: _constant,
    ast.Name: names.load,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Tuple: _sequence,
    ast.List: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.ListComp: _list_comprehension,
    ast.SetComp: _list_comprehension,
    ast.DictComp: _dict_comprehension,
    ast.GeneratorExp: _generator,
    ast.JoinedStr: _formatted,
    getattr(ast, "TemplateStr", ast.JoinedStr): _formatted,  # From Python 3.14.
    ast.Lambda: _lambda,
    ast.NamedExpr: _named,
    ast.Yield: _yield,
    ast.YieldFrom: _yield_from,
    ast.Await: _inner,
    ast.Starred: _inner,
    ast.Call: _call,
}
