"""The methods of lists, dicts and strings."""

from __future__ import annotations

from autofix_backward.facts.containers import Dict, Seq, cached_slot, identity
from autofix_backward.facts.graph import plain
from autofix_backward.facts.scopes import Class
from autofix_backward.facts.values import (
    NONE,
    Call,
    Const,
    Count,
    Value,
    boolean,
    integer_of,
    text_of,
)
from autofix_backward.interpreter import access, arithmetic, loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.python.iterables import in_order

_STRING_METHODS = frozenset(
    "startswith endswith lower upper strip split rsplit replace find count isdigit format".split()
)
_MOST_ITEMS = 400


def sequence_method(m: Machine, items: Seq, name: str, call: Call) -> Value:
    first = call.get(0)
    if name in ("append", "add", "appendleft", "insert", "put") and first:
        in_front = name == "appendleft" or (name == "insert" and integer_of(first) == 0)
        _insert(m, items, 0 if in_front else None, call)
    elif name in ("extend", "update") and first:
        others = loops.items_of(m, first, call.site)
        for value in list(others.items):
            _insert(m, items, None, call.given([value]))
        items.open = items.open or others.open
    elif name in ("pop", "popleft", "remove", "get"):
        return _pop(m, items, name, first)
    elif name == "clear":
        m.changing(items)
        items.items = []
    elif name == "reverse":
        m.changing(items)
        items.items = items.items[::-1]
    elif name == "empty":
        return boolean(not items.items)
    elif name == "copy":
        return Seq(items.kind, list(items.items), items.open)
    elif name in ("_replace", "_asdict") and items.cls:
        return _record_method(items, items.cls.fields, name, call)
    elif name == "sort":
        items.items = in_order(m, items, call)
    elif name not in ("index", "count"):
        return m.other_error(call.site)
    return plain(True) if name in ("index", "count") else NONE


def _insert(m: Machine, items: Seq, position: int | None, call: Call) -> None:
    if len(items.items) >= _MOST_ITEMS:
        return
    m.changing(items)
    value = call.args[-1]
    position = len(items.items) if position is None else position
    items.items.insert(position, value)
    items.open = items.open or m.in_long_loop
    m.stored(items, position, value, call.site)
    # A window is cut as short as the loops that fill it, but a memory outlasts many steps.
    if items.limit and len(items.items) > (items.limit if items.sampled else min(items.limit, 2)):
        del items.items[-1 if position == 0 else 0]


def _pop(m: Machine, items: Seq, name: str, argument: Value | None) -> Value:
    if not items.items:
        return m.unknown()
    m.changing(items)
    items.bounded = True
    takes_last = name == "pop" and (argument is None or integer_of(argument) == -1)
    return access.drawn(m, items.items.pop(-1 if takes_last else 0))


def _record_method(record: Seq, fields: list[str], name: str, call: Call) -> Value:
    values = dict(zip(fields, record.items, strict=False)) | call.keywords
    if name == "_asdict":
        return build_dict(values)
    changed = Seq("tuple", list(values.values()))
    changed.cls = record.cls
    return changed


def build_dict(values: dict[str, Value]) -> Dict:
    result = Dict()
    for key, value in values.items():
        result.put(Const(key), value)
    return result


def dict_method(m: Machine, entries: Dict, name: str, call: Call) -> Value:
    key = call.get(0)
    site = call.expression
    if name in ("keys", "values", "items"):
        pairs = [[entries.keys[slot], value] for slot, value in entries.items.items()]
        listed = [Seq("tuple", x) if name == "items" else x[name == "values"] for x in pairs]
        return Seq("list", listed, entries.open)
    if name in ("get", "pop", "setdefault") and key:
        default = call.get(1, "default") or NONE
        if identity(key) not in entries.items:
            if m.library.tries_weak and name != "pop" and cached_slot(entries, key):
                return access.item(m, entries, key, site)
            if name == "setdefault":
                access.set_item(m, entries, key, default, call.site)
            elif not isinstance(key, (Const, Count)) and _is_registry(entries):
                return access.item(m, entries, key, site)
            elif entries.open or not (isinstance(key, (Const, Count)) or not entries.items):
                return m.unknown()
            elif isinstance(key, Count):  # A real run counts further, and may get to any entry.
                m.gap(call.site, list(entries.items.values()))
            return default
        value = access.item(m, entries, key, site)
        if name == "pop":
            access.delete_item(m, entries, key)
        return value
    if name in ("update", "__init__"):
        _update(m, entries, call)
    elif name in ("clear", "popitem"):
        m.changing(entries)
        entries.items, entries.keys = {}, {}
    elif name == "copy":
        twin = Dict(entries.open)
        twin.items, twin.keys = dict(entries.items), dict(entries.keys)
        twin.factory = entries.factory
        return twin
    else:
        return m.other_error(call.site)
    return NONE


def _is_registry(entries: Dict) -> bool:
    return bool(entries.items) and all(isinstance(each, Class) for each in entries.items.values())


def _update(m: Machine, entries: Dict, call: Call) -> None:
    pairs: list[list[Value]] = [[Const(key), value] for key, value in call.keywords.items()]
    other = call.get(0)
    if isinstance(other, Dict):
        pairs += [[other.keys[slot], value] for slot, value in other.items.items()]
        entries.open = entries.open or other.open
    elif other is not None:
        listed = loops.items_of(m, other, call.site)
        pairs += [each.items for each in listed.items if isinstance(each, Seq)]
        entries.open = entries.open or listed.open
    entries.open = entries.open or call.spread
    for pair in pairs:
        if len(pair) == 2:
            access.set_item(m, entries, pair[0], pair[1], call.site)


def constant_method(m: Machine, constant: Value, name: str, call: Call) -> Value:
    text = text_of(constant)
    if text is None:
        return m.other_error(call.site)
    if name == "join" and isinstance(parts := call.get(0), Seq) and not parts.open:
        words = [word for word in map(text_of, parts.items) if word is not None]
        if len(words) == len(parts.items):
            return Const(text.join(words))
    known = all(isinstance(each, (Const, Count)) for each in call.args) and not call.keywords
    if name in _STRING_METHODS and (known or name.endswith("with")):
        try:
            found = getattr(text, name)(*map(identity, call.args))
        except (TypeError, ValueError, LookupError, AttributeError):
            return plain()
        return Seq("list", list(map(Const, found))) if isinstance(found, list) else Const(found)
    return arithmetic.symbolic(m, name, constant, *call.args)
