"""What a call is given, apart from which very tensors those are."""

from __future__ import annotations

from collections.abc import Hashable

from autofix_backward.facts.containers import Container, Dict, Seq, identity, matters
from autofix_backward.facts.graph import Node, Tensor, Unknown
from autofix_backward.facts.values import Call, Const, Value

_MOST_NESTED = 3


class Arguments:
    """Two calls with an equal `shape` differ only in `tensors`, position by position."""

    def __init__(self, target: Value, call: Call) -> None:
        self.tensors: list[Tensor] = []
        self.containers: list[Container] = []
        self.fixed = [target]  # What must be the very same value.
        self._numbers: dict[Node | Tensor, int] = {}
        shapes = [self._shape(each, _MOST_NESTED) for each in call.values]
        self.shape: Hashable = (target, call.spread, *call.keywords, *shapes)
        self.nodes = [each.node for each in self.tensors]

    def _shape(self, value: Value, depth: int) -> object:
        if type(value) is Const:
            return identity(value)
        if isinstance(value, Tensor) and not _is_fixed(value):
            return self._of_tensor(value, depth)
        if isinstance(value, (Seq, Dict)) and depth:
            self.containers.append(value)
            entries = [(key, self._shape(x, depth - 1)) for key, x in value.entries().items()]
            return getattr(value, "kind", ""), getattr(value, "cls", None), value.open, *entries
        self.fixed.append(value)
        return type(value), identity(value)

    def _of_tensor(self, tensor: Tensor, depth: int) -> object:
        number = self._numbers.setdefault(tensor.node or tensor, len(self.tensors))
        self.tensors.append(tensor)
        graph = tensor.node and tensor.node.reaches_weights
        shape = type(tensor), number, graph, tensor.scalar, bool(tensor.cuts), tensor.parameter
        if not isinstance(tensor, Unknown):
            return shape
        given = assigned_parts(tensor) if depth and tensor.parts else ()
        return shape, tensor.origin, *((key, self._shape(x, depth - 1)) for key, x in given)


def _is_fixed(tensor: Tensor) -> bool:
    """A parameter, an option or a model that cannot be read is no data of this step."""
    if not isinstance(tensor, Unknown):
        return tensor.leaf is not None
    return bool(tensor.leaf or tensor.is_model) or not (tensor.node or tensor.varies)


def assigned_parts(whole: Unknown) -> list[tuple[Hashable, Value]]:
    """`batch["state"] = h`"""
    parts = whole.parts.items()
    return [(key, x) for key, x in parts if getattr(x, "owner", None) is not whole and matters(x)]
