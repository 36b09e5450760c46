"""Tells a listener of each backward call and optimizer step, for `--steps` and `--verify`."""

from __future__ import annotations

import os
import sys

from .attaching import (
    PARAMETERS,
    by_name,
    compile_test,
    drop_own_frame,
    hook_steps,
    is_in_backward,
    replace_in_autograd,
    rereadable,
)
from .errors import is_from_a_signal
from .files import save
from .graphs import nodes_run, outputs_of, roots_of, tensors_in, walk_graph

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .files import UserFiles


class BackwardCall:
    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self.arguments = arguments  # A listener may change them.
        self.accumulates = name == "backward"
        self.outputs, self.roots = outputs_of(arguments), roots_of(arguments)
        edges, leaves = walk_graph(self.roots)
        ran, wanted = nodes_run(arguments, edges, leaves), arguments.get("inputs")
        self.weights = [leaf.variable for leaf in leaves] if wanted is None else tensors_in(wanted)
        self.nodes = {node: inputs for node, inputs in edges.items() if inputs and node in ran}


class Listener:
    """Its own faults never reach the program: they set `broken`, and end the listening."""

    def __init__(self, torch: Any, files: UserFiles) -> None:
        from weakref import WeakSet

        self.torch = torch
        self.files = files
        self.optimizers: WeakSet[Any] = WeakSet()
        self.steps = 0
        self.listens = True
        self.broken: str | None = None
        self._is_compiling = compile_test(torch)
        for name in PARAMETERS:
            self._wrap(name)
        self._hook_optimizers()

    def before_backward(self, call: BackwardCall) -> None: ...

    def after_backward(self, call: BackwardCall, result: Any, error: object) -> None: ...

    def holds(self, weights: list[Any]) -> None: ...

    def before_step(self, optimizer: Any) -> None: ...

    def after_step(self, optimizer: Any) -> None: ...

    def may_stop(self) -> None: ...

    def tell(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if not self.listens:
            return None
        try:
            with self.torch._C.DisableTorchFunction(), self.torch.no_grad():
                return method(*arguments)
        except Exception as error:
            if is_from_a_signal(error):
                raise
            self.listens, self.broken = False, f"{type(error).__name__}: {error}"
            return None

    def stack(self) -> list[tuple[str, int]]:
        return [entry[:2] for entry in self.files.stack(self.files.frames(sys._getframe()))]

    def write(self, folder: str, data: dict[str, Any]) -> None:
        save(folder, os.environ.get("RANK", "0"), dict(data, broken=self.broken))

    def _wrap(self, name: str) -> None:
        original = getattr(self.torch.autograd, name)
        is_transformed = getattr(self.torch._C, "_are_functorch_transforms_active", bool)

        def heard(*args: Any, **kwargs: Any) -> Any:
            call = result = failure = None
            if self.listens and not is_in_backward(self.torch) and not is_transformed():
                args, kwargs = rereadable(args, kwargs)
                given = by_name(name, args, kwargs)
                call = self.tell(BackwardCall, name, given) if len(given) >= len(args) else None
            if call:
                self.tell(self.before_backward, call)
                args, kwargs = (), call.arguments
            try:
                result = original(*args, **kwargs)
                return result
            except BaseException as error:
                failure = error
                drop_own_frame(error)
                raise
            finally:
                if call:
                    self.tell(self.after_backward, call, result, failure)
                failure = None

        replace_in_autograd(self.torch, name, heard)

    def _hook_optimizers(self) -> None:
        from functools import wraps

        module = sys.modules["torch.optim.optimizer"]
        original = module.Optimizer.add_param_group

        @wraps(original)
        def add_param_group(optimizer: Any, param_group: Any) -> None:
            try:
                original(optimizer, param_group)
            except BaseException as error:
                drop_own_frame(error)
                raise
            self.tell(self.optimizers.add, optimizer)
            self.tell(self.holds, optimizer.param_groups[-1]["params"])

        def before(optimizer: Any, *_: Any) -> None:
            # One that wraps another, or calls its base class, makes a single step.
            if not self._is_compiling() and not _is_within_a_step():
                self.tell(self.optimizers.add, optimizer)
                self.tell(self.before_step, optimizer)

        def after(optimizer: Any, *_: Any) -> None:
            if not self._is_compiling() and not _is_within_a_step():
                self.steps += 1
                self.tell(self.after_step, optimizer)
                self.may_stop()

        module.Optimizer.add_param_group = add_param_group
        hook_steps(before, after)


def _is_within_a_step() -> bool:
    """Whether the wrapper that calls this hook runs under itself."""
    wrapper = sys._getframe(2)
    frame = wrapper.f_back
    while frame is not None and frame.f_code is not wrapper.f_code:
        frame = frame.f_back
    return frame is not None


def has_gradient(weight: Any) -> bool:
    gradient = weight.grad if weight.is_leaf else None
    return gradient is not None and (gradient.is_sparse or bool(gradient.any()))
