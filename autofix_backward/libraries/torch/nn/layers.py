"""Applies the table of layers."""

from __future__ import annotations

from autofix_backward.facts.containers import Object, Seq, identity
from autofix_backward.facts.events import Built, WriteKind
from autofix_backward.facts.graph import LAYER, OUTPUT, Tensor
from autofix_backward.facts.values import FALSE, NONE, TRUE, Call, Const, Value, is_none, text_of
from autofix_backward.findings import Kind
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import dtypes, nodes, tensors
from autofix_backward.libraries.torch.memory import cuts, writes
from autofix_backward.libraries.torch.nn import packed, reparametrised
from autofix_backward.libraries.torch.operations import LAYERS, Effect, Row

_OTHER_LOSS = Row("SAVES")
_OTHER_LAYER = Row("SAVES", needs="0=weight weight=", weights="weight bias")
# Each option, unless it is off, makes a layer copy its inputs first, or its output afterwards.
_COPYING = {"batch_first": "012", "padding_mode": "0", "padding": "0", "bidirectional": [OUTPUT]}
_SAME = Effect.SAME  # Quicker to read than from the enum.


def _row(kind: str) -> Row:
    return LAYERS.get(kind) or (_OTHER_LOSS if kind.endswith("Loss") else _OTHER_LAYER)


def initialise(m: Machine, module: Object, call: Call) -> None:
    row = _row(module.library)
    if isinstance(flag := call.keywords.get("return_indices"), Const) and flag.value:
        module.hidden["indices"] = TRUE
    if not tensors.is_reduced(call):
        module.hidden["unreduced"] = TRUE
    if "inplace" in row.flags:
        module.attributes["inplace"] = row.flag(call, "inplace")
        m.trace.in_place_layers[module] = Built(call.site, m.execution)
    if module.library.endswith(tensors.DROPOUTS):
        module.attributes["p"] = call.get(0, "p") or Const(0.5)
    if not is_none(limit := call.keywords.get("max_norm")) and limit:
        module.attributes["max_norm"] = limit
    for name in _COPYING.keys() & call.keywords.keys():
        if name != "padding" or text_of(call.keywords[name]):
            module.attributes[name] = call.keywords[name]
    is_affine = _is_affine(m, row, call)
    # A flag that cannot be read leaves the bias, which changes no graph's shape.
    has_bias = identity(row.flag(call, "bias")) not in (False, None)
    for name in row.weights:
        holder, _, last = name.rpartition(".")
        is_there = is_affine and (has_bias or "bias" not in name)
        value = _parameter(m, module.library) if is_there else NONE
        (_part(module, holder) if holder else module).attributes[last] = value


def _is_affine(m: Machine, row: Row, call: Call) -> bool:
    for name in row.flags.keys() & {"affine", "elementwise_affine"}:
        return m.choices.truth(row.flag(call, name), row.flags[name][1])
    return True


def _parameter(m: Machine, kind: str) -> Tensor:
    tensor = Tensor()
    tensor.leaf = m.new_leaf()
    tensor.leaf.layer, tensor.leaf.is_parameter = kind, True
    return tensor


def _part(module: Object, name: str) -> Object:
    """The attention's `out_proj`, whose weights it uses without calling it."""
    part = module.attributes.get(name)
    if not isinstance(part, Object):
        part = module.attributes[name] = Object(None, "Linear")
        part.attributes["training"] = TRUE
    return part


def first_level(module: Object, name: str) -> Value | None:
    """Of a recurrent layer, one level and one direction stand for all."""
    return module.attributes.get(f"{name.partition('_l')[0]}_l0")


def forward(m: Machine, module: Object, call: Call) -> Value:
    if module.library in LAYERS or module.library.endswith("Loss"):
        return _run_layer(m, module, call)
    # A layer without a row is taken to have weights. That matters only if its input has no graph.
    is_fed = any(map(nodes.needs_grad, tensors.operands_of(call.values)))
    text = f"`{module.library}` " + (
        "keeps its input's graph" if is_fed else "has trainable weights"
    )
    with m.assuming(m.assume(Kind.MAKES_GRAPH, call.site, text, is_weak=not is_fed)):
        return _run_layer(m, module, call)


def _run_layer(m: Machine, module: Object, call: Call) -> Value:
    kind, attributes = module.library, module.attributes
    row, operands = _row(kind), tensors.operands_of(call.values)
    roles = list(zip(nodes.POSITIONS, operands, strict=False))
    if kind.endswith("Loss"):
        return tensors.loss(m, call, row, roles, "unreduced" not in module.hidden)
    if row.weights and (weights := _weights(module, row)):
        return _with_weights(m, module, row, call, roles + weights)
    if operands:
        if row.effect is _SAME or ("p" in attributes and _drops_nothing(module)):
            return operands[0]
        if "inplace" in attributes and identity(attributes["inplace"]) is True:
            built, alone = m.trace.in_place_layers.get(module), call.given([], {})
            return tensors.in_place(m, kind, LAYERS[f"{kind}_"], operands[0], alone, built)
    output = tensors.compute(m, call.site, kind, row, roles)
    output.scalar = False
    return Seq("tuple", [output, dtypes.integers(m)]) if "indices" in module.hidden else output


def _drops_nothing(module: Object) -> bool:
    return tensors.drops_nothing(module.attributes["p"], module.attributes.get("training", FALSE))


def _weights(module: Object, row: Row) -> list[tuple[str, Tensor]]:
    found = []
    for name in row.weights:
        weight = module.attributes.get(name)
        if module.hidden and (original := reparametrised.original(module, name)):
            if isinstance(weight, Tensor) and weight.node:
                found.append((f"computed {name}", weight))  # The program can read it too.
            weight = original
        if weight is None and "." in name:
            holder, _, last = name.partition(".")
            weight = _part(module, holder).attributes.get(last)
        if isinstance(weight, Tensor):
            found.append((name, weight))
    return found


def _with_weights(m: Machine, module: Object, row: Row, call: Call, roles: nodes.Roles) -> Value:
    operands = list(dict(roles).values())
    if "max_norm" in module.attributes:  # The rows that are looked up are rescaled first.
        enabled, m.grad_enabled = m.grad_enabled, False
        writes.record(m, operands[-1], call.site, WriteKind.INPLACE)
        m.grad_enabled = enabled
    output = Tensor(nodes.derive(m, call.site, LAYER, operands, True))
    if output.node:
        nodes.save(output.node, row, roles, output)
        for name in _COPYING:
            if name in module.attributes and identity(module.attributes[name]) not in (
                False,
                "zeros",
                "valid",
            ):
                nodes.doubt(output.node, list(_COPYING[name]))
    else:
        cuts.inherit(m, output, LAYER, operands, call.site)
    if not row.results:
        return output

    def another() -> Tensor:
        tensor = Tensor(output.node)
        tensor.cuts, tensor.computed = output.cuts, output.computed
        return tensor

    first = packed.holding(m, output) if packed.is_packed(call.get(0, "input")) else output
    state = another() if row.results == "gg" else Seq("tuple", [another(), another()])
    return Seq("tuple", [first, state])
