"""The one list of the rules. A rule's page is `<family>/<name>.md` in this folder.

They stand apart from the rules' logic, which a clean file never loads.
"""

from autofix_backward.findings import Rule


def _reuse(code: str, name: str, summary: str, trigger: str = "has_reuse") -> Rule:
    return Rule(code, name, "error", summary, "reuse", trigger)


def _order(code: str, name: str, summary: str, trigger: str) -> Rule:
    return Rule(code, name, "warning", summary, "order", trigger)


UNUSED_NOQA = Rule(
    "AB901",
    "unused-noqa",
    "warning",
    "A `# noqa` comment suppresses nothing. Off unless it is named.",
    family="comments",
    trigger="",
    reads="comments",
)
RULES = (
    _reuse("AB001", "accumulated-loss", "A sum or a list of losses grows across backward calls."),
    _reuse(
        "AB002", "carried-state", "Recurrent state carries the previous step's graph into the next."
    ),
    _reuse("AB003", "stale-forward", "One forward pass feeds a later backward."),
    _reuse(
        "AB004",
        "shared-forward",
        "Two losses share one forward pass.",
        trigger="has_reuse_or_checkpoint",
    ),
    _reuse(
        "AB005", "hoisted-graph", "A tensor with a graph is built once, and used in every step."
    ),
    _reuse(
        "AB006",
        "fed-back-output",
        "One step's result becomes a later step's input, with its graph.",
    ),
    _reuse(
        "AB007",
        "double-backward",
        "One loss is differentiated twice, by your code and by a framework.",
    ),
    Rule(
        "AB008",
        "graph-leak",
        "warning",
        "A logged value keeps every step's graph alive.",
        family="memory",
        trigger="growing_stores",
    ),
    Rule(
        "AB009",
        "needless-retain-graph",
        "warning",
        "`retain_graph=True` keeps a graph that no later backward reaches.",
        family="memory",
        trigger="retains_a_graph",
    ),
    Rule(
        "AB010",
        "duplicate-optimizer-hook",
        "error",
        "An mmcv configuration installs two optimizer hooks, and each calls backward.",
        family="mmcv",
        trigger="names_an_optimizer_hook",
        reads="text",
    ),
    Rule(
        "AB101",
        "overwritten-tensor",
        "error",
        "A tensor that the backward needs is changed in place.",
        family="inplace",
        trigger="overwrites_a_saved_tensor",
    ),
    Rule(
        "AB102",
        "written-leaf",
        "error",
        "A leaf that requires grad is changed in place.",
        family="inplace",
        trigger="writes_a_leaf",
    ),
    Rule(
        "AB103",
        "written-view",
        "error",
        "A view from `chunk`, `split` or `unbind` is changed in place.",
        family="inplace",
        trigger="writes_a_part",
    ),
    _order(
        "AB201",
        "missing-zero-grad",
        "A step applies the gradients of earlier steps again.",
        "steps_uncleared",
    ),
    _order(
        "AB202",
        "leftover-gradients",
        "A step includes what another network's backward has left.",
        "steps_uncleared",
    ),
    _order(
        "AB203", "early-zero-grad", "Gradients are cleared before their step.", "discards_gradients"
    ),
    _order(
        "AB204",
        "step-before-backward",
        "A step only ever sees empty gradients.",
        "discards_gradients",
    ),
    _order(
        "AB205",
        "missing-step",
        "An optimizer's gradients are computed, and it never steps.",
        "leaves_an_optimizer_idle",
    ),
    Rule(
        "AB206",
        "uncalled-method",
        "warning",
        "`step`, `zero_grad` or `backward` is named, and not called.",
        family="order",
        trigger="names_an_update_method",
        reads="text",
    ),
    _order(
        "AB207",
        "misplaced-clip",
        "Gradients are clipped before the backward, or after the step.",
        "clips_out_of_turn",
    ),
    _order(
        "AB208",
        "clip-before-unscale",
        "Gradients are clipped while they carry a scaler's factor.",
        "clips_scaled_gradients",
    ),
    Rule(
        "AB301",
        "cut-loss",
        "error",
        "A loss has lost its graph on the way from the weights.",
        "cut",
        "lacks_a_graph",
    ),
    Rule(
        "AB302",
        "hidden-cut",
        "warning",
        "A cut raises nothing, but the weights behind it never get a gradient.",
        "cut",
        "rebuilds_a_cut_value",
    ),
    Rule(
        "AB303",
        "dead-term",
        "warning",
        "A term is added to the loss without its graph.",
        "cut",
        "adds_a_cut_value",
    ),
    Rule(
        "AB304",
        "grad-mode-left-off",
        "error",
        "`set_grad_enabled(False)` is still in force when training goes on.",
        "cut",
        "lacks_a_graph",
    ),
    Rule(
        "AB305",
        "frozen-weights",
        "error",
        "Nothing behind a loss asks for a gradient.",
        "cut",
        "lacks_a_graph",
    ),
    Rule(
        "AB401",
        "unregistered-weights",
        "warning",
        "A module keeps layers or weights where `parameters()` does not look.",
        "untrained",
        "has_weights_left_out",
    ),
    Rule(
        "AB402",
        "non-leaf-parameter",
        "error",
        "A tensor that is meant to learn is no leaf.",
        "untrained",
        "may_have_a_non_leaf",
    ),
    Rule(
        "AB403",
        "replaced-after-optimizer",
        "warning",
        "A layer or a tensor is replaced after the optimizer was built.",
        "untrained",
        "has_weights_left_out",
    ),
    Rule(
        "AB404",
        "layer-made-in-forward",
        "warning",
        "Each forward makes a new layer, which no optimizer holds.",
        "untrained",
        "has_weights_left_out",
    ),
    Rule(
        "AB405",
        "wrong-optimizer",
        "warning",
        "An optimizer holds none of the weights that its backward reaches.",
        "untrained",
        "has_weights_left_out",
    ),
    UNUSED_NOQA,
)
