"""timm makes a model by the name under which an imported module has registered it."""

from __future__ import annotations

from contextlib import suppress

from autofix_backward.facts.scopes import Function, Import
from autofix_backward.facts.values import NONE, Call, Value
from autofix_backward.interpreter import names, picks
from autofix_backward.interpreter.machine import Machine
from autofix_backward.project.source import SourceError

FACTORIES = ("timm.create_model", "timm.models.create_model")


def create_model(m: Machine, call: Call) -> Value | None:
    """None for a model that is not the project's."""
    factory = picks.named(
        m, call.get(0, "model_name") or NONE, call.site, lambda name: _registered(m, name)
    )
    return factory and m.call(factory, call.given([]))


def _registered(m: Machine, name: str) -> Value | None:
    importer = m.frame.module
    for each in [*importer.variables.values(), *importer.stars]:
        if isinstance(each, Import) and _may_register(m, each):
            module = names.module_of(m, each)
            if module and isinstance(found := names.exported(m, module, name, set()), Function):
                return found
    return None


def _may_register(m: Machine, imported: Import) -> bool:
    path = m.project.resolve(imported.importer, imported.module, imported.level)
    with suppress(SourceError):
        if path and path.suffix == ".py":
            return path.stem == "__init__" or "@register_model" in m.project.source(path).text
    return False
