"""Reads a real autograd graph, and the tensors and arguments that lead to one."""

from __future__ import annotations

from .errors import error_kind, is_from_a_signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable
    from typing import Any


def walk_graph(roots: Iterable[Any]) -> tuple[dict[Any, Any], list[Any]]:
    """The edges of each node behind these, and the leaves."""
    edges: dict[Any, Any] = {}
    leaves = []
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node is not None and node not in edges:
            edges[node] = inputs = node.next_functions
            for child, _ in inputs:
                pending.append(child)
            if not inputs and type(node).__name__ == "AccumulateGrad":
                leaves.append(node)
    return edges, leaves


def leading_to(targets: Iterable[Any], edges: dict[Any, Any]) -> set[Any]:
    consumers: dict[Any, list[Any]] = {}
    for node, inputs in edges.items():
        for child, _ in inputs:
            consumers.setdefault(child, []).append(node)
    found, pending = set(), list(targets)
    while pending:
        for node in consumers.pop(pending.pop(), ()):
            found.add(node)
            pending.append(node)
    return found


def tensors_in(given: Any) -> list[Any]:
    given = given.values() if isinstance(given, dict) else given
    return [given] if hasattr(given, "grad_fn") else [t for t in given if hasattr(t, "grad_fn")]


def outputs_of(given: dict[str, Any]) -> list[Any]:
    """What a backward with these arguments differentiates."""
    return tensors_in(given.get("tensors", given.get("outputs", ())))


def roots_of(given: dict[str, Any]) -> list[Any]:
    return [tensor.grad_fn for tensor in outputs_of(given) if tensor.grad_fn]


def nodes_run(given: dict[str, Any], edges: dict[Any, Any], leaves: list[Any]) -> Collection[Any]:
    """With `inputs`, a backward runs only what leads to them."""
    if given.get("inputs") is None:
        return edges
    inputs = tensors_in(given["inputs"])
    wanted = set(map(id, inputs))
    targets = [leaf for leaf in leaves if id(leaf.variable) in wanted]
    return leading_to([*targets, *(each.grad_fn for each in inputs if each.grad_fn)], edges)


def weights_of(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def retains(given: dict[str, Any]) -> bool:
    """Whether a backward with these arguments keeps its graph."""
    retain = given.get("retain_graph")
    return bool(given.get("create_graph") if retain is None else retain)


def damage(node: Any) -> str | None:
    """The error that this node's saved tensors give now, or "unknown" if it does not show them."""
    names = [name for name in dir(type(node)) if name.startswith(("_saved_", "saved_tensors"))]
    for name in names:
        try:
            getattr(node, name)
        except Exception as error:
            if is_from_a_signal(error):
                raise
            if error_kind(error):
                return str(error)
    return None if names or not type(node).__name__.startswith("CppFunction") else "unknown"
