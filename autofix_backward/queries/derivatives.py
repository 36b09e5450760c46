"""What a program does with a result of `autograd.grad` that has no graph."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from autofix_backward.facts.containers import Container, Object, tensors_in
from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.graph import LAYER, LOSS, Backward, Node, Tensor, ancestors
from autofix_backward.facts.values import External, Value
from autofix_backward.libraries.torch import module_tree
from autofix_backward.libraries.torch.operations import OPERATIONS
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.queries.effects.gradients import value_of
from autofix_backward.queries.gaps import within_reach
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.reuse import above
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.running import LINEAR
from autofix_backward.syntax.calls import arguments, callee
from autofix_backward.syntax.flow import header

_SCALING = frozenset(("mul", "div", "dot"))
_LINEAR = LINEAR | {"dot", "stack"}
_CUTTING = ("detach", "item", "tolist")
_ACCEPTING = frozenset(("item", "detach", "tolist", "float", "len", "zip", "sum", "append"))


class Purpose(Enum):
    TERM = auto()  # A force, a residual or a penalty.
    WEIGHT = auto()
    PERTURBATION = auto()


class DerivativeUse(NamedTuple):
    """The node by which a derivative enters the graph of a later backward."""

    node: Node
    source: Backward
    backward: Backward


def uses_in_losses(run: Run, site: Syntax) -> list[DerivativeUse]:
    return [
        DerivativeUse(node, node.derivative_of, backward)
        for backward, graph in run.lifetimes.executed.items()
        for node in graph
        if node.derivative_of and node.derivative_of.site is site
    ]


def purposes(run: Run, site: Syntax) -> list[tuple[Purpose, bool]]:
    """For each use in a loss, the likeliest purpose, and whether the code leaves no other."""
    return [_purpose(run, each) for each in uses_in_losses(run, site)]


def _purpose(run: Run, use: DerivativeUse) -> tuple[Purpose, bool]:
    node, source, lifetimes = use.node, use.source, run.lifetimes
    later = above({node}, lifetimes.executed[use.backward])
    inputs = [tensor for tensor, _ in source.inputs or ()]
    is_for_weights = any(each.leaf in lifetimes.ownership.updates for each in inputs)
    is_for_inputs = not is_for_weights and not any(made for _, made in source.inputs or ())
    if any(is_model(run, each) for each in later):
        # An attack climbs a loss. A simulator's force, or an inner step, may need its graph.
        climbs = all(_is_loss(run, root, use.backward) for _, root in source.roots)
        return Purpose.PERTURBATION, climbs and not is_for_weights
    if node.operation == LOSS and not any(_comes_from(x, source.site) for x in node.operands[:2]):
        return Purpose.WEIGHT, False  # Neither the prediction nor the target.
    if node.operation in _SCALING:
        measured = {root for each in lifetimes.backwards if each.returns for _, root in each.roots}
        scales_a_loss = all(tensor.scalar or made in measured for tensor, made in node.parents)
        if scales_a_loss and is_for_weights and node.parents:
            return Purpose.WEIGHT, True
        if any(each.operation not in _LINEAR for each in later):
            return Purpose.TERM, is_for_inputs  # A factor within a residual.
        return Purpose.WEIGHT, False
    # What is compared with the gradient of a hidden layer or of weights may take it as its target.
    is_added = all(each.operation in _LINEAR for each in later)
    return Purpose.TERM, is_added or (is_for_inputs and not _meets_another_model(run, use))


def _meets_another_model(run: Run, use: DerivativeUse) -> bool:
    """That one may be learning to predict the derivative."""
    lifetimes, behind = run.lifetimes, ancestors([use.node])
    own = lifetimes.leaves(lifetimes.graph_of(use.source))
    own &= lifetimes.ownership.updates.keys()
    return any(is_model(run, x) for x in behind) and own.isdisjoint(lifetimes.leaves(behind))


def is_model(run: Run, node: Node) -> bool:
    return node.operation == LAYER and (node.callee is None or bool(run.lifetimes.leaves([node])))


def is_criterion(root: Node) -> bool:
    """A criterion's result or a squared error, or a sum of such and other terms."""
    if root.operation in _LINEAR:
        return any(is_criterion(parent) for _, parent in root.parents)
    is_error = any(parent.operation == "sub" for _, parent in root.parents)
    is_squared = root.operation in ("pow", "square", "abs") and is_error
    return root.operation == LOSS or root.may_be_loss or is_squared


def _is_loss(run: Run, root: Node, backward: Backward) -> bool:
    """A criterion's result, or a term of the later objective that is no model's own output."""
    graph, source = run.lifetimes.executed[backward], root
    while source.operation in _LINEAR and len(source.parents) == 1:
        source = source.parents[0][1]
    if source.operation in (LOSS, LAYER):
        return not is_model(run, source)
    later = above({root}, graph) - {root}
    return root in graph and all(each.operation in _LINEAR for each in later)


def other_uses(run: Run, site: Syntax) -> Iterator[Location]:
    """The code that gets the derivative, and is not known to take a tensor that requires grad."""
    executions, targets = run.trace.executions, run.history.callees
    computing = {node.site for node in run.trace.nodes}
    computing |= {each.site for each in run.lifetimes.backwards}
    computing |= {frame.call for frame in run.history.frames if frame.call}
    returning = {
        each.frame.call
        for each in executions
        if each is each.frame.returned_at and each.frame.result
        if any(_comes_from(x, site) for x in tensors_in(each.frame.result, each.end))
    }
    made = {call for call, target in targets.items() if _package(target) == "numpy"}
    arrays = {x.value for x in run.trace.stores if x.execution.expression in made}
    for execution in {v.syntax: v for v in executions if not v.is_pass}.values():
        statement, uses = execution.syntax, _Statement(run, execution, site, returning)
        nodes = ast.walk(statement)
        if isinstance(statement, ast.For | ast.While | ast.FunctionDef | ast.ClassDef):
            nodes = iter(header(statement))
        for node in nodes:
            if isinstance(node, ast.Call) and node not in computing:
                if not _accepts(node, targets.get(node)) and uses.is_given(node):
                    yield locate(execution, node)
            elif (isinstance(node, ast.Assign | ast.AugAssign) and uses.is_written(node)) or (
                isinstance(node, ast.BinOp) and uses.meets_an_array(node, made, arrays)
            ):
                yield locate(execution, node)


def _package(target: Value | None) -> str | None:
    return target.name.partition(".")[0] if isinstance(target, External) else None


class _Statement(NamedTuple):
    """Where one statement has the derivative."""

    run: Run
    execution: Execution
    site: Syntax
    returning: Collection[Syntax | None]  # The calls of functions that return it.

    def is_given(self, call: ast.Call) -> bool:
        """`deepcopy(model)` gets what is stored on the model, too."""
        given = arguments(call)
        objects = [x for each in given for x in self._values(each) if isinstance(x, Object)]
        held = within_reach(self.run, objects, self.execution.start)
        return any(_comes_from(each, self.site) for each in held) or any(
            map(self._is_derivative, [getattr(call.func, "value", call.func), *given])
        )

    def is_written(self, statement: ast.Assign | ast.AugAssign) -> bool:
        """It is changed in place by a value that has saved it, or is copied into an array."""
        if not self._is_derivative(statement.value):
            return False
        if isinstance(statement, ast.AugAssign):
            is_sum = isinstance(statement.op, ast.Add | ast.Sub)
            return not is_sum and self._is_derivative(statement.target)
        holders = [each.value for each in statement.targets if isinstance(each, ast.Subscript)]
        values = (value for each in holders for value in self._values(each))
        return not all(isinstance(each, Container) or type(each) is Tensor for each in values)

    def meets_an_array(
        self, operation: ast.BinOp, made: Collection[ast.expr], arrays: Collection[Value]
    ) -> bool:
        """numpy's operators convert the tensor."""
        sides = operation.left, operation.right
        return any(map(self._is_derivative, sides)) and any(
            side in made or any(each in arrays for each in self._values(side)) for side in sides
        )

    def _values(self, expression: ast.expr) -> list[Value]:
        """Before the statement and after it, as in `force = force.numpy()`."""
        times = (self.execution.start, self.execution.end)
        return [x for t in times if (x := value_of(self.run, self.execution, expression, t))]

    def _is_derivative(self, expression: ast.AST) -> bool:
        """It, or the result of operations on it that keep a graph."""
        if expression in self.returning:
            return True
        match expression:
            case ast.Call(function, args):
                name, receiver = callee(expression), getattr(function, "value", None)
                is_torchs = receiver is not None and name in OPERATIONS
                parts = filter(None, [receiver, *(args if is_torchs else ())])
                return name not in _CUTTING and any(map(self._is_derivative, parts))
            case ast.Subscript(inner) | ast.UnaryOp(_, inner) | ast.Attribute(inner, "T"):
                return self._is_derivative(inner)
            case ast.BinOp() | ast.List() | ast.Tuple():
                return any(map(self._is_derivative, ast.iter_child_nodes(expression)))
            case ast.Name() | ast.Attribute():
                found = (tensors_in(x, self.execution.end) for x in self._values(expression))
                return any(_comes_from(each, self.site) for tensors in found for each in tensors)
        return False


def _comes_from(value: Value | None, site: Syntax) -> bool:
    source = value.derivative_of if isinstance(value, Tensor) else None
    return source is not None and source.site is site


def _accepts(call: ast.Call, target: Value | None) -> bool:
    name = callee(call)
    if isinstance(target, External) and target.name != name:  # Not a builtin.
        return _package(target) == "torch"
    if target is not None and module_tree.is_module(target):
        return True
    is_logged = name in REPORTING and name not in ("plot", "imshow")
    return name != "numpy" and (is_logged or name in OPERATIONS or name in _ACCEPTING)
