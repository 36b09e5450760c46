"""The calls that are known to do nothing but compute. Any other call may do anything."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from enum import Enum, auto

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.graph import Tensor, Unknown
from autofix_backward.facts.scopes import GradMode
from autofix_backward.facts.values import Const, Count, External, Method, Value
from autofix_backward.libraries.torch import transforms
from autofix_backward.libraries.torch.operations import LAYERS, OPERATIONS, RANDOM
from autofix_backward.queries.places import is_true
from autofix_backward.syntax import calls
from autofix_backward.syntax.calls import keyword_value


class CallEffect(Enum):
    COMPUTES = auto()
    SETS = auto()  # Binds a variable, an attribute or an entry.
    MUTATES = auto()  # Changes a tensor or a container in place.
    SWITCHES = auto()  # `train()` or `eval()`
    DRAWS = auto()
    ADVANCES = auto()  # Consumes an iterator, makes weights, or drives the training.
    REPORTS = auto()  # Leaves its arguments alone, but may do more than compute.
    UNREAD = auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BUILTINS = _names(
    """
    abs all any bool callable dict divmod enumerate float getattr hasattr int isinstance len list
    max min pow range reversed round set slice sorted str sum super tuple type zip
    contextlib.nullcontext functools.partial functools.wraps
    """
)
_PACKAGES = ("math.", "einops.", "torch.distributions.", "torch.nn.utils.rnn.", "torch.linalg.")
_OPERATION_PACKAGES = _names(
    "torch torch.nn.functional torch.fft torch.special torch.sparse torch.Tensor torch.cuda numpy"
)
_OTHER_FUNCTIONS = _names(
    """
    no_grad enable_grad autocast device is_grad_enabled is_available Variable Tensor FloatTensor
    checkpoint parameters_to_vector grad array OrderedDict
    """
)
_READING = _names(
    """
    get keys values items index count copy parameters named_parameters buffers named_buffers
    modules named_modules children named_children state_dict log_prob entropy cdf icdf
    requires_grad_ retain_grad flatten_parameters startswith endswith lower upper strip
    _asdict _replace
    """
)
_SAMPLING = RANDOM | _names("sample rsample sample_n uniform random exponential")
REPLACING_WEIGHTS = _names("load_state_dict reset_parameters")
_GENERATORS = ("random.", "numpy.random.")
_FLUSHES = ("sys.stdout.flush", "sys.stderr.flush")  # A second one changes no output.
READING_ENVIRONMENT = ("os.getenv", "os.environ.get")
_WATCHING = _names(
    """
    contextlib.nullcontext float int len logging.debug logging.info max min print round str
    time.monotonic time.perf_counter time.process_time time.time torch.cuda.synchronize
    """
)
_WALKS = ("parameters", "buffers")


def _of_function(name: str, call: ast.Call) -> CallEffect:
    package, _, last = name.rpartition(".")
    if name == "next":
        first = call.args[0] if call.args else None
        is_walk = isinstance(first, ast.Call) and getattr(first.func, "attr", "") in _WALKS
        return CallEffect.COMPUTES if is_walk else CallEffect.ADVANCES
    if name.startswith(_GENERATORS):
        return CallEffect.MUTATES if last == "shuffle" else CallEffect.DRAWS
    if name in _BUILTINS or name.startswith(_PACKAGES) or name in transforms.FUNCTIONS:
        return CallEffect.COMPUTES
    if name in _FLUSHES:
        return CallEffect.COMPUTES
    if name == "print" or name.startswith(("logging.", "time.", "os.")):
        return CallEffect.REPORTS
    if not name.startswith(("torch.", "numpy.")):
        return CallEffect.UNREAD
    is_in_place = getattr(keyword_value(call, "inplace"), "value", False)
    if last.endswith("_") or keyword_value(call, "out") or is_in_place:
        return CallEffect.MUTATES
    if last in LAYERS:
        return CallEffect.ADVANCES if LAYERS[last].weights else CallEffect.COMPUTES
    if last == "Parameter" or package.startswith("torch.optim"):
        return CallEffect.ADVANCES
    if last in RANDOM:
        return CallEffect.DRAWS
    if last in _OTHER_FUNCTIONS or (package in _OPERATION_PACKAGES and last in OPERATIONS):
        return CallEffect.COMPUTES
    return CallEffect.REPORTS if name.startswith("torch.") else CallEffect.UNREAD


def of_method(receiver: Value | None, name: str) -> CallEffect:
    """One that the user's code does not define. The receiver may be out of sight."""
    if isinstance(receiver, Object) and receiver.content and name in ("append", "extend", "update"):
        return CallEffect.MUTATES
    if name in _READING or isinstance(receiver, Const | Count):
        return CallEffect.COMPUTES
    if isinstance(receiver, Container):
        return CallEffect.MUTATES
    if name in ("train", "eval"):
        return CallEffect.SWITCHES
    if name in ("backward", "step", "zero_grad"):
        return CallEffect.ADVANCES
    if name.endswith("_") and not name.endswith("__"):
        return CallEffect.MUTATES
    if name in _SAMPLING:
        return CallEffect.DRAWS
    if name in OPERATIONS or (name in ("forward", "__call__") and is_layer(receiver)):
        return CallEffect.COMPUTES
    is_torchs = isinstance(receiver, Tensor) and not isinstance(receiver, Unknown)
    is_librarys = isinstance(receiver, Object) and receiver.library
    return CallEffect.REPORTS if is_torchs or is_librarys else CallEffect.UNREAD


def of_value(callee: Value | None, call: ast.Call) -> CallEffect:
    if isinstance(callee, External):
        return _of_function(callee.name, call)
    if isinstance(callee, Method):
        return of_method(callee.receiver, callee.name)
    # A constant is an optional layer that is None, on the branch that it rules out.
    computes = is_layer(callee) or isinstance(callee, Const | GradMode)
    return CallEffect.COMPUTES if computes else CallEffect.UNREAD


def only_watches(name: str) -> bool:
    """It has no bearing on what is computed after it."""
    return name in _WATCHING or name in _FLUSHES


def may_set_environment(tree: ast.AST) -> bool:
    """It does more with `os.environ` than look a variable up."""
    read: set[ast.AST] = set()
    for node in ast.walk(tree):  # A node comes before its parts.
        match node:
            case ast.Attribute(owner, "get") | ast.Subscript(owner, ctx=ast.Load()):
                read.add(owner)
            case ast.Attribute(attr=name) | ast.Name(name) | ast.alias(name, str()):
                if name in ("environ", "environb") and node not in read:
                    return True
    return False


def is_transformed(maker: ast.expr | None) -> bool:
    """`jacrev(f)` does what `f` does, which the run records as it happens."""
    return f"torch.func.{calls.callee(maker)}" in transforms.FUNCTIONS


def is_layer(value: Value | None) -> bool:
    """One of torch's own, or a sequence whose parts are judged as they run."""
    return isinstance(value, Object) and (value.library in LAYERS or value.library == "Sequential")


def in_place_layers(made: Iterable[ast.Call]) -> set[str]:
    """The kinds of layer that these calls build to overwrite their input. ReLU may do so twice."""
    return {
        name
        for call in made
        if (name := calls.callee(call)) in LAYERS and name != "ReLU" and not LAYERS[name].weights
        if any(map(is_true, [*call.args, keyword_value(call, "inplace")]))
    }


def first_layer(value: Value | None) -> str | None:
    while isinstance(value, Object) and value.library == "Sequential" and value.content:
        value = next(iter(value.content.entries().values()), None)
    return value.library if isinstance(value, Object) else None


def is_dropout(name: str) -> bool:
    return name.startswith("torch.") and "dropout" in name.rpartition(".")[2]


def fills_at_random(name: str) -> bool:
    """`normal_`"""
    return name.removesuffix("_") in _SAMPLING
