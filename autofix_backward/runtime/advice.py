"""What to do by hand, where only the kind of error is known."""

from __future__ import annotations

FOR_ERROR = {
    "freed": (
        "This backward reached a graph that an earlier one had freed. Look for a tensor that "
        "outlives a backward and is used again: a running loss, recurrent state, an output that "
        "is fed back, or a value computed before the loop. Detach it, or compute it again; "
        "`retain_graph=True` only hides the mistake."
    ),
    "updated": (
        "A tensor that this backward needs has changed since the forward. If an optimizer steps "
        "in between, step after the last backward, or run the forward again, and remove any "
        "`retain_graph=True` that let the old graph live. Otherwise look for an in-place "
        "operation, such as `+=` or `inplace=True`."
    ),
    "unwritable": (
        "This line changes a tensor in place that autograd does not let change. Put the update or "
        "initialisation of a leaf under `torch.no_grad()`. Within a forward, or for a view from "
        "`chunk`, `split` or `unbind`, compute a new tensor: `x = x + y` in place of `x += y`."
    ),
    "no_graph": (
        "This loss does not lead back to any weight. Look between the model and the loss for "
        "`.item()`, `.detach()`, `.data`, NumPy, `argmax` or `torch.tensor(...)`, for gradients "
        "that are switched off, and for a frozen model. `requires_grad = True` only hides the cut."
    ),
    "optimized_non_leaf": (
        "The optimizer was given a tensor that is computed from a leaf, as by `* 0.01` or "
        "`.to(device)`. Scale or convert it first, and ask for its gradient last."
    ),
    "flagged_non_leaf": (
        "This tensor is computed from others, and takes `requires_grad` from them. Remove the "
        "assignment, or use `.detach()` for a tensor without a graph."
    ),
    "unscaled_twice": (
        "Call `scaler.unscale_` once for each optimizer and step, after the last backward and "
        "before `scaler.step`, and call `scaler.update()` after each step."
    ),
}

WATCH = "`autofix run SCRIPT` watches the program itself, and names the cause."

CUT_OFF = (
    "This traceback ends inside a backward, before the error's message, so it was taken for a "
    "second backward through one graph. With its last line, autofix also follows its frames."
)

TORCHSCRIPT = (
    "The TorchScript model differentiates internally{where}, which frees the graph of each call, "
    "so one of its inputs still carries the previous call's graph."
)

FRESH_INPUT = "Pass a fresh input dict, not the last output, and detach what is fed back."

LIBTORCH = (
    "The caller is not Python, so there is nothing here to rewrite. In libtorch, build a fresh "
    "input dict (`c10::Dict`) for every call instead of passing the last output, and detach "
    "what is fed back: `pos = pos.detach().requires_grad_(true)`."
)

WRITTEN = (
    "Make that write out of place: `x = x + y` for `x += y`, `x = x.mul(y)` for `x.mul_(y)`, or "
    "`inplace=False`. Before an item assignment, or a write to a buffer, clone the tensor."
)

CHECKPOINT = (
    "With `use_reentrant=True`, each checkpointed segment runs a backward of its own, so two that "
    "use one tensor from outside free its graph twice. Pass `use_reentrant=False`."
)
