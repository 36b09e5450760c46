"""Resets all the layers of a model by one walk, which is the same at any depth and width."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set

from autofix_backward.facts.containers import Object
from autofix_backward.facts.graph import Unknown
from autofix_backward.facts.scopes import Function, Import, Package
from autofix_backward.facts.values import External, Value
from autofix_backward.libraries.frameworks import stateful
from autofix_backward.libraries.torch.module_tree import is_module, members, submodules
from autofix_backward.queries.history import AccessPath
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.repairs.holders import unshadowed
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.syntax.scanning import definitions
from autofix_codemods.plans import Insert


def calling(
    method: str,
    evidence: ReuseEvidence,
    point: InsertionPoint,
    holders: Sequence[Value],
    is_fit: Callable[[Function], bool],
) -> list[Insert]:
    """Nothing, unless each method of that name that a walk may meet only sets the state."""
    models = _models(evidence.history.names(point.execution.frame, point.time), holders)
    layers = [layer for model in models for _, layer in submodules(model)]
    own = {found for x in layers if x.cls and (found := x.cls.find(method))}
    functions = [each for each in own if isinstance(each, Function) and is_fit(each)]
    if len(functions) < len(own) or any(method in each.attributes for each in layers):
        return []
    if _has_other_state(method, evidence, set(layers).difference(holders)):
        return []
    is_spiking = method == "reset" and all(map(_is_spikingjellys, holders))
    if not is_spiking and _may_meet_others(method, evidence, layers, functions):
        return []
    if is_spiking and (functional := _functional(evidence, point)):
        return [Insert(point.anchor, f"{functional}.reset_net({x})") for x in models.values()]
    plans = []
    for name in models.values():
        layer = unshadowed(point, AccessPath("layer", ("layer", f"{name}.modules()")))
        test = f'hasattr({layer.text}, "{method}")'
        plans.append(Insert(point.anchor, f"{layer.text}.{method}()", layer.each, test))
    return plans


def _models(names: Mapping[Value, AccessPath], holders: Sequence[Value]) -> dict[Object, str]:
    """The nearest named ones that hold all these layers between them, or none."""
    left = set(holders)
    found = {}
    for model, name in names.items():
        if left and isinstance(model, Object) and is_module(model) and not name.each:
            inside = {layer for _, layer in submodules(model)}
            if not left.isdisjoint(inside):
                found[model] = name.text
                left -= inside
    return {} if left or not found.keys().isdisjoint(holders) else found


def _has_other_state(method: str, evidence: ReuseEvidence, others: Set[Object]) -> bool:
    """A layer that is no part of the mistake may be meant to go on from step to step."""
    met = {x for x in others if stateful.neuron(x.library) or (x.cls and x.cls.find(method))}
    stores = (each for each in evidence.run.trace.stores if each.time > evidence.earlier.time)
    return any(each.holder in met and isinstance(each.key, str) for each in stores)


def _is_spikingjellys(layer: Value) -> bool:
    """By that library's rule, whatever has a `reset` has it for this."""
    neuron = stateful.neuron(layer.library) if isinstance(layer, Object) else None
    return neuron is not None and neuron.reset == "reset"


def _may_meet_others(
    method: str, evidence: ReuseEvidence, layers: Sequence[Object], known: Sequence[Function]
) -> bool:
    """In a layer that cannot be read, or in one that another configuration builds."""
    parts = (part for layer in layers for _, part in members(layer))
    bases = (base for layer in layers if layer.cls for base in layer.cls.libraries)
    defined = {
        function
        for module in evidence.run.modules
        for function, cls in definitions(module.source.tree.body)
        if cls and cls.bases and function.name == method
    }
    return (
        method in ("reset_parameters", "reset_running_stats")
        or any(isinstance(part, Unknown) and part.is_layer for part in parts)
        or not all(base.startswith("torch.nn.") for base in bases)
        or not defined <= {each.syntax for each in known}
    )


def _functional(evidence: ReuseEvidence, point: InsertionPoint) -> str | None:
    """The name by which that place knows the library's `functional`."""
    frame = point.execution.frame
    for name in frame.module.variables:
        _, value = evidence.history.variable(frame, name, point.time) or (None, None)
        dotted = "" if isinstance(value, Package) else imported_name(value)
        if dotted.startswith("spikingjelly.") and dotted.endswith(".functional"):
            return name
    return None


def imported_name(value: Value | None) -> str:
    """Imports are read as late as possible, so one may stand for a value that is not read yet."""
    if isinstance(value, Import):
        return ".".join(filter(None, (value.module, value.member)))
    return value.name if isinstance(value, External) else ""
