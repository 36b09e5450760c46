"""Tensors that are meant to be weights, but are computed from the leaf."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from autofix_backward.facts.events import ParameterGroup, Store
from autofix_backward.facts.graph import Node, Tensor, ancestors
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.libraries.torch.module_tree import is_module
from autofix_backward.queries.places import Location, is_same, is_true, locate
from autofix_backward.queries.premises import assume
from autofix_backward.queries.run import Run
from autofix_backward.queries.untrained.strays import Strays
from autofix_backward.syntax.calls import arguments, callee, keyword_value, last_name
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.nesting import nesting_of

_CONVERSIONS = frozenset("to cuda cpu float double half bfloat16 type".split())
_FLOATING = frozenset("randn rand zeros ones empty eye linspace".split())
_KEEPING = frozenset("Parameter Variable requires_grad_ tensor from_numpy".split())
_DTYPES = {
    "double": "double",
    "float64": "double",
    "DoubleTensor": "double",
    "half": "half",
    "float16": "half",
    "bfloat16": "bfloat16",
    "float": "float",
    "float32": "float",
    "FloatTensor": "float",
}


class NonLeaf(NamedTuple):
    tensor: Tensor
    node: Node | None  # None for a conversion, which the run takes for the tensor itself.
    value: Location  # The expression that gives it.
    group: ParameterGroup
    is_given: bool  # The optimizer gets it, and raises. Otherwise its module leaves it out.
    basis: Basis = KNOWN


def given(run: Run) -> Iterator[NonLeaf]:
    """An optimizer also takes a tensor that retains its gradient."""
    for group in run.trace.parameter_groups:
        for tensor, node in group.tensors:
            if (
                node
                and node in run.lifetimes.real
                and node.reaches_weights
                and not _retains(run, tensor)
            ):
                nodes = ancestors([node])
                if not any(each.callee and not each.callee.is_model for each in nodes):
                    basis = KNOWN.union(*(each.basis for each in nodes))
                    yield NonLeaf(tensor, node, _value(run, tensor, node), group, True, basis)


def _retains(run: Run, tensor: Tensor) -> bool:
    return any(x is tensor and callee(call) == "retain_grad" for _, call, x in run.trace.calls)


def _value(run: Run, tensor: Tensor, node: Node) -> Location:
    """Where it is computed; or, if a model does that, where it gets its name."""
    store = next((x for x in run.trace.stores if x.value is tensor), None)
    is_own = any(leaf.made_in is node.execution for x in ancestors([node]) for leaf in x.leaves)
    if store and not is_own and store.execution is not node.execution:
        statement = store.execution.syntax
        if isinstance(statement, ast.Assign) and store.target is statement.targets[0]:
            return locate(store.execution, statement.value)
    site, parents = node.site, nesting_of(node.execution.source.tree).parents
    while last_name(parents.get(site)) in _CONVERSIONS and isinstance(
        outer := parents[parents[site]], ast.Call
    ):
        site = outer
    return locate(node.execution, site)


def left_out(strays: Strays) -> Iterator[NonLeaf]:
    """`self.w = nn.Parameter(...).t()`"""
    run = strays.run
    for store in run.trace.stores if run.trace.parameter_groups else ():
        if (
            (node := store.node)
            and (value := store.execution.expression)
            and isinstance(store.value, Tensor)
            and _sets_up_a_module(store)
        ):
            leaves = {leaf for each in ancestors([node]) for leaf in each.leaves}
            if all(
                x.made_in is store.execution and x.is_parameter and x in strays.leaves
                for x in leaves
            ):
                yield NonLeaf(
                    store.value,
                    node,
                    locate(store.execution, value),
                    run.trace.parameter_groups[0],
                    False,
                )


def _sets_up_a_module(store: Store) -> bool:
    return is_module(store.holder) and store.execution.frame.is_constructor


def converted(run: Run) -> Iterator[NonLeaf]:
    """`torch.randn(3, requires_grad=True).double()`, or `w = w.to(device)` for a leaf."""
    groups = {x: group for group in reversed(run.trace.parameter_groups) for x, _ in group.tensors}
    for execution, call, tensor in run.trace.calls:
        if type(tensor) is not Tensor or not tensor.leaf or callee(call) not in _CONVERSIONS:
            continue
        group, made = groups.get(tensor), tensor.leaf.made_in
        receiver = getattr(call.func, "value", call)
        if (
            group is None
            or group.time < execution.start
            or not tensor.leaf.requires_grad
            or tensor.leaf.layer
        ):
            continue
        is_rebound = (
            isinstance(execution.syntax, ast.Assign)
            and execution.syntax.value is call
            and is_same(execution.syntax.targets[0], receiver)
        )
        is_new = made is execution and any(map(makes_a_leaf, ast.walk(receiver)))
        if not (is_new or (is_rebound and made.start < execution.start)):
            continue
        value = locate(execution, call)
        basis = _changes(
            value,
            call,
            list(ast.walk(receiver)) if is_new else list(header(made.syntax)),
            made.source.text,
        )
        around = nesting_of(execution.source.tree).parents[call]
        if (
            basis is None
            or isinstance(around, ast.Attribute)
            or callee(around) in ("Parameter", "Variable")
        ):
            continue
        stores = [x for x in run.trace.stores if x.value is tensor and x.execution is execution]
        is_attribute = bool(stores) and is_module(stores[0].holder) and tensor.leaf.is_parameter
        is_named = (
            any(last_name(x) == stores[0].key for x in ast.walk(group.site)) if stores else False
        )
        if is_new or not is_attribute:
            yield NonLeaf(tensor, None, value, group, is_named or not is_attribute, basis)


def _changes(value: Location, call: ast.Call, making: list[ast.AST], text: str) -> Basis | None:
    """What it takes for the conversion to make a new tensor. None if it may well not."""
    words = [callee(call), *(last_name(x) or str(getattr(x, "value", "")) for x in arguments(call))]
    calls = [each for each in making if isinstance(each, ast.Call)]
    had = _dtype(calls)
    if "set_default" in text or had is None:
        return None
    if any(_DTYPES.get(each, had) != had for each in words):
        return KNOWN
    is_placed = any(
        keyword_value(x, "device") or callee(x) in ("to", "cuda") or "cuda" in ast.unparse(x.func)
        for x in calls
    )
    if (
        is_placed
        or callee(call) not in ("to", "cuda")
        or "cpu" in words
        or not _DTYPES.keys().isdisjoint(words)
    ):
        return None
    if any(each.startswith("cuda") for each in words):
        return KNOWN
    if not call.args or "cuda" not in text:
        return None
    device = Location(value.source, call.args[0]).quoted
    return assume(Kind.TYPE, value, f"{device} is not the CPU")


def _dtype(calls: list[ast.Call]) -> str | None:
    """By the outermost of the calls that make the tensor, as far as they say."""
    for call in calls:
        name, package = callee(call), ast.unparse(call.func).partition(".")[0]
        if stated := keyword_value(call, "dtype"):
            return _DTYPES.get(last_name(stated))
        if name in _DTYPES:
            return _DTYPES[name]
        if name in _FLOATING and package in ("torch", "np", "numpy"):
            return "float" if package == "torch" else "double"
        if name == "Tensor" or _is_literal(call):
            return "float"
        if name not in _KEEPING or (
            len(calls) > 2 and call.args and isinstance(call.args[0], ast.BinOp)
        ):
            return None
    return None


def _is_literal(call: ast.Call) -> bool:
    """`torch.tensor([0.5, 1.0])`"""
    numbers = ast.Constant | ast.List | ast.UnaryOp | ast.unaryop | ast.expr_context
    return (
        callee(call) == "tensor"
        and bool(call.args)
        and all(isinstance(x, numbers) for x in ast.walk(call.args[0]))
    )


def makes_a_leaf(node: ast.AST | None) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if flag := keyword_value(node, "requires_grad"):
        return is_true(flag)
    return callee(node) == "Parameter" or (
        callee(node) == "requires_grad_" and (not node.args or is_true(node.args[0]))
    )
