"""Library layers that keep state between calls: the neurons of snnTorch and spikingjelly."""

from __future__ import annotations

from dataclasses import dataclass

from autofix_backward.facts.containers import Object, Seq
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.values import NONE, Call, Value, is_none
from autofix_backward.interpreter import access
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import module_tree, modules, tensors
from autofix_backward.libraries.torch.operations import LAYERS


@dataclass(frozen=True)
class Neuron:
    state: tuple[str, ...]  # In the order in which it takes and returns them.
    reset: str


_SNNTORCH = {
    "Leaky": ("mem",),
    "Lapicque": ("mem",),
    "Synaptic": ("syn", "mem"),
    "Alpha": ("syn_exc", "syn_inh", "mem"),
    "RLeaky": ("spk", "mem"),
    "RSynaptic": ("spk", "syn", "mem"),
    "SLSTM": ("syn", "mem"),
    "SConv2dLSTM": ("syn", "mem"),
}
PACKAGES = ("snntorch", "spikingjelly")
_LIVE = "the live neurons"


def neuron(library: str) -> Neuron | None:
    package, name = library.partition(".")[0], library.rpartition(".")[2]
    if package == "snntorch" and name in _SNNTORCH:
        return Neuron(_SNNTORCH[name], "reset_mem")
    if package == "spikingjelly" and name.endswith("Node"):
        return Neuron(("v",), "reset")
    return None


def build(m: Machine, name: str, call: Call) -> Object:
    layer = Object(None, name)
    modules.start(layer)
    method(m, layer, "__init__", call)
    return layer


def method(m: Machine, layer: Object, name: str, call: Call) -> Value | None:
    kind = neuron(layer.library)
    assert kind is not None
    if name == "forward":
        return _forward(m, layer, kind, call)
    if name == "__init__":
        layer.hidden.update(call.keywords)
        live = m.library_state.setdefault(_LIVE, Seq("list", []))
        assert isinstance(live, Seq)
        live.items.append(layer)
    elif name.endswith("_hidden"):
        return for_every_neuron(m, name, call)
    elif not name.startswith(("reset", "init_", "detach")):
        return None
    _cut(m, layer, name, call)
    states: list[Value] = [layer.attributes[each] for each in kind.state]
    return states[0] if len(states) == 1 else Seq("tuple", states)


def _cut(m: Machine, layer: Object, how: str, call: Call) -> None:
    kind = neuron(layer.library)
    for name in kind.state if kind else ():
        old = layer.attributes.get(name)
        new = tensors.detached(old) if "detach" in how and isinstance(old, Tensor) else Tensor()
        access.set_attribute(m, layer, name, new, call.site)


def _forward(m: Machine, layer: Object, kind: Neuron, call: Call) -> Value:
    operands = call.args[:1]
    site = call.expression
    for position, name in enumerate(kind.state, 1):
        given = call.get(position, name)
        operands.append(given if given and not is_none(given) else m.attribute(layer, name, site))
    node = tensors.result(m, call.site, "neuron", tensors.operands_of(operands), True).node
    states: list[Value] = [Tensor(node) for _ in kind.state]
    for name, state in zip(kind.state, states, strict=True):
        access.set_attribute(m, layer, name, state, call.site)

    def is_set(option: str) -> bool:
        return m.choices.truth(layer.hidden.get(option, NONE), False)

    if kind.reset == "reset" or (is_set("init_hidden") and not is_set("output")):
        return Tensor(node)
    return Seq("tuple", states if kind.state[0] == "spk" else [Tensor(node), *states])


def for_every_neuron(m: Machine, name: str, call: Call) -> Value:
    """`Leaky.reset_hidden()`"""
    live = m.library_state.get(_LIVE)
    for layer in live.items if isinstance(live, Seq) else ():
        assert isinstance(layer, Object)
        _cut(m, layer, name, call)
    return NONE


def function(m: Machine, name: str, call: Call) -> Value | None:
    if neuron(name):
        return build(m, name, call)
    last = name.rpartition(".")[2]
    if last in LAYERS:  # spikingjelly wraps torch's layers.
        return modules.build(m, last, call)
    net = call.get(0, "net")
    if last.endswith("_hidden"):
        return for_every_neuron(m, last, call)
    if last in ("reset_net", "detach_net") and isinstance(net, Object):
        for _, layer in module_tree.submodules(net):
            _cut(m, layer, last, call)
            if layer.cls and layer.cls.find(own := last.removesuffix("_net")):
                m.call_method(layer, own, call.given([]))
        return NONE
    if name == "snntorch.utils.reset" and isinstance(net, Object):
        # It looks for neurons among the direct children only, then resets their whole class.
        children = (child for _, child in module_tree.members(net) if isinstance(child, Object))
        if any(neuron(child.library) for child in children):
            for_every_neuron(m, "reset", call)
        return NONE
    return None
