"""Finds what makes code run in another mode at one place than at another, as `autocast` does."""

from __future__ import annotations

import ast
from collections.abc import Collection, Hashable, Iterator, Sequence

from autofix_backward.facts.events import Update
from autofix_backward.facts.executions import Execution, Frame
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import External, Value
from autofix_backward.project.source import Source
from autofix_backward.queries import gaps
from autofix_backward.queries.effects import purity
from autofix_backward.queries.effects.contexts import only_watches
from autofix_backward.queries.lookup import Lookup, is_always
from autofix_backward.queries.places import Location, body_of, frames, locate, walk
from autofix_backward.queries.run import Run
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import arguments, callee, keyword_value, last_name
from autofix_backward.syntax.nesting import nesting_of
from autofix_backward.syntax.origins import origin
from autofix_backward.syntax.scanning import statements_in

# A run follows the grad mode, so a repair that loses a gradient to it is rejected.
_NEUTRAL = frozenset(
    """
    torch.enable_grad torch.no_grad torch.set_grad_enabled torch.autograd.enable_grad
    torch.autograd.no_grad torch.autograd.set_grad_enabled torch.autograd.detect_anomaly
    torch.autograd.set_detect_anomaly torch.profiler.record_function torch.profiler.profile
    torch.autograd.profiler.record_function contextlib.nullcontext functools.wraps open
    staticmethod classmethod property typing.override typing.final tqdm.tqdm tqdm.trange
    tqdm.auto.tqdm tqdm.auto.trange contextlib.contextmanager
    """.split()
)
_SETTERS = ("set_autocast", "set_default_", "set_float32_matmul", "enter_context", "__enter__")
_CONFIGURED_TRAINERS = ("from_argparse_args", "LightningCLI")
_FULL_PRECISION = (32, "32", "32-true")


def differences(
    paths: Sequence[Run],
    lookup: Lookup,
    old: Execution,
    new: Execution,
    repeated: Collection[ast.AST] = (),
) -> list[Location]:
    """What holds for only one of two statements, each time that one runs after the other.

    `repeated` are the `with` statements around the old one that go with it.
    """
    found: list[Location] = []
    ran = gaps.statements_run(paths)
    for run in dict.fromkeys([lookup.run, *paths]):
        own = lookup if run is lookup.run else Lookup(run)
        pairs = {(_way(old), _way(new)): (old, new)} if own is lookup else {}
        for later in run.history.executions(new.syntax):
            earlier = [x for x in run.history.executions(old.syntax) if x.start <= later.start]
            if earlier and not later.is_pass:
                pairs.setdefault((_way(earlier[-1]), _way(later)), (earlier[-1], later))
        for first, second in pairs.values():
            found += _of_blocks(own, first, second, repeated)
            found += _of_functions(own, first, second, ran)
            found += _of_calls(run, first, second)
            found += _of_flags(run, first, second)
    return list(dict.fromkeys(found))


def _way(execution: Execution) -> Hashable:
    return tuple(each.syntax for each in execution.outwards())


def _blocks(execution: Execution, own: Frame) -> dict[Hashable, Execution]:
    """A `with` in a helper may set another mode for each of its callers."""
    return {
        each.syntax if each.frame.function is own.function else _way(each): each
        for each in execution.outwards()
        if isinstance(each.syntax, ast.With | ast.AsyncWith) and each is not execution
    }


def _of_blocks(
    lookup: Lookup, old: Execution, new: Execution, repeated: Collection[ast.AST]
) -> Iterator[Location]:
    before, after = _blocks(old, old.frame), _blocks(new, old.frame)
    for key, block in (before | after).items():
        managers = _managers(block.source, block.syntax)
        if key in before and key in after:
            if before[key] is after[key] and lookup.run.history.events(
                Update, old.start, new.start
            ):
                yield from (each for each in managers if _keeps_casts(each.syntax))
        elif managers and not (key in before and block.syntax in repeated):
            if not (isinstance(block.syntax, ast.With) and only_watches(lookup, block)):
                yield from managers


def _keeps_casts(manager: ast.AST) -> bool:
    """Until it ends, `autocast` goes on using its first copy of each weight."""
    is_off = getattr(keyword_value(manager, "cache_enabled"), "value", True) is False
    return callee(manager) == "autocast" and not is_off


def _managers(source: Source, statement: ast.AST) -> list[Location]:
    """Those of a `with` that may set a mode."""
    written = (each.context_expr for each in getattr(statement, "items", ()))
    return [Location(source, each) for each in written if not _is_neutral(source, each)]


def _is_neutral(source: Source, expression: ast.expr) -> bool:
    return origin(source.tree, getattr(expression, "func", expression)) in _NEUTRAL


def _of_functions(
    lookup: Lookup, old: Execution, new: Execution, ran: set[ast.AST]
) -> Iterator[Location]:
    before, after = ({x.function.syntax: x for x in frames(y) if x.function} for y in (old, new))
    calls = {frame.call for frame in (*before.values(), *after.values())}
    for function, frame in (before | after).items():
        if function not in before or function not in after:
            yield from (x for x in _wrappers(frame) if not _passes_on(lookup, frame, x, calls))
    # `if amp: with autocast(): closure()`, on a branch that no run took.
    called = {last_name(getattr(each, "func", None)) for each in calls} - {""}
    for frame in dict.fromkeys([*frames(old), *frames(new)]) if before != after else ():
        for statement in statements_in(body_of(frame), nested=False):
            if isinstance(statement, ast.With) and statement not in ran:
                if not called.isdisjoint(map(callee, walk(statement.body))):
                    yield from _managers(frame.module.source, statement)


def unfollowed_wrappers(lookup: Lookup, execution: Execution, frame: Frame) -> Iterator[Location]:
    """The program's decorators of that frame whose code did not run, as a `contextmanager`'s."""
    around = frames(execution)
    ran = {each.function.syntax for each in around if each.function}
    for wrapper in _wrappers(frame):
        written, decorator = _decorator(lookup, frame, wrapper)
        if isinstance(decorator, Function) and not ran.isdisjoint(ast.walk(decorator.syntax)):
            continue
        is_torchs = origin(wrapper.source.tree, written).startswith("torch.")
        if not (is_torchs or _passes_on(lookup, frame, wrapper, {x.call for x in around})):
            yield wrapper


def _wrappers(frame: Frame) -> Iterator[Location]:
    """Its decorators, and those that are applied by hand: `step = autocast("cpu")(step)`."""
    assert frame.function
    source, function = frame.module.source, frame.function.syntax
    yield from (Location(source, each) for each in getattr(function, "decorator_list", ()))
    name, nesting = getattr(function, "name", "<lambda>"), nesting_of(source.tree)
    for mention in nesting.named.get(name, ()):
        call = nesting.parents[mention]
        if isinstance(call, ast.Call) and mention in call.args[:1]:
            target, _ = names.assignment(nesting.parents[call]) or (None, None)
            if isinstance(call.func, ast.Call) or last_name(target) == name:
                yield Location(source, call.func)


def _decorator(lookup: Lookup, frame: Frame, wrapper: Location) -> tuple[ast.expr, Value | None]:
    """As it is written, without its arguments, and what that stands for."""
    assert frame.function and isinstance(wrapper.syntax, ast.expr)
    written = getattr(wrapper.syntax, "func", wrapper.syntax)
    return written, lookup.value(frame.function.closure, written, frame.start)


def _passes_on(lookup: Lookup, frame: Frame, wrapper: Location, calls: Collection[object]) -> bool:
    """On every branch, the wrapper at most watches the call that it passes on."""
    assert isinstance(wrapper.syntax, ast.expr)
    if _is_neutral(wrapper.source, wrapper.syntax):
        return True
    written, decorator = _decorator(lookup, frame, wrapper)
    if not isinstance(decorator, Function):
        return False
    if not is_always(Execution(written, frame, None, frame.start), written, decorator):
        return False
    source, code = decorator.module.source, list(ast.walk(decorator.syntax))
    passed = {getattr(x.func, "id", None) for x in code if isinstance(x, ast.Call) and x in calls}
    passed &= {each.arg for each in code if isinstance(each, ast.arg)}

    def watches(node: ast.AST) -> bool:
        match node:
            case ast.Call(func):
                if getattr(func, "id", "") in passed or last_name(func) == "append":
                    return True
                is_given_it = any(getattr(x, "id", "") in passed for x in arguments(node))
                name = origin(source.tree, func)
                is_known = purity.only_watches(name) or name == "time.sleep"
                return _is_neutral(source, func) or (is_known and not is_given_it)
            case ast.FunctionDef(decorator_list=decorators):
                return all(_is_neutral(source, each) for each in decorators)
            case ast.Attribute():
                return not names.is_target(node)
        return not _managers(source, node)

    return all(map(watches, code))


def _of_calls(run: Run, old: Execution, new: Execution) -> Iterator[Location]:
    is_elsewhere = old.frame.function is not new.frame.function
    for execution, call, target in run.trace.calls:
        is_set = old.start < execution.start < new.start and callee(call).startswith(_SETTERS)
        if is_set or (is_elsewhere and isinstance(target, External) and _may_cast_in_steps(call)):
            yield locate(execution, call)


def _may_cast_in_steps(call: ast.Call) -> bool:
    """Lightning does so in no other hook. Its options may come from a dict or a command line."""
    if callee(call) != "Trainer":
        return callee(call) in _CONFIGURED_TRAINERS
    precision = keyword_value(call, "precision")
    is_mixed = precision is not None and getattr(precision, "value", None) not in _FULL_PRECISION
    return is_mixed or any(each.arg in (None, "plugins") for each in call.keywords)


def _of_flags(run: Run, old: Execution, new: Execution) -> Iterator[Location]:
    """`torch.backends.cuda.matmul.allow_tf32 = True`"""
    for store in run.trace.stores:
        if old.start < store.time < new.start and isinstance(store.holder, External):
            if store.holder.name.startswith("torch.backends"):
                yield locate(store.execution)
