"""Lightning: its Trainer calls the hooks in this order, and differentiates for the module.

A test compares the order with a recorded run.
"""

from __future__ import annotations

import ast
from collections.abc import Callable

from autofix_backward.facts.containers import Dict, Object, Seq, identity
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Backward, Tensor, Unknown, plain
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import NONE, Call, Const, Count, Value, is_none
from autofix_backward.findings import KNOWN
from autofix_backward.interpreter import access, loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries import native
from autofix_backward.libraries.frameworks.lightning import (
    CALLBACKS,
    MARK,
    NAME,
    basis_of,
    is_module_class,
    listed,
)
from autofix_backward.libraries.torch import autograd, module_tree, optimizers
from autofix_backward.libraries.torch.torch_functions import SHUFFLES

TRANSFERS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_AUTOMATIC = "automatic_optimization"


def _optimizers_in(value: Value) -> list[Value]:
    if isinstance(value, Dict):
        return _optimizers_in(value.items.get("optimizer", NONE))
    if isinstance(value, Seq):
        if value.items and isinstance(value.items[0], Seq):
            return _optimizers_in(value.items[0])
        return [found for item in value.items for found in _optimizers_in(item)]
    return [value] if isinstance(value, (Object, Unknown)) else []


class Fit(Value):
    """One call of `Trainer.fit`."""

    def __init__(self, m: Machine, trainer: Value, module: Object, call: Call) -> None:
        self._m = m
        self._call = call
        self._site = call.site
        self._is_seen = isinstance(trainer, Unknown)  # Else the module's file has no Trainer.
        self._trainer = trainer if isinstance(trainer, Unknown) else Unknown()
        self._callbacks = listed(self._trainer.parts.get(CALLBACKS, NONE))
        self._loader = self._given = call.get(1, "train_dataloaders")
        self._steps = 0
        self._epoch_index: Value = Count(0)
        self._returned: Execution | None = None  # The `return` that gave this step's loss.
        self.module = module
        self.optimizers: list[Value] = []
        self.untoggle: Callable[[], None] = lambda: None

    def find(self, name: str) -> Value | None:
        return self.module.cls.find(name) if self.module.cls else None

    def _own(self, name: str, *args: Value) -> Value:
        hook = self.find(name)
        return self._m.call(hook, Call(self._site, [self.module, *args])) if hook else NONE

    def _notify(self, name: str, *args: Value) -> None:
        for callback in self._callbacks.items:
            if isinstance(callback, Object) and callback.cls and callback.cls.find(name):
                call = Call(self._site, [self._trainer, self.module, *args])
                self._m.call_method(callback, name, call)

    def hook(self, name: str, *args: Value) -> None:
        self._notify(name, *args)
        self._own(name, *args)

    def _setting(self, name: str) -> object:
        return identity(self._trainer.parts.get(name, NONE))

    def _index_for(self, hook: str, number: int) -> list[Value]:
        """Before version 2, these hooks were told which optimizer they ran for."""
        found = self.find(hook)
        names = [each.arg for each in found.syntax.args.args] if isinstance(found, Function) else []
        return [Const(number)] if "optimizer_idx" in names else []

    def run(self) -> None:
        m, module, stage = self._m, self.module, Const("fit")
        m.library_state[Fit, module] = self
        self._trainer.parts.update({CALLBACKS: self._callbacks, "lightning_module": module})
        module.guesses["trainer"] = self._trainer
        own = listed(self._own("configure_callbacks")).items
        self._callbacks.items = [*self._callbacks.items, *own]
        self._own("prepare_data")
        self.hook("setup", stage)
        self._own("configure_model" if self.find("configure_model") else "configure_sharded_model")
        self.optimizers = _optimizers_in(self._own("configure_optimizers")) or [Unknown()]
        m.library_state.update({(Fit, optimizer): self for optimizer in self.optimizers})
        self.hook("on_fit_start")
        is_checked = self._setting("num_sanity_val_steps") != 0 and not self._setting("barebones")
        if self._validates() and is_checked:
            self._notify("on_sanity_check_start")
            self._validate(loads=True)
            self._notify("on_sanity_check_end")
        self._loader = self._loader or self._own("train_dataloader")
        if self._validates() and not is_checked:
            self._own("val_dataloader")
        self.hook("on_train_start")
        loops.repeat(m, self._site, self._epoch)
        self.hook("on_train_end")
        self.hook("on_fit_end")
        self.hook("teardown", stage)

    def _epoch(self, index: Count) -> None:
        self.module.attributes["current_epoch"] = self._epoch_index = index
        self.hook("on_train_epoch_start")
        loops.repeat(self._m, self._site, self._batch)
        if self._validates():
            self._own("on_validation_model_zero_grad")
            self._validate(loads=False)
        self._own("training_epoch_end", self._m.unknown())
        self.hook("on_train_epoch_end")

    def _validates(self) -> bool:
        call = self._call
        has_data = call.get(2, "val_dataloaders", "datamodule") or self.find("val_dataloader")
        is_loader = isinstance(self._given, Unknown) and SHUFFLES in self._given.parts
        may_be_datamodule = not self._is_seen or call.spread or (self._given and not is_loader)
        return bool(self.find("validation_step") and (has_data or may_be_datamodule))

    def _validate(self, loads: bool) -> None:
        m = self._m
        enabled, m.grad_enabled = m.grad_enabled, False
        if loads:
            self._own("val_dataloader")
        modes = {
            each: each.attributes["training"] for _, each in module_tree.submodules(self.module)
        }
        if self.find("on_validation_model_eval"):
            self._own("on_validation_model_eval")
        else:
            for each in modes:
                each.attributes["training"] = Const(False)
        self.hook("on_validation_start")
        self.hook("on_validation_epoch_start")
        batch, index = self._transferred(m.unknown()), Count(0)
        self.hook("on_validation_batch_start", batch, index)
        outputs = self._own("validation_step", batch, index)
        self.hook("on_validation_batch_end", outputs, batch, index)
        self._own("validation_epoch_end", m.unknown())
        self.hook("on_validation_epoch_end")
        self.hook("on_validation_end")
        for each, mode in modes.items():
            each.attributes["training"] = mode
        self._own("on_validation_model_train")
        m.grad_enabled = enabled

    def _transferred(self, batch: Value) -> Value:
        for name in filter(self.find, TRANSFERS):
            batch = self._own(name, batch, *([plain()] if name == TRANSFERS[1] else []), Const(0))
        return batch

    def _loaded(self, index: Count) -> Value:
        loader = self._loader
        if isinstance(loader, Seq) and loader.kind == "loader":  # Its data has a graph.
            return loader.items[index.value % len(loader.items)]
        batch = access.share(loader) if isinstance(loader, Unknown) else self._m.unknown()
        batch.varies = True
        return batch

    def _batch(self, index: Count) -> None:
        m, module = self._m, self.module
        module.attributes["global_step"] = Count(self._steps)
        self._steps += 1
        batch = self._transferred(self._loaded(index))
        self.hook("on_train_batch_start", batch, index)
        outputs: Value = NONE
        if self._is_manual():
            outputs = self._own("training_step", batch, index)
        elif self._index_for("training_step", 0):
            for number, optimizer in enumerate(self.optimizers):
                untoggle = self.toggle(optimizer)
                outputs = self._optimise(number, batch, index)
                untoggle()
        else:
            outputs = self._optimise(0, batch, index)
        self.hook("on_train_batch_end", outputs, batch, index)
        if any(map(_is_unread, self._callbacks.items)):
            m.gap(self._site, [module, outputs])

    def _is_set_to_manual(self) -> bool | None:
        """None where the flag cannot be read."""
        flag = self._m.attribute(self.module, _AUTOMATIC, ast.Constant(None))
        return not flag.value if isinstance(flag, Const) else None

    def _is_manual(self) -> bool:
        is_set = self._is_set_to_manual()
        return _AUTOMATIC in self.module.attributes if is_set is None else is_set

    def _optimise(self, number: int, batch: Value, index: Count) -> Value:
        optimizer = self.optimizers[number]
        outputs: list[Value] = [NONE]

        def evaluate(call: Call) -> Value:
            outputs.append(self._closure(number, batch, index))
            return Tensor(scalar=True)

        closure = native.function(evaluate, self.module)
        if self.find("optimizer_step"):
            given = [optimizer, *self._index_for("optimizer_step", number), closure]
            self._own("optimizer_step", self._epoch_index, index, *given)
        else:
            self.step(optimizer, closure)
        self._own("lr_scheduler_step", plain(), NONE)
        return outputs[-1]

    def step(self, optimizer: Value, closure: Value) -> None:
        """`LightningModule.optimizer_step`"""
        m = self._m

        def once(_: object = None) -> None:
            m.call(closure, Call(self._site, []))
            if self._returned:
                before, m.execution = m.execution, self._returned
                optimizers.update(m, optimizer, self._returned.syntax)
                m.execution = before

        if isinstance(optimizer, Object) and optimizer.library == optimizers.REPEATING:
            loops.repeat(m, self._site, once)
        else:
            once()

    def _closure(self, number: int, batch: Value, index: Count) -> Value:
        m, optimizer = self._m, self.optimizers[number]
        first_event, self._returned = len(m.trace.events), None
        outputs = self._own(
            "training_step", batch, index, *self._index_for("training_step", number)
        )
        returned = m.last_return
        loss = outputs.items.get("loss", NONE) if isinstance(outputs, Dict) else outputs
        if is_none(loss) or returned is None or self._has_proved_manual(first_event):
            return outputs
        self._returned = returned
        self.hook("on_before_zero_grad", optimizer)
        if self.find("optimizer_zero_grad"):
            self._own("optimizer_zero_grad", self._epoch_index, index, optimizer, Const(number))
        else:
            optimizers.zero(m, optimizer, self._site)
        self.backward(Call(returned.syntax, [loss]), returned)
        self.hook("on_before_optimizer_step", optimizer)
        self._own("configure_gradient_clipping", optimizer)
        reported = Dict()
        if isinstance(outputs, Dict):
            reported.items, reported.keys = dict(outputs.items), dict(outputs.keys)
        reported.put(Const("loss"), Tensor(scalar=True))
        return reported

    def _has_proved_manual(self, first_event: int) -> bool:
        """A base class that cannot be read may have set the flag."""
        if (is_set := self._is_set_to_manual()) is not None:
            return is_set
        events = self._m.trace.events[first_event:]
        return any(isinstance(each, Backward) and each.framework for each in events)

    def backward(self, call: Call, returned: Execution | None = None) -> None:
        """Of what `training_step` has returned, or else for `manual_backward`."""
        m, loss = self._m, call.get(0, "loss") or NONE
        self.hook("on_before_backward", loss)
        if override := self.find("backward"):
            given = Call(self._site, call.args) if returned else call
            m.call(override, given.given([self.module, *call.args]))
        elif returned:
            autograd.differentiate(m, call.site, loss, execution=returned).framework = NAME
        else:
            autograd.by_framework(m, NAME, call)
        self.hook("on_after_backward")

    def before_step(self, optimizer: Value) -> None:
        """In automatic mode, the closure calls this hook."""
        if self._is_manual():
            self.hook("on_before_optimizer_step", optimizer)

    def toggle(self, optimizer: Value) -> Callable[[], None]:
        """Freezes what only the other optimizers train, and returns what undoes that."""
        owned = optimizers.leaves_of(optimizer) or []
        others = [
            leaf
            for other in self.optimizers
            if owned and other is not optimizer
            for leaf in optimizers.leaves_of(other) or module_tree.leaves_of(self._m, self.module)
            if leaf.requires_grad and leaf not in owned
        ]

        def set_trainable(trainable: bool = True) -> None:
            for leaf in others:
                leaf.requires_grad = trainable

        set_trainable(False)
        return set_trainable


def _is_unread(callback: Value) -> bool:
    return isinstance(callback, Unknown) and MARK not in callback.parts


def fit_of(m: Machine, value: Value) -> Fit | None:
    """The one that has this module or optimizer."""
    found = m.library_state.get((Fit, value))
    return found if isinstance(found, Fit) else None


def fit(m: Machine, trainer: Value, call: Call) -> bool:
    module = call.get(0, "model")
    if not (isinstance(module, Object) and module.cls and is_module_class(module.cls)):
        return False
    is_lightnings = isinstance(trainer, Unknown) and MARK in trainer.parts
    with m.assuming(KNOWN if is_lightnings else basis_of(m, module, call.site)):
        Fit(m, trainer, module, call).run()
    return True
