"""Values that hold other values, and what looks inside them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.scopes import Class
from autofix_backward.facts.values import Const, Count, External, Value


class Container(Value):
    __slots__ = ("bounded", "open", "past", "sampled")

    def __init__(self, is_open: bool) -> None:
        self.open = is_open  # A real run has more entries than these.
        self.bounded = False  # Old entries are dropped one by one.
        self.sampled = False  # Some entries are picked from it.
        self.past: list[tuple[int, dict[Hashable, Value]]] = []  # What it held until each time.

    def entries(self) -> dict[Hashable, Value]:
        raise NotImplementedError

    def entries_at(self, time: int) -> dict[Hashable, Value]:
        for until, entries in self.past:
            if time < until:
                return entries
        return self.entries()


class Seq(Container):
    __slots__ = ("cls", "items", "kind", "limit")

    def __init__(self, kind: str, items: list[Value], is_open: bool = False) -> None:
        Container.__init__(self, is_open)
        self.kind = kind
        self.items = items
        self.cls: Class | None = None  # Of a named tuple.
        self.limit: int | None = None  # Of a deque.

    def entries(self) -> dict[Hashable, Value]:
        return dict(enumerate(self.items))


class Dict(Container):
    __slots__ = ("factory", "items", "keys", "names_of")

    def __init__(self, is_open: bool = False) -> None:
        Container.__init__(self, is_open)
        self.items: dict[Hashable, Value] = {}
        self.keys: dict[Hashable, Value] = {}
        self.factory: Value | None = None  # Of a defaultdict.
        self.names_of: Value | None = None  # The object or scope whose `vars` it is.

    def entries(self) -> dict[Hashable, Value]:
        return dict(self.items)

    def put(self, key: Value, value: Value) -> None:
        slot = identity(key)
        self.keys[slot], self.items[slot] = key, value
        self.open = self.open or not isinstance(key, Const)


class Object(Value):
    __slots__ = ("attributes", "cls", "content", "guesses", "hidden", "library")

    def __init__(self, cls: Class | None = None, library: str = "") -> None:
        self.cls = cls
        self.library = library  # The library class that it is, or derives from.
        self.attributes: dict[str, Value] = {}
        self.guesses: dict[str, Value] = {}  # Attributes that were read but never set.
        self.content: Container | None = None  # What indexing and iteration see.
        self.hidden: dict[str, Value] = {}  # For the model of its library class.


class Super(Value):
    __slots__ = ("cls", "receiver")

    def __init__(self, receiver: Object, cls: Class) -> None:
        self.receiver = receiver
        self.cls = cls


def identity(value: Value) -> Hashable:
    """Equal for values that are certainly equal."""
    if isinstance(value, Unknown):
        if value.term is None:
            return value
        return (value.term, value.shift) if value.shift else value.term
    if type(value) is Const or isinstance(value, Count):
        constant: Hashable = value.value
        return constant
    if type(value) is Seq and value.kind == "tuple":
        return tuple(map(identity, value.items))
    if type(value) is External:
        # `type(h) == Variable` is old code's test for a tensor.
        return External, value.name.replace("autograd.Variable", "Tensor")
    return value


def tensors_in(value: Value, time: int | None = None, depth: int = 4) -> Iterator[Tensor]:
    """The tensor itself, or those in its containers and records, now or at an earlier time."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Container) and depth:
        if type(value) is Seq and (time is None or not value.past):
            items: Iterable[Value] = value.items.copy()
        else:
            items = (value.entries() if time is None else value.entries_at(time)).values()
        for item in items:
            if isinstance(item, Tensor):
                yield item
            elif type(item) is not Const:
                yield from tensors_in(item, time, depth - 1)
    elif isinstance(value, Object) and depth > 1 and value.cls and not value.library:
        # A record: `Transition(state, action)`. An object with models in it is none.
        fields = value.attributes.values()
        if not any(isinstance(each, (Object, Container)) for each in fields):
            yield from (each for each in fields if isinstance(each, Tensor))


def cached_slot(cache: Dict, key: Value) -> Hashable | None:
    """The first that holds a tensor with a graph, under a computed key which may equal this one."""
    for slot, entry in cache.items.items() if _is_computed(key) else ():
        if isinstance(entry, Tensor) and entry.node and _is_computed(cache.keys[slot]):
            return slot
    return None


def _is_computed(key: Value) -> bool:
    return isinstance(key, Tensor) or (isinstance(key, Seq) and any(map(_is_computed, key.items)))


def matters(value: Value) -> bool:
    """It has a graph, or may be given one to keep."""
    if isinstance(value, Seq) and any(isinstance(each, Object) for each in value.items):
        return True
    return isinstance(value, Object) or holds_graph(value)


def holds_graph(value: Value) -> bool:
    if isinstance(value, Tensor):
        return value.node is not None
    return isinstance(value, Container) and any(each.node for each in tensors_in(value))


def is_near_graph(value: Value, depth: int = 2) -> bool:
    """It is or holds a graph, a weight, a layer or an optimizer, or what may be one."""
    if isinstance(value, Unknown) and (value.is_layer or value.is_model or value.is_by_name):
        return True
    if isinstance(value, Tensor):
        return bool(value.node or value.parameter or value.cuts or getattr(value, "weights", None))
    if isinstance(value, Container):
        return depth > 0 and any(is_near_graph(x, depth - 1) for x in value.entries().values())
    return isinstance(value, Object) and bool(value.library)
