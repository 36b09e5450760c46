"""Finds the names by which the user's code holds a graph."""

from __future__ import annotations

import sys
from itertools import islice

from .files import attributes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from types import FrameType
    from typing import Any

    from .files import UserFiles
    from .tracing import LocalsReader


_SCANNED_OBJECTS, _SCANNED_ENDS = 20_000, 16


class NameFinder:
    """Finds the tensors with a graph that the user's variables lead to, running none of its code.

    A name is the variable's frame (by depth), the attributes and `(key,)` items on the way, the
    length of the plain tuple of tensors that holds it if one does, and whether it is of a view.
    """

    def __init__(self, torch: Any, files: UserFiles, variables: LocalsReader) -> None:
        from collections import deque

        self._locals = variables
        self._sequences = (list, tuple, deque)
        self._torch = torch
        self._files = files
        self._module_internals = frozenset(vars(torch.nn.Module()))
        self._kinds: dict[type, str] = {}

    def find(self, frames: Sequence[FrameType]) -> Iterator[tuple[Any, int, Any]]:
        """Each graph node, which of its outputs is named, and the name."""
        pending: list[tuple[Any, int, tuple[Any, ...], int | None, int]] = []
        seen: set[int] = set()
        kinds = self._kinds
        for depth in reversed(range(len(frames))):
            for name, value in self._variables(frames[depth], seen):
                if kinds.get(type(value)) != "":
                    pending.append((value, depth, (name,), None, 0))
        # Breadth first, so that an object goes by its shortest name.
        for value, depth, parts, width, foreign in islice(pending, _SCANNED_OBJECTS):
            kind = kinds.get(type(value)) or self._classify(type(value))
            if kind == "tensor":
                if value.requires_grad:
                    yield from self._named(value, (depth, parts, width))
            elif kind and id(value) not in seen:
                # Two steps into a library's objects find a model, and not all of its plumbing.
                foreign = {"foreign": foreign + 1, "module": 0, "object": 0}.get(kind, foreign)
                if foreign > 2:
                    continue
                seen.add(id(value))
                width = self._width(value) if type(value) is tuple else None
                for part, member in self._members(value, kind):
                    if kinds.get(type(member)) != "":
                        pending.append((member, depth, (*parts, part), width, foreign))

    def _variables(self, frame: FrameType, seen: set[int]) -> list[tuple[str, Any]]:
        variables = {} if id(frame.f_globals) in seen else dict(frame.f_globals)
        seen.add(id(frame.f_globals))
        variables.update(self._locals.read(frame))
        return [item for item in variables.items() if item[0][:2] != "__"]

    @staticmethod
    def _named(tensor: Any, name: Any) -> Iterator[tuple[Any, int, Any]]:
        # Asking a changed view for its node could make a new one, so its base stands in for it.
        is_view = tensor._base is not None and tensor._version
        tensor = tensor._base if is_view else tensor
        if tensor.grad_fn is not None:
            yield tensor.grad_fn, tensor.output_nr, (*name, bool(is_view))

    def _width(self, value: tuple[Any, ...]) -> int | None:
        short = len(value) <= _SCANNED_ENDS
        tensors = short and all(issubclass(type(item), self._torch.Tensor) for item in value)
        return len(value) if tensors else None

    def _classify(self, cls: type) -> str:
        torch = self._torch
        bases = (
            (torch.Tensor, "tensor"),
            (torch.nn.Module, "module"),
            (dict, "dict"),
            (self._sequences, "sequence"),
            (type(sys), "import"),
            ((type, type(attributes_of), torch.optim.Optimizer, torch.utils.data.DataLoader), ""),
        )
        kind = next((kind for base, kind in bases if issubclass(cls, base)), None)
        if cls is torch.nn.Parameter or (kind is None and not cls.__dictoffset__):
            kind = ""
        elif kind is None:
            kind = "object" if self._files.of_module(sys.modules.get(cls.__module__)) else "foreign"
        if len(self._kinds) > 2_000:  # Some programs make a class in every step.
            self._kinds.clear()
        self._kinds[cls] = kind
        return kind

    def _members(self, value: Any, kind: str) -> Iterable[tuple[Any, Any]]:
        if kind == "module":
            return self._module_members(value)
        if kind == "dict":
            items = _ends(dict.items(value), dict.__len__(value))
            return [((key if type(key) in (str, int) else ...,), item) for key, item in items]
        if kind == "sequence":
            # Not through a subclass's own `__getitem__`.
            base: Any = next(cls for cls in self._sequences if isinstance(value, cls))
            length = base.__len__(value)
            return [((i,), base.__getitem__(value, i)) for i in _ends(range(length), length)]
        if kind == "import" and not self._files.of_module(value):
            return ()
        return [item for item in attributes_of(value).items() if str(item[0])[:2] != "__"]

    def _module_members(self, module: Any) -> Iterator[tuple[Any, Any]]:
        attributes = attributes_of(module)
        if isinstance(attributes.get("_c"), self._torch._C.ScriptModule):
            yield from self._torch._C._jit_debug_module_iterators(module._c)["named_attributes"]
        else:
            yield from (i for i in attributes.items() if i[0] not in self._module_internals)
            yield from attributes.get("_buffers", {}).items()
        for name, child in attributes.get("_modules", {}).items():
            yield name if name.isidentifier() else (int(name) if name.isdigit() else name,), child


def _ends(items: Any, length: int) -> Iterable[Any]:
    """A replay buffer's first and last entries stand for all of them."""
    if length <= 2 * _SCANNED_ENDS:
        return list(items)
    return [*islice(items, _SCANNED_ENDS), *islice(reversed(items), _SCANNED_ENDS)]
