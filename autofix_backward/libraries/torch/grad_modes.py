"""`no_grad` and its kin: as context managers, as wrappers, and on an `ExitStack`."""

from __future__ import annotations

from collections.abc import Callable

from autofix_backward.facts.containers import Object
from autofix_backward.facts.events import ModeSwitch
from autofix_backward.facts.graph import Unknown, plain
from autofix_backward.facts.scopes import Function, GradMode
from autofix_backward.facts.values import NONE, Bound, Call, Method, Stream, Value
from autofix_backward.interpreter import contexts
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries import native
from autofix_backward.syntax.calls import positional

_Exit = Callable[[], object]


class _Mode(GradMode):
    """It also wraps what is no plain function: `torch.no_grad()(module)`."""

    __slots__ = ("_m",)

    def __init__(self, m: Machine, enabled: bool, restores: bool | None = None) -> None:
        super().__init__(enabled, restores)
        self._m = m

    def decorate(self, function: Value) -> Value:
        if not isinstance(function, (Object, Bound, Method, Unknown)):
            return super().decorate(function)

        def run(call: Call) -> Value:
            leave = _enter(self._m, GradMode(self.enabled))
            try:
                return self._m.call(function, call)
            finally:
                leave()

        return native.function(run, function)


def _enter(m: Machine, mode: GradMode) -> _Exit:
    before = m.grad_enabled if mode.restores is None else mode.restores
    m.grad_enabled = mode.enabled
    return lambda: setattr(m, "grad_enabled", before)


def no_grad(m: Machine, call: Call) -> Value:
    return _mode(m, call, False)


def enable_grad(m: Machine, call: Call) -> Value:
    return _mode(m, call, True)


def _mode(m: Machine, call: Call, enabled: bool) -> Value:
    first = call.get(0, "mode")
    if isinstance(first, (Function, Bound, Object)):
        return _Mode(m, enabled).decorate(first)
    if first is not None and not m.choices.truth(first, False):  # `inference_mode(False)`
        return _Mode(m, True)
    return _Mode(m, enabled)


def set_grad_enabled(m: Machine, call: Call) -> Value:
    """It acts at once, and is also a context manager."""
    before = m.grad_enabled
    m.grad_enabled = m.choices.truth(call.get(0, "mode") or NONE, True)
    m.trace.mode_switches.append(ModeSwitch(m.tick(), call.site, m.execution, m.grad_enabled))
    return _Mode(m, m.grad_enabled, restores=before)


class ExitStack(native.Context):
    __slots__ = ("_exits",)

    def __init__(self) -> None:
        super().__init__(lambda: self._close)
        self._exits: list[_Exit] = []

    def _close(self) -> None:
        while self._exits:
            self._exits.pop()()

    def method(self, m: Machine, name: str, call: Call) -> Value:
        first = call.get(0, "cm")
        if name in ("close", "__exit__"):
            self._close()
        elif name == "callback" and first:
            self._exits.append(lambda: m.call(first, call.given(call.args[1:])))
        elif name == "enter_context" and first:
            return self._enter(m, first, call)
        return self if name == "__enter__" else plain()

    def _enter(self, m: Machine, manager: Value, call: Call) -> Value:
        written = next(iter(positional(call.site)), None)
        if isinstance(manager, GradMode):
            self._exits.append(_enter(m, manager))
        elif isinstance(manager, native.Context):
            self._exits.append(manager.enter())
        elif isinstance(manager, Object) and manager.cls and manager.cls.find("__enter__"):
            leaving = Call(call.site, [NONE] * 3)
            self._exits.append(lambda: m.call_method(manager, "__exit__", leaving))
            return m.call_method(manager, "__enter__", Call(call.site, []))
        elif written and (isinstance(manager, Stream) or contexts.is_unread(m, written, manager)):
            # A generator cannot be left half run.
            before, m.basis = m.basis, m.basis | contexts.leaves_gradients_on(m, written)
            self._exits.append(lambda: setattr(m, "basis", before))
        return manager
