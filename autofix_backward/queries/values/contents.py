"""Every value that an expression may have: on each path, and by way of code that no path ran."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Object, Seq
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution, Frame
from autofix_backward.facts.graph import LAYER, Node, Tensor, Unknown
from autofix_backward.facts.scopes import Scope
from autofix_backward.facts.values import Const, Value, integer_of, is_none
from autofix_backward.libraries.torch.operations import OPERATIONS, Effect
from autofix_backward.queries.history import Slot
from autofix_backward.queries.places import flow_in, is_same, is_variable
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.expressions import constants_of, stored_expression, written
from autofix_backward.syntax.flow import ENTRY, EXIT, comprehension_variables, header
from autofix_backward.syntax.names import is_target, names_in


class Content(NamedTuple):
    value: Value
    time: int  # At which a container's entries count.


class Contents:
    """Of one run. `ran` holds the statements that any path of its program ran."""

    def __init__(self, run: Run, ran: set[ast.AST]) -> None:
        self._run = run
        self._ran = ran
        self._executions: dict[ast.AST, list[Execution]] = defaultdict(list)
        for execution in run.trace.executions:
            if not execution.is_pass:
                self._executions[execution.syntax].append(execution)

    def of_variable(
        self, statement: ast.stmt, is_after: bool, variable: ast.expr, each: tuple[str, str] | None
    ) -> Iterator[Content]:
        """Just before or after the statement. `each` is a loop that the variable stands in."""
        if isinstance(variable, ast.Tuple):
            parts = [list(self.of_variable(statement, is_after, x, each)) for x in variable.elts]
            for row in zip_longest(*parts, fillvalue=Content(Unknown(), 0)):
                yield Content(Seq("tuple", [part.value for part in row]), row[0].time)
            return
        asked: set[Hashable] = set()
        for execution in self._executions.get(statement, ()):
            time = execution.end if is_after else execution.start
            for slot in self._slots(execution.frame, variable, time, each):
                if (value := self._held(slot, time)) is not None:
                    yield Content(value, time)
                if (execution.frame, slot) not in asked:
                    asked.add((execution.frame, slot))
                    yield from self._arriving(execution.frame, statement, is_after, slot, variable)

    def of_expression(self, statement: ast.stmt, expression: ast.expr) -> Iterator[Content]:
        match expression:
            case ast.Call(ast.Attribute(inner, name)) if OPERATIONS.get(name) is Effect.SAME:
                yield from self.of_expression(statement, inner)  # `loss.cpu()` is of its kind.
        trace = self._run.trace
        loads = [load for load in trace.loads if load.expression is expression]
        yield from (Content(load.value, load.time) for load in loads)
        if is_variable(expression) and not _is_bound_within(statement, expression):
            # Where None would fail with or without a cut, the author has ruled it out.
            read = {(load.execution, load.value) for load in loads}
            needs_one = any(
                (each, operand) in read
                for node in trace.nodes
                for operand in (node.operands[:1] if node.operation == LAYER else node.operands)
                for each in node.execution.outwards()
            )
            is_tested = _tests(statement, expression)
            for content in self.of_variable(statement, False, expression, None):
                if not is_tested and not (needs_one and is_none(content.value)):
                    yield content
        elif not loads and statement in self._executions:
            yield from self._results(statement, expression)
            yield from (Content(each, 0) for each in constants_of(expression))

    def _results(self, statement: ast.stmt, expression: ast.expr) -> list[Content]:
        trace = self._run.trace
        found = [
            Content(store.value, store.time)
            for store in trace.stores
            if store.execution.syntax is statement and stored_expression(store) is expression
        ]
        frames = (each for each in self._run.history.frames if each.call is expression)
        found += (Content(x.result, x.start) for x in frames if x.result)
        operands = (pair for node in trace.nodes for pair in node.parents)
        made = [Content(tensor, node.time) for tensor, node in operands if node.site is expression]
        known = [Content(Tensor(x), x.time) for x in trace.nodes if _is_known(x, expression)]
        return found or made or known

    def _held(self, slot: Slot, time: int) -> Value | None:
        holder, key = slot
        value = self._run.history.held(holder, time).get(key)
        if value is None and isinstance(holder, Object) and holder.cls:
            return holder.cls.find(str(key))
        return value

    def _slots(
        self, frame: Frame, variable: ast.expr, time: int, each: tuple[str, str] | None
    ) -> list[Slot]:
        def values(part: ast.expr) -> list[Value]:
            found = (self._held(slot, time) for slot in self._slots(frame, part, time, each))
            return [getattr(value, "read", None) or value for value in found if value]

        def entries(holder: Value) -> list[Slot]:
            content = holder.content if isinstance(holder, Object) else holder
            keys = content.entries_at(time) if isinstance(content, Container) else ()
            return [Slot(content, key) for key in keys if content]

        match variable:
            case ast.Name(name) if each and name == each[0]:
                source = ast.parse(each[1].removesuffix(".values()"), mode="eval").body
                return [slot for holder in values(source) for slot in entries(holder)]
            case ast.Name(name):
                found = self._run.history.variable(frame, name, time)
                return [Slot(found[0] if found else frame.scope, name)]
            case ast.Attribute(owner, name):
                return [Slot(holder, _field(holder, name)) for holder in values(owner)]
            case ast.Subscript(owner, ast.Slice()):
                return self._slots(frame, owner, time, each)
            case ast.Subscript(owner, ast.Constant(key)):
                return [Slot(getattr(x, "content", None) or x, key) for x in values(owner)]
        return []

    def _arriving(
        self, frame: Frame, goal: ast.stmt, is_after: bool, slot: Slot, variable: ast.expr
    ) -> list[Content]:
        found, is_from_entry = self._since_entry(frame, goal, is_after, slot, variable)
        first = self._held(slot, frame.start + 1) if is_from_entry and frame.function else None
        return [*found, Content(first, frame.start)] if first else found

    def _since_entry(
        self, frame: Frame, goal: ast.stmt, is_after: bool, slot: Slot, variable: ast.expr
    ) -> tuple[list[Content], bool]:
        """What the definitions give that reach the goal, and whether a way has none of them."""
        flow = flow_in(frame)
        if goal not in flow.successors:
            return [], False
        before, stores = flow.predecessors, self._run.history.stores(*slot)
        found: list[Content] = []
        # Each is a statement, with the one that runs next.
        pending = [(goal, EXIT)] if is_after else [(each, goal) for each in before[goal]]
        seen = set(pending)
        for statement, following in pending:
            given, passes = self._effect(frame, statement, stores, slot, variable)
            found += given
            earlier = before[statement] if passes else []
            is_left = isinstance(statement, ast.For) and following is not statement.body[0]
            if is_left and self._never_skips(statement):
                inside = set(ast.walk(statement))
                earlier = [each for each in earlier if each in inside]
            new = [pair for each in earlier if (pair := (each, statement)) not in seen]
            seen.update(new)
            pending += new
        return found, any(statement is ENTRY for statement, _ in pending)

    def _never_skips(self, statement: ast.stmt) -> bool:
        """`for _ in range(3)`"""
        match statement:
            case ast.For(iter=ast.Call(ast.Name("range"), [ast.Constant(int(count))])):
                return count > 0
            case ast.For(iter=ast.Call(ast.Name("range"), [stop])) if statement in self._executions:
                execution = self._executions[statement][0]
                slots = self._slots(execution.frame, stop, execution.start, None)
                counts = [self._held(slot, execution.start) for slot in slots]
                return any(isinstance(x, Const) and (integer_of(x) or 0) > 0 for x in counts)
        return False

    def _effect(
        self,
        frame: Frame,
        statement: ast.stmt,
        stores: Sequence[Store],
        slot: Slot,
        variable: ast.expr,
    ) -> tuple[list[Content], bool]:
        """What the statement may leave in the slot, and whether it may leave it alone."""
        if isinstance(statement, ast.If) and _tests(statement, variable):
            return [], False  # The paths follow a test on the value itself exactly.
        if statement not in self._ran:
            targets = [x for x in header(statement) if _assigns(x, frame, slot, variable)]
            values = (x for target in targets for x in written(statement, target))
            return [Content(each, 0) for each in values], not targets
        own = [s for s in stores if s.execution.syntax is statement and s.execution.frame is frame]
        if own:
            given = stored_expression(own[0])
            others = [Content(each, 0) for each in (constants_of(given) if given else ())]
            return [Content(s.value, s.time) for s in own] + others, False
        found: list[Content] = []
        passes = []
        for callee in _callees(frame, statement, stores):
            left, is_from_entry = self._since_entry(callee, EXIT, False, slot, variable)
            found += left
            passes.append(is_from_entry)
        return found, any(passes) or not passes


def _callees(frame: Frame, statement: ast.stmt, stores: Sequence[Store]) -> list[Frame]:
    """The calls that the statement makes, and that lead to one of the stores."""
    found: dict[Hashable, Frame] = {}
    for store in stores:
        inner = store.execution
        for execution in store.execution.outwards():
            if execution.frame is frame:
                function = inner.frame.function
                if execution.syntax is statement and inner.frame is not frame and function:
                    found[function.syntax] = inner.frame
                break
            inner = execution
    return list(found.values())


def _is_known(node: Node, expression: ast.expr) -> bool:
    return node.site is expression and node.operation != LAYER and node.callee is None


def _field(holder: Value, name: str) -> Hashable:
    fields = holder.cls.fields if isinstance(holder, Seq) and holder.cls else []
    return fields.index(name) if name in fields else name


def _assigns(node: ast.AST, frame: Frame, slot: Slot, variable: ast.expr) -> bool:
    holder, key = slot
    if not is_target(node):
        return False
    if isinstance(node, ast.Name):
        home = frame.scope.home_of(node.id)
        return node.id == key and holder is home
    if isinstance(node, ast.Attribute):
        return node.attr == key and not isinstance(holder, Scope)
    return is_same(node, variable)


def _tests(statement: ast.stmt, variable: ast.expr) -> bool:
    """Whether it asks what the variable is: `h is None`, `isinstance(h, tuple)`."""
    name = ast.unparse(variable).rpartition(".")[2]
    for node in header(statement):
        match node:
            case ast.Compare(subject, [ast.Is() | ast.IsNot()]) | ast.Call(
                ast.Name("isinstance" | "type") | ast.Attribute(attr="is_tensor"), [subject, *_]
            ) if ast.unparse(subject).rpartition(".")[2] == name:
                return True
    return False


def _is_bound_within(statement: ast.stmt, variable: ast.expr) -> bool:
    bound = {getattr(each, "id", "") for each in comprehension_variables(header(statement))}
    bound |= {each.arg for each in header(statement) if isinstance(each, ast.arg)}
    return not bound.isdisjoint(names_in(variable))
