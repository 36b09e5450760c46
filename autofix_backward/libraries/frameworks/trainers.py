"""Accelerate, Fabric, DeepSpeed, apex, mmengine and the transformers Trainer."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from autofix_backward.facts.containers import Container, Dict, Object, Seq, holds_graph, identity
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.scopes import Class
from autofix_backward.facts.values import NONE, Call, Const, Value, text_of
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.interpreter import loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.frameworks import lightning_fit
from autofix_backward.libraries.torch import (
    autograd,
    module_tree,
    modules,
    optimizers,
    tensors,
    wrappers,
)

TRAINER = "transformers.Trainer"
CLASSES = ("Accelerator", "Fabric", "OptimWrapper")
MARK = ("made by", "a framework")  # A key of `parts` that no attribute or item has.
_WRAPPING = frozenset("prepare setup".split())
_UNWRAPPING = frozenset(
    """
    prepare_model prepare_optimizer prepare_data_loader setup_module setup_optimizers
    setup_dataloaders unwrap_model
    """.split()
)
METHODS = (
    _WRAPPING
    | _UNWRAPPING
    | frozenset(
        "backward update_params scale scale_loss gather all_gather gather_for_metrics fit".split()
    )
)


def method(m: Machine, receiver: Unknown, name: str, call: Call) -> Value | None:
    """These objects often arrive as arguments, so they are known by how they are used."""
    first = call.get(0, "loss", "tensor", "data", "outputs")
    has_graph = first is not None and holds_graph(first)
    is_computed = type(first) is Tensor and bool(first.computed)  # It may have lost its graph.
    if name == "backward" and _is_used_as_a_tensor(receiver, call):
        return None
    if name == "backward" and (has_graph or (is_computed and MARK in receiver.parts)):
        return autograd.by_framework(
            m, f"`{receiver.name or 'the framework'}`", call, _basis(m, receiver, call)
        )
    if name == "update_params" and has_graph:
        autograd.by_framework(
            m, "mmengine", call.given([first or NONE], {}), _basis(m, receiver, call)
        )
        step_and_clear(m, receiver, call.site)
        return NONE
    if name in ("scale", "scale_loss") and (has_graph or is_computed):
        receiver.parts["scale"] = NONE
        return scale(m, call)
    if name in ("gather", "all_gather", "gather_for_metrics") and not receiver.node and has_graph:
        return gather(m, call, _basis(m, receiver, call))
    if name == "fit" and lightning_fit.fit(m, receiver, call):
        return NONE
    if (name in _WRAPPING or name in _UNWRAPPING) and call.args:
        if isinstance(first, (Object, Unknown, Seq)) and not has_graph:
            for each in call.args:
                wrappers.note_wrapped(m, each)
            return call.args[0] if len(call.args) == 1 else Seq("tuple", list(call.args))
    return None


def _is_used_as_a_tensor(receiver: Unknown, call: Call) -> bool:
    """`outputs[2].backward(gradient)`"""
    written = getattr(getattr(call.site, "func", None), "value", None)
    is_item = isinstance(written, ast.Subscript) and not isinstance(
        getattr(written.slice, "value", None), str
    )
    return MARK not in receiver.parts and (is_item or tensors.SHAPE in receiver.parts)


def _basis(m: Machine, receiver: Unknown, call: Call) -> Basis:
    """Its making or its annotation shows what it is; else only the method's name does."""
    function = m.frame.function
    parameters = ast.walk(function.syntax.args) if function else ()
    hints = [x.annotation for x in parameters if isinstance(x, ast.arg) and x.arg == receiver.name]
    if MARK in receiver.parts or any(x and ast.unparse(x).endswith(CLASSES) for x in hints):
        return KNOWN
    name = m.quoted(getattr(call.site, "func", call.site))
    return m.assume(Kind.IS_TORCH, call.site, f"{name} is a training framework's")


def _each(value: Value, change: Callable[[Tensor], Value]) -> Value:
    if isinstance(value, Seq):
        return Seq(value.kind, [_each(item, change) for item in value.items], value.open)
    if isinstance(value, Dict):
        entries = Dict(value.open)
        for slot, item in value.items.items():
            entries.put(value.keys[slot], _each(item, change))
        return entries
    return change(value) if isinstance(value, Tensor) else value


def tree_map(m: Machine, call: Call) -> Value:
    change, tree = call.get(0, "func") or NONE, call.get(1, "tree")
    if len(call.args) > 2 or not isinstance(tree, (Container, Tensor)):
        return m.unknown()
    return _each(tree, lambda leaf: m.call(change, Call(call.site, [leaf])))


def gather(m: Machine, call: Call, basis: Basis) -> Value:
    """A single process gets its own tensor back. Several keep the graph only with `sync_grads`."""
    if identity(call.get(2, "sync_grads") or NONE) is not True:
        basis |= m.assume(
            Kind.PASSES_GRAPH, call.site, f"{m.quoted(call.site)} runs in one process"
        )

    def gathered(tensor: Tensor) -> Value:
        value = tensors.result(m, call.site, "all_gather", [tensor], False)
        value.scalar = False
        if value.node:
            value.node.basis |= basis
        return value

    return _each(call.get(0, "data", "tensor", "input_data") or m.unknown(), gathered)


def scale(m: Machine, call: Call) -> Value:
    outputs = call.values[0] if call.values else m.unknown()
    return _each(outputs, lambda loss: tensors.result(m, call.site, "scale", [loss], False))


def apex_initialize(m: Machine, call: Call) -> Value:
    return Seq("tuple", call.args[:2]) if len(call.args) > 1 else call.get(0) or m.unknown()


def deepspeed_initialize(m: Machine, call: Call) -> Value:
    engine = Object(None, "deepspeed.Engine")
    modules.start(engine)
    model = engine.attributes["module"] = call.get(1, "model") or m.unknown()
    engine.attributes["forward"] = model
    optimizer = engine.hidden["optimizer"] = optimizer_for(m, [engine], call.site)
    return Seq("tuple", [engine, optimizer, m.unknown(), m.unknown()])


def deepspeed_method(m: Machine, engine: Object, name: str, call: Call) -> Value | None:
    if name == "backward":
        flags = {"retain_graph": flag} if (flag := call.get(1, "retain_graph")) else {}
        loss = call.get(0, "loss") or NONE
        return autograd.by_framework(m, "DeepSpeed", call.given([loss], flags))
    if name == "step":
        step_and_clear(m, engine.hidden["optimizer"], call.site)
        return NONE
    return None


def is_trainer_class(cls: Class) -> bool:
    return any(
        name.startswith(("transformers.", "trl.")) and name.endswith("Trainer")
        for name in cls.libraries
    )


def new_trainer(m: Machine, call: Call) -> Value:
    trainer = Object(None, TRAINER)
    trainer_method(m, trainer, "__init__", call)
    return trainer


def start_trainer(trainer: Object) -> None:
    trainer.library = TRAINER
    accelerator = trainer.guesses["accelerator"] = Unknown()
    accelerator.name, accelerator.parts[MARK] = "accelerator", NONE


def trainer_method(m: Machine, trainer: Object, name: str, call: Call) -> Value | None:
    if name == "__init__":
        trainer.attributes["model"] = call.get(0, "model") or m.unknown()
        return NONE
    model = trainer.attributes.setdefault("model", m.unknown())
    if name == "train":
        optimizer = trainer.attributes["optimizer"] = optimizer_for(m, [model], call.site)

        def step(_: object) -> None:
            m.call_method(trainer, "training_step", Call(call.site, [model, m.unknown()]))
            step_and_clear(m, optimizer, call.site)

        loops.repeat(m, call.site, step)
        return m.unknown()
    if name == "training_step":
        m.last_return = None
        loss = m.call_method(trainer, "compute_loss", Call(call.site, call.args[:2]))
        differentiate_returned(m, loss, call.site, "the Trainer")
        return Tensor(scalar=True)
    if name == "compute_loss":
        outputs = m.call(call.get(0, "model") or model, Call.unseen(call.site))
        loss = outputs.items.get("loss", NONE) if isinstance(outputs, Dict) else outputs
        loss = loss.items[0] if isinstance(loss, Seq) and loss.items else loss
        wants_outputs = m.choices.truth(call.get(2, "return_outputs") or NONE, False)
        return Seq("tuple", [loss, outputs]) if wants_outputs else loss
    return None


def optimizer_for(m: Machine, trained: Sequence[Value], site: Syntax) -> Object:
    """The one that a framework makes, for models and tensors."""
    weights = Seq("list", [each for each in trained if type(each) is Tensor])
    for model in trained:
        if isinstance(model, (Object, Unknown)):
            weights.items += [tensor for _, tensor in module_tree.parameters(m, model)]
    return optimizers.build(m, "", Call(site, [weights]))


def step_and_clear(m: Machine, optimizer: Value, site: Syntax) -> None:
    optimizers.update(m, optimizer, site)
    optimizers.zero(m, optimizer, site)


def differentiate_returned(m: Machine, loss: Value, site: Syntax, framework: str) -> None:
    returned = m.last_return
    where = returned.syntax if returned and isinstance(returned.syntax, ast.Return) else site
    autograd.differentiate(m, where, loss, execution=returned).framework = framework


def is_engine_model_class(cls: Class) -> bool:
    derives = any(name.startswith("mmengine.") and "BaseModel" in name for name in cls.libraries)
    return derives and cls.find("forward") is not None and cls.find("train_step") is None


def train_engine_model(m: Machine, model: Object, site: Syntax) -> None:
    """mmengine's default `train_step` sums every entry whose key contains "loss"."""
    optimizer = optimizer_for(m, [model], site)

    def step(_: object) -> None:
        losses = m.call(model, Call(site, [m.unknown(), m.unknown()], {"mode": Const("loss")}))
        if isinstance(losses, Dict):
            terms = [
                x for k, x in losses.items.items() if "loss" in (text_of(losses.keys[k]) or "")
            ]
            differentiate_returned(m, Seq("list", terms), site, "mmengine")
            step_and_clear(m, optimizer, site)

    loops.repeat(m, site, step)
