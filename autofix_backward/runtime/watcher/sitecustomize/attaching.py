"""How to get between a program and torch: at each backward call, and at each optimizer step."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PARAMETERS = {
    "backward": "tensors grad_tensors retain_graph create_graph grad_variables inputs",
    "grad": "outputs inputs grad_outputs retain_graph create_graph",
}


def replace_in_autograd(torch: Any, name: str, wrapper: Callable[..., Any]) -> None:
    from functools import wraps

    setattr(torch.autograd, name, wraps(getattr(torch.autograd, name))(wrapper))
    builtins = sys.modules.get("torch.jit._builtins")
    if builtins is not None:  # Or `torch.jit.script` would try to compile the wrapper.
        builtins._register_builtin(wrapper, "aten::" + name)


def rereadable(args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """In `grad(loss, model.parameters())`, both torch and the watcher need the items."""

    def kept(value: Any) -> Any:
        return tuple(value) if hasattr(type(value), "__next__") else value

    return [kept(each) for each in args], {key: kept(each) for key, each in kwargs.items()}


def by_name(name: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(PARAMETERS[name].split(), args), **kwargs)  # noqa: B905


def is_in_backward(torch: Any) -> bool:
    return hasattr(torch._C, "_current_graph_task_id") and torch._C._current_graph_task_id() != -1


def compile_test(torch: Any) -> Callable[[], bool]:
    """torch's own function, which dynamo replaces by `True` and so skips the rest of a hook."""
    return getattr(getattr(torch, "compiler", None), "is_compiling", bool)


def hook_steps(before: Callable[..., None], after: Callable[..., None]) -> None:
    module = sys.modules["torch.optim.optimizer"]
    if hasattr(module, "register_optimizer_step_pre_hook"):
        module.register_optimizer_step_pre_hook(before)
        module.register_optimizer_step_post_hook(after)


def drop_own_frame(error: BaseException) -> None:
    """From Python 3.11 on, this keeps a wrapper out of the program's traceback."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
