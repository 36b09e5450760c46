"""Describes a value as plain data, running none of its code and keeping no hold on it."""

from __future__ import annotations

import sys
from _weakref import ref
from itertools import count

from .files import attributes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from .files import UserFiles

    Description = dict[str, Any]  # The fields of `facts.observations.Seen`.


_MOST_ENTRIES, _LONGEST_TEXT, _DEEPEST = 100, 200, 8
_MOST_OBJECTS, _PARTS_PER_VALUE, _NODES_SEARCHED = 5_000, 1_000, 200
_FUNCTION, _BUILTIN, _MODULE = type(attributes_of), type(len), type(sys)
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
OTHER: Description = {"kind": "other"}


class Describer:
    """An object has a number for its life, and a tensor with a graph has that of its node."""

    def __init__(self, torch: Any, files: UserFiles) -> None:
        from functools import partial
        from types import MethodType

        self.objects: dict[int, Description] = {}  # Each as it was once built, or first seen.
        self.nodes: set[int] = set()  # Those of the tensors that have been described.
        self._numbers: dict[int, tuple[Any, int]] = {}
        self._unfinished: dict[int, Any] = {}
        self._count = count(1)
        self._torch, self._files = torch, files
        self._partial, self._method = partial, MethodType
        self._module_internals = frozenset(vars(torch.nn.Module())) - {"training"}
        self._parts_left = 0

    def describe(self, value: Any) -> Description:
        self._parts_left = _PARTS_PER_VALUE
        return self._describe(value, _DEEPEST)

    def new(self, instance: Any) -> Description:
        """An object whose constructor is about to run."""
        described = self._object(instance, 0)
        if "number" in described:
            self._unfinished[described["number"]] = ref(instance)
        return described

    def built(self, described: Description) -> None:
        instance = self._unfinished.get(described.get("number", 0), lambda: None)()
        if instance is not None:
            del self.objects[described["number"]]
            self.describe(instance)

    def has_seen(self, value: Any) -> bool:
        known = self._numbers.get(id(value))
        return known is not None and known[0]() is value

    def _describe(self, value: Any, depth: int) -> Description:
        cls: Any = type(value)
        self._parts_left -= 1
        if value is None or cls is bool or cls is int or cls is float or cls is str:
            is_long = len(value) > _LONGEST_TEXT if cls is str else cls is int and value >> 64 > 0
            return OTHER if is_long else {"kind": "constant", "value": value}
        if issubclass(cls, self._torch.Tensor):
            return self._tensor(value)
        if depth <= 0 or self._parts_left < 0:
            return OTHER
        if issubclass(cls, type):
            return self.of_class(value)
        if cls is _FUNCTION or cls is _BUILTIN:
            return self._function(value, depth)
        if cls is _MODULE:
            path = self._files.of_module(value)
            return {"kind": "module" if path else "library", "path": path, "name": value.__name__}
        if cls is self._method:
            parts = {"func": value.__func__, "args": (value.__self__,), "keywords": {}}
        elif cls is self._partial:
            parts = {"func": value.func, "args": value.args, "keywords": value.keywords}
        elif issubclass(cls, (dict, list, tuple)):
            return self._container(value, cls, depth)
        elif self.of_class(cls)["name"] in _NAMESPACES:
            return self._whole("namespace", attributes_of(value).items(), depth)
        else:
            return self._object(value, depth)
        return self._whole("partial", parts.items(), depth)

    def _container(self, value: Any, cls: Any, depth: int) -> Description:
        base: Any = next(each for each in (dict, list, tuple) if issubclass(cls, each))
        if base.__len__(value) > _MOST_ENTRIES or self.of_class(cls)["kind"] == "class":
            return OTHER
        items = dict.items(value) if base is dict else enumerate(base.__iter__(value))
        return self._whole(base.__name__, items, depth)

    def _whole(self, kind: str, items: Any, depth: int) -> Description:
        items = list(items)
        if not all(type(key) is str or type(key) is int for key, _ in items):
            return OTHER
        return {"kind": kind, "parts": [(k, self._describe(v, depth - 1)) for k, v in items]}

    def of_class(self, cls: type) -> Description:
        module = str(cls.__module__)
        methods = (x for x in vars(cls).values() if type(x) is _FUNCTION)
        own = next((x for x in methods if x.__qualname__.startswith(cls.__qualname__)), None)
        file = own.__globals__ if own else attributes_of(sys.modules.get(module))
        path = self._files[file.get("__file__") or (own.__code__.co_filename if own else "")]
        if path:
            return {"kind": "class", "path": path, "name": cls.__name__}
        return {"kind": "library", "name": f"{module}.{cls.__qualname__}"}

    def of_code(self, code: CodeType, variables: dict[str, Any], depth: int = 3) -> Description:
        """A function of the user's, with what it closes over."""
        free = [(name, variables[name]) for name in code.co_freevars if name in variables]
        described = self._whole("function", free, depth)
        path = self._files[code.co_filename]
        return {**described, "path": path, "name": code.co_name, "number": code.co_firstlineno}

    def _function(self, function: Any, depth: int) -> Description:
        if type(function) is _FUNCTION and self._files[function.__code__.co_filename]:
            code = function.__code__
            cells = zip(code.co_freevars, function.__closure__ or ())  # noqa: B905
            free = {name: x.cell_contents for name, x in cells if not repr(x).endswith("empty>")}
            return self.of_code(code, free, min(depth, 3))
        module, name = function.__module__, function.__name__
        is_exported = attributes_of(sys.modules.get(module)).get(name) is function
        if not is_exported or self._files.of_module(sys.modules[module]):
            return OTHER
        return {"kind": "library", "name": f"{module}.{name}".replace("_C._nn.", "nn.functional.")}

    def _tensor(self, tensor: Any) -> Description:
        if not tensor.requires_grad:
            return {"kind": "tensor"}
        # Asking a changed view for its node could make a new one.
        node = (tensor._base if tensor._base is not None and tensor._version else tensor).grad_fn
        if node is None:
            return {"kind": "weight", "number": self._number(tensor)}
        if not hasattr(node, "_sequence_nr"):
            return OTHER
        number = node._sequence_nr()
        behind = None if number in self.nodes else self.nearest([node], _NODES_SEARCHED)
        self.nodes.add(number)
        return {"kind": "graph", "number": number, "value": behind}

    def nearest(self, roots: list[Any], most: int) -> list[int]:
        """The first described nodes on each way back from these."""
        found, pending, seen = [], list(roots), set(roots)
        for node in pending:
            if node._sequence_nr() in self.nodes:
                found.append(node._sequence_nr())
            elif len(pending) < most:
                inputs = [x for x, _ in node.next_functions if x is not None and x not in seen]
                seen.update(inputs)
                pending += inputs
        return found

    def _number(self, value: Any) -> int:
        if not self.has_seen(value):
            self._numbers[id(value)] = ref(value), next(self._count)
        return self._numbers[id(value)][1]

    def _object(self, value: Any, depth: int) -> Description:
        cls = type(value)
        if not cls.__weakrefoffset__:
            return OTHER
        described = self.of_class(cls)
        is_module = issubclass(cls, self._torch.nn.Module)
        is_full = len(self.objects) >= _MOST_OBJECTS and not self.has_seen(value)
        if is_full or described["name"].startswith(("builtins.", "pathlib.")):
            return OTHER
        number = self._number(value)
        if number not in self.objects:
            facts = self.objects[number] = {"kind": "object", "value": is_module}
            parts = [("__class__", described)]
            if depth and (is_module or described["kind"] == "class"):
                parts += self._whole("", self._members(value, is_module), _DEEPEST).get("parts", ())
            facts["parts"] = parts
        return {"kind": "object", "number": number}

    def _members(self, value: Any, is_module: bool) -> list[tuple[str, Any]]:
        attributes = attributes_of(value)
        if not is_module:
            return list(attributes.items())
        members = [item for item in attributes.items() if item[0] not in self._module_internals]
        for table in ("_parameters", "_buffers", "_modules"):
            if isinstance(attributes.get(table), dict):
                members += attributes[table].items()
        hooks = [(name, list(attributes[name].values())) for name in _HOOKS if attributes.get(name)]
        return members + hooks
