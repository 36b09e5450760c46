"""What each name under `torch.` is."""

from __future__ import annotations

from collections.abc import Callable

from autofix_backward.facts.containers import Object, Seq, holds_graph
from autofix_backward.facts.events import WriteKind
from autofix_backward.facts.graph import LAYER, NUMBER, Tensor, Unknown, plain
from autofix_backward.facts.values import (
    NONE,
    TRUE,
    Call,
    Count,
    Stream,
    Value,
    boolean,
    is_none,
    text_of,
)
from autofix_backward.interpreter import access, arithmetic, loops
from autofix_backward.interpreter.machine import Machine, Model
from autofix_backward.libraries.native import first_argument, start_worker
from autofix_backward.libraries.torch import (
    autograd,
    copying,
    distributions,
    grad_modes,
    module_tree,
    modules,
    optimizers,
    regions,
    tensor_methods,
    tensors,
    transforms,
    updates,
    wrappers,
)
from autofix_backward.libraries.torch.memory import writes
from autofix_backward.libraries.torch.nn import packed, reparametrised
from autofix_backward.libraries.torch.nodes import derive
from autofix_backward.libraries.torch.operations import OPERATIONS, Effect

SHUFFLES = "shuffle"
_FOREACH = "_foreach_"
# The packages whose functions compute on tensors.
_OPERATION_PACKAGES = frozenset(
    """
    torch torch.nn.functional torch.linalg torch.fft torch.special torch.sparse torch.Tensor
    """.split()
)
_PASSING = frozenset("pad_sequence parameters_to_vector".split())


def _loader(m: Machine, call: Call) -> Value:
    dataset = call.get(0, "dataset") or NONE
    if isinstance(dataset, Object) and any(map(holds_graph, dataset.attributes.values())):
        site = call.expression
        return Seq("loader", [access.item(m, dataset, Count(i), site) for i in range(2)], True)
    if m.guide and isinstance(dataset, Object) and (items := _computed_items(m, dataset, call)):
        return items
    if holds_graph(dataset) and not isinstance(dataset, Unknown):
        return dataset
    loader = Unknown()
    sampler = call.get(3, "sampler", "batch_sampler")
    # A sampler is an open flag: most draw at random.
    loader.parts[SHUFFLES] = (call.get(2, "shuffle") or NONE) if is_none(sampler) else plain()
    return loader


def _computed_items(m: Machine, dataset: Object, call: Call) -> Stream | None:
    """A data set may run a model. Only a crash is worth the time that it takes to read one."""

    def drive(consume: Callable[[Value], object]) -> bool:
        def body(item: Value) -> bool:
            consume(item)
            return True

        return loops.iterate(m, dataset, call.site, body)

    is_read = dataset.cls and (dataset.cls.find("__getitem__") or dataset.cls.find("__iter__"))
    if not (is_read and holds_graph(loops.first(m, dataset, call.site))):
        return None
    return Stream(drive)


def _tensor_dataset(m: Machine, call: Call) -> Value:
    """Data is followed only if it has a graph."""
    if not any(type(each) is Tensor and each.node for each in call.args):
        return Unknown()
    rows = (
        [tensors.operate(m, "index", [x, Count(i)], call.site) for x in call.args] for i in (0, 1)
    )
    return Seq("loader", [Seq("tuple", row) for row in rows], True)


def _functional_call(m: Machine, call: Call) -> Value:
    """The module runs with the given tensors in its parameters' place."""
    value = m.unknown()
    value.node = derive(m, call.site, LAYER, tensors.operands_of(call.values[1:]), True)
    return value


def save(m: Machine, module: Value, call: Call) -> Value:
    path = text_of(call.get(len(call.args) - 1, "f"))
    m.library_state["saved", path] = module
    return NONE


def _load_script(m: Machine, call: Call) -> Value:
    """A scripted module that the program has saved is read as its class."""
    saved = m.library_state.get(("saved", text_of(call.get(0, "f"))))
    if saved is not None:
        return copying.clone(m, saved, {})
    loaded = Unknown()
    loaded.is_model = True
    return loaded


def _averaged(m: Machine, call: Call) -> Value:
    """The copy stands for the wrapper that holds it."""
    model = copying.clone(m, first_argument(m, call), {})
    wrappers.note_wrapped(m, model)
    return model


_BY_LAST_NAME: dict[str, Model] = {
    "no_grad": grad_modes.no_grad,
    "inference_mode": grad_modes.no_grad,
    "enable_grad": grad_modes.enable_grad,
    "set_grad_enabled": grad_modes.set_grad_enabled,
    "is_grad_enabled": lambda m, call: boolean(m.grad_enabled),
    "backward": autograd.backward,
    "grad": autograd.grad,
    "Variable": tensors.variable,
    "Parameter": tensors.parameter,
    "Tensor": tensors.constructor,
    "FloatTensor": tensors.constructor,
    "DoubleTensor": tensors.constructor,
    "DataLoader": _loader,
    "GradScaler": optimizers.scaler,
    "Process": start_worker,
    "functional_call": _functional_call,
    "TensorDataset": _tensor_dataset,
    "checkpoint": regions.checkpoint,
    "checkpoint_sequential": regions.checkpoint_sequential,
    packed.KIND: packed.build,
    "pack_padded_sequence": packed.pack,
    "pack_sequence": packed.pack,
    "pad_packed_sequence": packed.pad,
    "vector_to_parameters": updates.from_vector,
    **dict.fromkeys(
        "script trace symbolic_trace convert_sync_batchnorm".split(),
        first_argument,
    ),
}
_BY_NAME: dict[str, Model] = {
    "torch.compile": regions.compile_callable,
    "torch.jit.load": _load_script,
    "torch.jit.save": lambda m, call: save(m, first_argument(m, call), call),
    "torch.load": lambda m, call: m.unknown(),
    **transforms.FUNCTIONS,
    "torch.optim.swa_utils.AveragedModel": _averaged,
    "torch.trace": lambda m, call: tensors.apply(m, "trace", call),
}


def model_of(name: str, last: str) -> Model:
    package = name[: -len(last) - 1]
    if model := _BY_NAME.get(name) or _BY_LAST_NAME.get(last):
        return model
    if name in reparametrised.FUNCTIONS:
        return lambda m, call: reparametrised.function(m, name, call)
    if package == "torch" and last.startswith(_FOREACH):
        return lambda m, call: updates.foreach(m, last.removeprefix(_FOREACH), call)
    if package in _OPERATION_PACKAGES:
        return lambda m, call: _operation(m, last, call)
    return lambda m, call: _other(m, package, last, call)


def _other(m: Machine, package: str, last: str, call: Call) -> Value:
    if package.startswith("torch.distributions"):
        return distributions.build(m, last, call)
    if last == "__init__" and call.args:
        return m.library.method(m, call.args[0], last, call.given(call.args[1:]))
    if last == "from_pretrained" and package.startswith("torch.nn."):
        layer = modules.build(m, package.rpartition(".")[2], call)
        module_tree.set_trainable(
            m, layer, not m.choices.truth(call.get(1, "freeze") or TRUE, True)
        )
        return layer
    if last[:1].isupper():
        if package.startswith("torch.nn") or last in wrappers.CLASSES:
            return modules.build(m, last, call)
        if package.startswith("torch.optim") and "lr_scheduler" not in package:
            return optimizers.build(m, last, call) if "swa" not in package else m.unknown()
        if package.endswith("lr_scheduler"):
            return Object(None, optimizers.SCHEDULER)
        updates.unmodelled(m, call)
        return m.unknown()
    if last in _PASSING:
        return tensors.apply(m, "cat", call.given(call.args[:1], {}))
    if package == "torch.nn.init":
        return plain() if "calculate" in last else updates.initialise(m, call)
    if last.startswith("clip_grad"):
        return optimizers.clip(m, last, call)
    updates.unmodelled(m, call)
    return arithmetic.symbolic(m, last) if not call.args else m.unknown()


def _operation(m: Machine, name: str, call: Call) -> Value:
    first = call.get(0, "input", "tensors")
    if name.endswith("_") and isinstance(first, Tensor):
        return tensor_methods.method(m, first, name, call.given(call.args[1:]))
    given = tensors.operands_of([first]) if first else []
    if name not in OPERATIONS and (name == "save" or not given):
        if name != "save":
            updates.unmodelled(m, call)
        return plain()
    takes_numbers = name in ("tensor", "as_tensor", "full", "is_tensor") or not given
    if not takes_numbers and OPERATIONS.get(name) is not Effect.SAME:
        if any(isinstance(each, Unknown) and each.origin is NUMBER for each in given):
            m.other_error(call.site)
    if isinstance(out := call.keywords.get("out"), Tensor):
        writes.mutate(m, "copy", out, Call(call.site, []), WriteKind.OUT)
        return out
    value = tensors.apply(m, name, call)
    if name == "normal" and isinstance(value, Tensor):
        tensors.with_requested_grad(m, value, call)
    return value
