"""Stands in for what a program chooses by an option or a name that is not in the source."""

from __future__ import annotations

import ast
from collections.abc import Callable

from autofix_backward.facts.containers import (
    Dict,
    Object,
    identity,
)
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Condition, Unknown
from autofix_backward.facts.scopes import Class, Function
from autofix_backward.facts.values import (
    NONE,
    Call,
    Const,
    Count,
    Value,
    text_of,
)
from autofix_backward.findings import Kind
from autofix_backward.interpreter.choices import UntakenBranch
from autofix_backward.interpreter.machine import Machine

_OPTION = "the default of an option"


def note_option(m: Machine, call: Call) -> None:
    """`parser.add_argument("--arch", default="resnet")`"""
    flags = [text for text in map(text_of, call.args) if text and text.startswith("--")]
    name = text_of(call.keywords.get("dest")) or "".join(flags[:1])[2:].replace("-", "_")
    if name and text_of(default := call.keywords.get("default", NONE)):
        m.library_state[_OPTION, name] = default


def _default(m: Machine, option: Value) -> str | None:
    is_part = isinstance(option, Unknown) and option.owner is not None
    return text_of(m.library_state.get((_OPTION, getattr(option, "name", "")))) if is_part else None


def named(
    m: Machine, name: Value, site: Syntax, find: Callable[[str], Value | None]
) -> Value | None:
    """What a name stands for. An option's default gets a path of its own, so that a mistake which
    any model would show rests on no assumption.
    """
    if (text := text_of(name)) is not None:
        return find(text)
    default, key = _default(m, name), m.key(site)
    if default is None:
        return None
    if not m.choices.scenario.outcomes.get(key):
        branch = UntakenBranch((key, True), {key: True}, alone=False, to_backward=False)
        m.choices.untaken.setdefault(branch.side, branch)
        return None
    found = find(default)
    if not isinstance(found, (Class, Function)):
        return None
    m.choices.truth(Condition("==", (name, Const(default))), True)
    text = f"the option `{getattr(name, 'name', '')}` is {default!r}, its default"
    m.picks.setdefault(found, m.assume(Kind.TYPE, site, text))
    return found


def by_name(m: Machine) -> Unknown:
    found = m.unknown()
    found.is_by_name = True
    return found


def configured(m: Machine, owner: Dict, index: Value, site: ast.expr) -> Value | None:
    """Where the keys come from a configuration, each name that is asked for stands for one."""
    if text_of(index) is None:
        return None
    for slot, value in owner.items.items():
        if isinstance(owner.keys[slot], Unknown) and isinstance(value, Object):
            meant = m.library_state.setdefault(m.choices.term("key", slot), index)
            if identity(meant) == identity(index):
                if value not in m.picks and not _are_made_alike(m, owner):
                    text = f"{m.quoted(site)} is made like the other entries"
                    m.picks[value] = m.assume(Kind.TYPE, site, text)
                return value
    return None


def _are_made_alike(m: Machine, owner: Dict) -> bool:
    """One comprehension has filled it, by code that was read and takes no choice."""
    stores = m.trace.stores
    held = (x for x in stores if x.value is owner or getattr(x.value, "content", None) is owner)
    made = next((each.execution for each in held), None)
    if made is None or any(x.holder is owner and x.time > made.end for x in stores):
        return False
    nodes = [y for x in m.trace.executions if made.covers(x.start) for y in ast.walk(x.syntax)]
    choices = ast.If | ast.IfExp | ast.BoolOp | ast.Match | ast.Try
    return (
        any(isinstance(each, ast.DictComp) for each in nodes)
        and not any(isinstance(each, choices) for each in nodes)
        and not any(made.covers(gap.time) for gap in m.trace.gaps)
    )


def any_entry(m: Machine, owner: Dict, index: Value, site: ast.expr) -> Value:
    entries = list(owner.items.values())
    default = _default(m, index)
    slot = default if default in owner.items else next(iter(owner.items))
    value = m.library_state.setdefault(m.choices.term(owner, identity(index)), owner.items[slot])
    if len(set(map(identity, entries))) > 1 and not isinstance(value, (Const, Count)):
        first = text_of(owner.keys[slot])
        text = f"{m.quoted(site)} is " + (f"the entry {first!r}" if first else "the first entry")
        m.picks.setdefault(value, m.assume(Kind.TYPE, site, text))
        m.gap(site, entries)
        if first and slot == default:  # A later test of the option must agree.
            m.choices.truth(Condition("==", (index, Const(first))), True)
    return value
