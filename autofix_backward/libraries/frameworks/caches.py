"""transformers' models, and the cache of keys and values that they read and fill in place."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from autofix_backward.facts.containers import Object, Seq, tensors_in
from autofix_backward.facts.graph import VIEW, Node, Tensor, Unknown, plain
from autofix_backward.facts.values import NONE, Call, Const, Value
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.interpreter import access
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.torch.nodes import derive

CACHE = "transformers.Cache"
LAYER = "transformers.CacheLayer"
FIELDS = ("keys", "values")
ARGUMENT = "past_key_values"
MARK = ("a model of", "transformers")  # A key of `parts` that no attribute or item has.
CLASSES = frozenset("DynamicCache StaticCache OffloadedCache HybridCache".split())
_MODEL = re.compile(
    r"transformers\.([a-z0-9_.]+\.)?(?!DataCollator)[A-Z]\w*(Model|For[A-Z]\w+)(?<!Output)"
    r"(\.from_pretrained|\.from_config)?"
)
_KEEP_GRAPHS = frozenset("crop reorder_cache batch_repeat_interleave batch_select_indices".split())
_OLD_FIELDS = ("key_cache", "value_cache")


def makes_model(name: str) -> bool:
    return _MODEL.fullmatch(name) is not None


def is_cache(value: Value | None) -> bool:
    return isinstance(value, Object) and value.library == CACHE


def build(m: Machine, call: Call) -> Object:
    """An empty one, or one of the given pairs. One layer stands for all."""
    given = [each for value in call.values for each in tensors_in(value) if each.node]
    cache, layer = Object(None, CACHE), Object(None, LAYER)
    cache.attributes["layers"] = Seq("list", [layer], is_open=True)
    cache.hidden[LAYER] = layer
    _fill(m, cache, given[0].node if given else None, call)
    return cache


def _layer(cache: Object) -> Object:
    layer = cache.hidden[LAYER]
    assert isinstance(layer, Object)
    return layer


def _fill(m: Machine, cache: Object, node: Node | None, call: Call) -> None:
    pair: list[Value] = [Tensor(node) for _ in FIELDS]
    for name, tensor in zip(FIELDS, pair, strict=True):
        access.set_attribute(m, _layer(cache), name, tensor, call.site)
    cache.content = Seq("list", [Seq("tuple", pair)], is_open=True)  # As old code iterates over it.


def _read(m: Machine, cache: Object, call: Call) -> Seq:
    return Seq("tuple", [m.attribute(_layer(cache), name, call.expression) for name in FIELDS])


def _is_marked(callee: Unknown | None) -> bool:
    return callee is not None and (MARK in callee.parts or _is_marked(callee.owner))


def model_method(m: Machine, model: Unknown, name: str) -> Value | None:
    if name not in ("generate", "get_input_embeddings") or not _is_marked(model):
        return None
    # Generation runs without gradients, and gives token ids.
    return m.unknown() if name == "generate" else access.part(m, model, name, None)


def _basis(m: Machine, callee: Unknown, call: Call) -> Basis | None:
    """What it takes for this call to fill a cache; None if it fills none."""
    given, flag = call.keywords.get(ARGUMENT), call.keywords.get("use_cache")
    if is_cache(given):
        return KNOWN
    if isinstance(flag, Const) and flag.value is False:
        return None
    if _is_marked(callee):
        return KNOWN if MARK in callee.parts or given or flag else None
    if given is None and flag is None:
        return None
    name = m.quoted(getattr(call.site, "func", call.site))
    return m.assume(Kind.TYPE, call.site, f"{name} is a model of transformers")


def invoke(m: Machine, callee: Unknown, call: Call, run: Callable[[Call], Value]) -> Value:
    """A call of what cannot be read, which `run` makes."""
    basis = _basis(m, callee, call) if callee.parts or callee.owner or call.keywords else None
    if basis is None:
        return run(call)
    cache = call.keywords.get(ARGUMENT)
    past: list[Tensor] = []
    if isinstance(cache, Object) and is_cache(cache):
        past = [each for each in tensors_in(_read(m, cache, call)) if each.node]
        call = call.given(call.args, call.keywords | {ARGUMENT: NONE})
        call.discarded = False
    else:
        cache = build(m, call.given([], {}))
    output = run(call)
    if isinstance(output, Unknown) and not output.is_plain:
        if past:  # Unlike its other arguments, the cache is known to be attended to.
            output.node = derive(m, call.site, "attention", [output, *past], True)
        node = output.node
        if basis and (node := derive(m, call.site, VIEW, [output], False)):
            node.basis |= basis
        _fill(m, cache, node, call)
        output.parts[ARGUMENT] = cache
    return output


def method(m: Machine, cache: Object, name: str, call: Call) -> Value:
    if name in ("detach", "detach_", "clone", "item"):
        return m.other_error(call.site)
    if name.startswith("get_"):
        return plain(m.pass_start > 0)
    if name == "to_legacy_cache":
        return Seq("tuple", [_read(m, cache, call)], is_open=True)
    if name in _KEEP_GRAPHS:
        return NONE
    _lose_sight(m, cache, call)
    return m.unknown()


def attribute(m: Machine, cache: Object, name: str, site: ast.expr) -> None:
    """Versions before 4.56 keep the tensors in two lists, which are not followed."""
    if name in _OLD_FIELDS:
        _lose_sight(m, cache, Call(site, []))


def _lose_sight(m: Machine, cache: Object, call: Call) -> None:
    m.gap(call.site, [_read(m, cache, call), *call.values])
    _fill(m, cache, None, call)
