"""Looks at the first steps for the faults that raise no error. It changes no tensor."""

from __future__ import annotations

import sys
from _weakref import ref
from itertools import islice, takewhile

from .graphs import walk_graph, weights_of
from .names import NameFinder
from .tracing import LocalsReader
from .training import Listener, has_gradient

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from .files import UserFiles
    from .training import BackwardCall

_MOST_NAMES = 200
_STEP = "autofix step"
FEWEST_GRAPHS = 3  # A loop's variables keep the last step's graph, and may keep one more.


class _Graph:
    """It lives in the nodes that one step has run, and dies with the last of them."""


class _Used:
    """A gradient that a step has applied, and that nothing has cleared."""

    def __init__(self, weight: Any) -> None:
        self.weight, self.gradient = ref(weight), ref(weight.grad)
        self.version: int | None = weight.grad._version  # None once a backward has added to it.

    @property
    def is_there(self) -> bool:
        weight: Any = self.weight()
        gradient: Any = self.gradient()
        if weight is None or weight.grad is not gradient or not has_gradient(weight):
            return False
        return self.version in (None, gradient._version)  # One that is decayed is meant to stay.


class FaultFinder(Listener):
    def __init__(self, torch: Any, files: UserFiles) -> None:
        super().__init__(torch, files)
        self.leaves_out = False  # Some weight gets a gradient and no step, perhaps on purpose.
        self._graphs: dict[int, Any] = {}  # By step.
        self._used: dict[int, _Used] = {}
        self._reached: dict[int, tuple[Any, float]] = {}  # With the value that it had at first.
        self._trained: set[int] = set()
        self._counts: dict[int, int] = {}  # Steps, by optimizer.
        self._backward: Any = None
        self._step: Any = None
        self._faults: dict[str, dict[str, Any]] = {}

    @property
    def rounds(self) -> int:
        """The steps of the busiest optimizer."""
        return max(self._counts.values(), default=0)

    def before_backward(self, call: BackwardCall) -> None:
        self._backward = self.stack()
        graph = self._graphs.get(self.rounds, bool)() or _Graph()
        self._graphs[self.rounds] = ref(graph)
        for node in call.nodes:
            node.metadata.setdefault(_STEP, graph)
        for weight in call.weights if call.accumulates else ():
            if id(weight) not in self._reached and isinstance(weight, self.torch.nn.Parameter):
                self._reached[id(weight)] = ref(weight), size_of(weight)
            used = self._used.get(id(weight))
            if used and used.is_there:
                used.version = None
            elif used:
                del self._used[id(weight)]

    def before_step(self, optimizer: Any) -> None:
        self._step = self.stack()
        used = filter(None, (self._used.get(id(weight)) for weight in weights_of(optimizer)))
        again = [each.weight() for each in used if each.version is None and each.is_there]
        if again and "uncleared" not in self._faults:
            self._note("uncleared", self._step, again)

    def after_step(self, optimizer: Any) -> None:
        self._counts[id(optimizer)] = self._counts.get(id(optimizer), 0) + 1
        for weight in filter(has_gradient, weights_of(optimizer)):
            self._used[id(weight)] = _Used(weight)
            self._trained.add(id(weight))

    def look_at_weights(self) -> None:
        held = {id(weight): weight for each in self.optimizers for weight in weights_of(each)}
        reached = ((weak(), size) for weak, size in self._reached.values())
        idle = {
            id(weight): weight
            for weight, size in reached
            if weight is not None and id(weight) not in held and size_of(weight) == size
        }
        self.leaves_out = any(key not in held for key in self._reached)
        if idle and self._step and (meant := self._meant_to_train(idle, held)):
            self._note("unheld", self._step, meant[1], cause=meant[0])

    def _meant_to_train(self, idle: dict[int, Any], held: dict[int, Any]) -> Any:
        """A backbone or a teacher is left out on purpose, so it takes a sign of a slip."""
        modules = live_modules(self.torch)
        registered = {id(weight) for each in modules for weight in each._parameters.values()}
        children = {id(child) for each in modules for child in each._modules.values()}
        for root in (each for each in modules if id(each) not in children):
            own = {id(weight): weight for weight in root.parameters() if weight.requires_grad}
            if own and own.keys() <= held.keys():
                listed = (weight for _, weight in _listed(self.torch, root))
                if hidden := [weight for weight in listed if id(weight) in idle]:
                    return "unregistered", hidden
        starved = held.keys() - self._trained - self._reached.keys()
        is_replaced = any(
            isinstance(held[each], self.torch.nn.Parameter) and held[each].requires_grad
            for each in starved - registered
        )
        stepped = (each for each in self.optimizers if id(each) in self._counts)
        if any(starved.issuperset(map(id, weights_of(each))) for each in stepped):
            return "other", list(idle.values())
        return ("replaced", list(idle.values())) if is_replaced else None

    def faults(self) -> list[dict[str, Any]]:
        """As the run ends: a window of recent graphs has let the first ones go by then."""
        if self._keeps_every_graph():
            import gc

            gc.collect()
        if self._keeps_every_graph():
            self._note("growth", self._backward, ())
            self._faults["growth"]["names"] = self._keepers()
        return list(self._faults.values())

    def _keeps_every_graph(self) -> bool:
        return len(self._graphs) >= FEWEST_GRAPHS and all(g() for g in self._graphs.values())

    def _keepers(self) -> list[str]:
        """The variables that lead to the first step's graph."""
        first, frames = next(iter(self._graphs.values()))(), self.files.frames(sys._getframe())
        variables = LocalsReader()
        variables.tracer = sys.gettrace()
        found = NameFinder(self.torch, self.files, variables).find(frames)
        names = (
            ".".join(takewhile(lambda part: isinstance(part, str), name[1]))
            for node, _, name in islice(found, _MOST_NAMES)
            if any(each.metadata.get(_STEP) is first for each in walk_graph([node])[0])
        )
        return list(dict.fromkeys(names))

    def _note(self, kind: str, stack: Any, weights: Iterable[Any], **details: Any) -> None:
        known = weight_names(self.torch)
        names = [name_of(weight, known) for weight in weights]
        self._faults[kind] = dict(details, kind=kind, stack=stack, names=names)


def size_of(tensor: Any) -> float:
    """It tells a change through `.data` too, which no version counts."""
    return float(tensor.detach().abs().float().sum())


def live_modules(torch: Any) -> list[Any]:
    import gc

    found = (each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module))
    return [each for each in found if isinstance(vars(each).get("_modules"), dict)]


def weight_names(torch: Any) -> dict[int, str]:
    """`Net.encoder.weight`, from the outermost module."""
    names: dict[int, str] = {}
    for module in live_modules(torch):
        for name, weight in (*module.named_parameters(), *_listed(torch, module)):
            name = f"{type(module).__name__}.{name}"
            if name.count(".") > names.get(id(weight), "").count("."):
                names[id(weight)] = name
    return names


def name_of(weight: Any, names: dict[int, str]) -> str:
    return names.get(id(weight)) or f"tensor of shape {list(weight.shape)}"


def _listed(torch: Any, root: Any) -> Iterator[tuple[str, Any]]:
    """The weights in the plain lists, tuples and dicts of this module and of those in it."""
    for path, module in root.named_modules():
        for name, value in vars(module).items():
            if name not in ("_parameters", "_modules", "_buffers"):
                yield from _within(torch, f"{path}.{name}".lstrip("."), value, 0)


def _within(torch: Any, name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if type(value) in (list, tuple, dict) and depth < 2:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _within(torch, f"{name}[{key!r}]", item, depth + 1)
    elif depth and isinstance(value, torch.nn.Module):
        yield from value.named_parameters(name)
    elif depth and isinstance(value, torch.nn.Parameter):
        yield name, value
