"""What changes weights without an optimizer."""

from __future__ import annotations

from autofix_backward.facts.containers import Seq
from autofix_backward.facts.events import WriteKind
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.values import NONE, Call, Value
from autofix_backward.interpreter import loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch import module_tree, tensors
from autofix_backward.libraries.torch.memory import writes


def _overwrite(m: Machine, call: Call, given: list[Tensor], bumps_version: bool) -> None:
    if leaves := [leaf for each in given if (leaf := each.leaf or each.alias_of)]:
        writes.update(m, call.site, leaves, bumps_version=bumps_version)
    if unread := [each for each in given if isinstance(each, Unknown) and not each.leaf]:
        m.gap(call.site, [*unread, *filter(None, (each.owner for each in unread))])


def from_vector(m: Machine, call: Call) -> Value:
    """`vector_to_parameters` assigns each `.data`, which autograd does not see."""
    given = call.get(1, "parameters") or NONE
    items = given if isinstance(given, Tensor) else loops.items_of(m, given, call.site)
    _overwrite(m, call, tensors.operands_of([items]), False)
    return NONE


def initialise(m: Machine, call: Call) -> Value:
    """`nn.init.normal_` and its kin."""
    tensor = call.get(0, "tensor") or m.unknown()
    if isinstance(tensor, Tensor):
        _overwrite(m, call, [tensor], not tensor.is_data)
        if type(tensor) is Tensor and not (tensor.parameter or tensor.node):
            writes.record(m, tensor, call.site, WriteKind.METHOD)
    return tensor


def foreach(m: Machine, name: str, call: Call) -> Value:
    """`torch._foreach_add_(tensors, others)` does `add_` to each."""
    first = call.get(0, "self") or NONE
    if not isinstance(first, Seq):
        m.gap(call.site, call.values)
        return m.unknown()
    results = []
    for position, tensor in enumerate(first.items):
        others = [
            each.items[position % len(each.items)] if isinstance(each, Seq) and each.items else each
            for each in call.args[1:]
        ]
        results.append(m.call_method(tensor, name, call.given(others)))
    return NONE if name.endswith("_") else Seq("tuple", results, first.open)


def unmodelled(m: Machine, call: Call) -> None:
    """A function of torch's that has no model here may change the weights that it is given."""
    given = tensors.operands_of(call.values)
    has_weights = any(
        x.leaf or x.alias_of or (isinstance(x, Unknown) and x.is_model) for x in given
    )
    if has_weights or any(map(module_tree.is_module, call.values)):
        m.gap(call.site, call.values)
