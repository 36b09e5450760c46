"""Python's built-in functions, and the standard library's that pass values along."""

from __future__ import annotations

import ast
import copy

from autofix_backward.facts.containers import (
    Container,
    Dict,
    Object,
    Seq,
    Super,
    holds_graph,
    identity,
)
from autofix_backward.facts.graph import NUMBER, PLAIN, Condition, Tensor, Unknown, plain
from autofix_backward.facts.scopes import Class, Function, Import, Module, Scope
from autofix_backward.facts.values import (
    NONE,
    Bound,
    Call,
    Const,
    Count,
    Value,
    boolean,
    text_of,
)
from autofix_backward.interpreter import access, arithmetic, loops, names, picks
from autofix_backward.interpreter.machine import Machine, Model
from autofix_backward.libraries import native
from autofix_backward.libraries.native import first_argument, start_worker
from autofix_backward.libraries.python import containers, draws, instances, iterables
from autofix_backward.libraries.torch import copying, tensors
from autofix_backward.libraries.torch.memory import cuts


def _dict(m: Machine, call: Call) -> Dict:
    entries = Dict()
    containers.dict_method(m, entries, "update", call)
    return entries


def _defaultdict(m: Machine, call: Call) -> Value:
    entries = Dict()
    entries.factory = call.get(0)
    return entries


def _namespace(m: Machine, call: Call) -> Value:
    holder = Object()
    for name, value in call.keywords.items():
        access.set_attribute(m, holder, name, value, call.site)
    return holder


def _namedtuple(m: Machine, call: Call) -> Value:
    cls = Class(text_of(call.get(0)) or "", m.frame.module)
    cls.libraries = ["typing.NamedTuple"]
    fields = call.get(1, "field_names") or NONE
    if isinstance(fields, Seq):
        cls.fields = [text_of(field) or "" for field in fields.items]
    else:
        cls.fields = (text_of(fields) or "").replace(",", " ").split()
    return cls


def _field(m: Machine, call: Call) -> Value:
    factory = call.keywords.get("default_factory")
    return Bound(factory, []) if factory else call.keywords.get("default") or m.unknown()


def _number(m: Machine, call: Call) -> Value:
    given = call.get(0) or Const(0)
    if isinstance(given, Count) or isinstance(getattr(given, "value", None), (int, float)):
        return given
    varies = m.pass_start > 0 and getattr(given, "varies", True)
    number = Unknown(NUMBER, varies, m.choices.term("number", identity(given)))
    return cuts.cut(m, number, "float", tensors.operands_of([given]), call.site)


def _absolute(m: Machine, call: Call) -> Value:
    given = call.get(0) or NONE
    if arithmetic.is_tensor_like(given):
        return tensors.apply(m, "abs", call)
    return arithmetic.symbolic(m, "abs", given)


def _bool(m: Machine, call: Call) -> Value:
    return Condition("and", tuple(call.args))


def _super(m: Machine, call: Call) -> Value:
    function, receiver = m.frame.function, m.frame.receiver
    if function and function.cls and isinstance(receiver, Object):
        return Super(receiver, function.cls)
    return m.unknown()


def _getattr(m: Machine, call: Call) -> Value:
    owner, name, default = call.get(0) or NONE, call.get(1) or NONE, call.get(2)
    if not isinstance(call.site, ast.expr):
        return picks.by_name(m)
    if (
        default is not None
        and text_of(name)
        and identity(instances.has_attribute(m, call)) is False
    ):
        return default
    return access.variable(m, owner, name, call.site)


def _evaluate(m: Machine, call: Call) -> Value:
    """Only the name of a class or a function."""
    source = first_argument(m, call)
    is_name = (text_of(source) or "_").isidentifier() and isinstance(call.site, ast.expr)
    found = _getattr(m, call.given([m.frame.module, source], {})) if is_name else NONE
    return found if isinstance(found, (Class, Function)) else plain(m.pass_start > 0)


def _setattr(m: Machine, call: Call) -> Value:
    if len(call.args) == 3:
        owner, name, value = call.args
        access.set_attribute(m, owner, text_of(name) or f"#{m.tick()}", value, call.site)
    return NONE


def _copy(m: Machine, call: Call) -> Value:
    given = first_argument(m, call)
    if isinstance(given, Container):
        return m.call_method(given, "copy", call.given([]))
    if isinstance(given, Object):
        twin = copy.copy(given)
        twin.attributes = dict(given.attributes)
        return twin
    return Tensor() if holds_graph(given) else given


def _replace(m: Machine, call: Call) -> Value:
    if not isinstance(call.get(0), Object):
        return m.unknown()
    twin = _copy(m, call)
    for name, value in call.keywords.items():
        access.set_attribute(m, twin, name, value, call.site)
    return twin


def _attribute_dict(m: Machine, call: Call) -> Value:
    if call.spread or any(not isinstance(each, Dict) for each in call.args):
        return m.unknown()  # A configuration.
    holder = Object()
    holder.content = _dict(m, call)
    return holder


def _partial(m: Machine, call: Call) -> Value:
    return Bound(call.args[0], call.args[1:], call.keywords) if call.args else m.unknown()


def _variables(m: Machine, scope: Scope) -> Value:
    """It lists only the names: a logger that is given `locals()` keeps no graph."""
    if isinstance(scope, Module) and scope.stars:
        return m.unknown()
    keys = [*scope.variables, *(scope.deferred if isinstance(scope, Module) else ())]
    return access.variables(scope, {name: m.unknown() for name in keys})


def _vars(m: Machine, call: Call) -> Value:
    owner = call.get(0)
    if isinstance(owner, Object):
        return access.variables(owner, owner.attributes)
    return plain(m.pass_start > 0) if owner else _variables(m, m.frame.scope)


def _str(m: Machine, call: Call) -> Value:
    given = call.get(0) or Const("")
    if isinstance(given, (Const, Count)):
        return Const(str(given.value))
    term = m.choices.term("str", identity(given))
    return Unknown(PLAIN, m.pass_start > 0 and getattr(given, "varies", True), term)


def _from_keys(m: Machine, call: Call) -> Value:
    keys = loops.items_of(m, first_argument(m, call), call.site)
    entries = Dict(keys.open)
    for key in keys.items:
        access.set_item(m, entries, key, call.get(1) or NONE, call.site)
    return entries


def _item_getter(m: Machine, call: Call) -> Value:
    def get(given: Call) -> Value:
        found = [
            access.item(m, first_argument(m, given), key, given.expression) for key in call.args
        ]
        return found[0] if len(found) == 1 else Seq("tuple", found)

    return native.function(get)


def _import_module(m: Machine, call: Call) -> Value:
    name = text_of(call.get(0, "name"))
    if not name or name.startswith("."):
        return picks.by_name(m)
    return names.resolve(m, Import(m.frame.module.source.path, name, 0, None))


FUNCTIONS: dict[str, Model] = {
    **draws.FUNCTIONS,
    **iterables.FUNCTIONS,
    "abs": _absolute,
    "bool": _bool,
    "callable": lambda m, call: boolean(identity(call.get(0) or NONE) is not None),
    "dict": _dict,
    "dict.fromkeys": _from_keys,
    "eval": _evaluate,
    "float": _number,
    "getattr": _getattr,
    "globals": lambda m, call: _variables(m, m.frame.module),
    "hasattr": instances.has_attribute,
    "int": _number,
    "isinstance": instances.is_instance,
    "locals": _vars,
    "object.__getattribute__": _getattr,
    "object.__setattr__": _setattr,
    "setattr": _setattr,
    "str": _str,
    "super": _super,
    "type": instances.type_of,
    "vars": _vars,
    "argparse.Namespace": _namespace,
    "collections.OrderedDict": _dict,
    "collections.defaultdict": _defaultdict,
    "collections.namedtuple": _namedtuple,
    "copy.copy": _copy,
    "copy.deepcopy": lambda m, call: copying.clone(m, first_argument(m, call), {}),
    "dataclasses.field": _field,
    "dataclasses.replace": _replace,
    "easydict.EasyDict": _attribute_dict,
    "munch.Munch": _attribute_dict,
    "functools.partial": _partial,
    "importlib.import_module": _import_module,
    "operator.itemgetter": _item_getter,
    "types.MethodType": _partial,
    "types.SimpleNamespace": _namespace,
    "typing.cast": lambda m, call: call.get(1) or m.unknown(),
    "multiprocessing.Process": start_worker,
    "scipy.optimize.fmin_l_bfgs_b": native.minimise,
    "scipy.optimize.minimize": native.minimise,
    "threading.local": _namespace,
    "threading.Thread": start_worker,
}
