"""The `Machine` that runs: it sends each statement and expression to the module that knows it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.scopes import Class, Function
from autofix_backward.facts.values import Call, Value
from autofix_backward.interpreter import access, calls, definitions
from autofix_backward.interpreter.expressions import EVALUATORS
from autofix_backward.interpreter.machine import Jump, Machine, OutOfBudget
from autofix_backward.interpreter.statements import EXECUTORS


class Evaluator(Machine):
    def evaluate(self, expression: ast.expr) -> Value:
        return EVALUATORS[type(expression)](self, expression)

    def run(self, body: Sequence[ast.stmt]) -> Jump | None:
        trace = self.trace
        parent, frame, executions, tick = self.execution, self.frame, trace.executions, self.tick
        if len(executions) + trace.skipped - trace.repeated > self.budget:  # Its cost.
            raise OutOfBudget
        for statement in body:
            execution = self.execution = Execution(statement, frame, parent, tick())
            executions.append(execution)
            try:
                jump = EXECUTORS[type(statement)](self, statement)
            finally:
                execution.end = tick()
                self.execution = parent
            if jump is not None:
                return jump
        return None

    def call(self, callee: Value, call: Call) -> Value:
        return calls.call_value(self, callee, call)

    def call_at(self, site: ast.Call, target: Value, call: Call) -> Value:
        """The target is the receiver, if the site calls a method."""
        if type(site.func) is ast.Attribute:
            return calls.call_method(self, target, site.func.attr, call)
        return calls.call_value(self, target, call)

    def call_method(self, receiver: Value, name: str, call: Call) -> Value:
        return calls.call_method(self, receiver, name, call)

    def attribute(self, owner: Value, name: str, site: ast.expr) -> Value:
        return access.attribute(self, owner, name, site)

    def complete(self, cls: Class) -> None:
        definitions.complete(self, cls)

    def decorated(self, function: Function) -> Value:
        return definitions.decorated(self, function)
