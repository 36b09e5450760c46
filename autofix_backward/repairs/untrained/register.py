"""Puts layers and tensors where their module's `parameters()` finds them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autofix_backward.facts.containers import Container, Dict
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.values import Value
from autofix_backward.libraries.torch.module_tree import is_module
from autofix_backward.libraries.torch.modules import has_method
from autofix_backward.queries.places import Location, locate, torch_name
from autofix_backward.repairs.repair import Repair, replacing, spliced, unproved
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.origins import name_for

GAINS_KEYS = unproved("those weights are meant to learn; a checkpoint gains keys for them")
_LEARNS = "the optimizer gets those weights, and they are saved and moved with the model"


def _package(execution: Execution) -> str | None:
    if name := name_for(execution.source.tree, "torch.nn", execution.syntax.lineno):
        return name
    return f"{torch}.nn" if (torch := torch_name(execution)) else None


def repairs(store: Store) -> Iterator[Repair]:
    value, package = store.execution.expression, _package(store.execution)
    if value is None or package is None:
        return
    place = locate(store.execution, value)
    if isinstance(store.value, Tensor):
        wrapper, text = f"{package}.Parameter", f"{package}.Parameter({_without_flag(place)})"
    elif (kind := _kind(store.value)) and (wrapped := _wrapped(place, store.value, package)):
        wrapper, text = f"{package}.{kind}", wrapped
    else:
        return
    title = f"make {locate(store.execution, store.target).quoted} an `{wrapper}`"
    yield Repair(title, _LEARNS, [replacing(place, text)], [GAINS_KEYS], remakes_leaves=True)


def _without_flag(place: Location) -> str:
    call = place.syntax
    if isinstance(call, ast.Call) and callee(call) == "Variable" and call.args:
        return Location(place.source, call.args[0]).text
    return re.sub(r",\s*requires_grad\s*=\s*True|\.requires_grad_\((True)?\)", "", place.text)


def _kind(value: Value) -> str | None:
    """The class of torch.nn that can hold its entries."""
    if not isinstance(value, Container):
        return None
    entries = value.entries()
    if isinstance(value, Dict):
        names = [getattr(key, "value", "key") for key in value.keys.values()]
        if not all(isinstance(x, str) and x and "." not in x and not _is_taken(x) for x in names):
            return None
    shape = "Dict" if isinstance(value, Dict) else "List"
    if all(type(each) is Tensor and each.leaf for each in entries.values()):
        return f"Parameter{shape}"
    return f"Module{shape}" if all(is_module(x) or _kind(x) for x in entries.values()) else None


def _is_taken(name: str) -> bool:
    return has_method(name) or name in "keys values items update pop clear training".split()


def _wrapped(place: Location, value: Value, package: str) -> str | None:
    """Inner lists have to be written within it."""
    assert isinstance(value, Container)
    node, text = place.syntax, place.text
    inner = [each for each in value.entries().values() if isinstance(each, Container)]
    if inner:
        parts = (
            getattr(node, "elts", None)
            or getattr(node, "values", None)
            or [getattr(node, "elt", None) or getattr(node, "value", None)]
        )
        literals = [
            x
            for x in parts
            if isinstance(x, ast.List | ast.Tuple | ast.ListComp | ast.Dict | ast.DictComp)
        ]
        wrapped: dict[ast.expr, str] = {
            x: _wrapped(Location(place.source, x), inner[0], package) or "" for x in literals
        }
        if not (wrapped and all(wrapped.values())):
            return None
        text = spliced(place, wrapped)
    if isinstance(node, ast.Tuple):
        text = f"[{text[1:-1] if text.startswith('(') else text}]"
    is_empty = text in ("[]", "{}", "list()", "dict()", "OrderedDict()")
    return f"{package}.{_kind(value)}({'' if is_empty else text})"
