"""Attaches to torch, and starts the report as the program ends."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time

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
from .errors import is_explained
from .files import UserFiles, is_own, own_modules, save
from .history import ThreadHistory
from .recorder import RECORD, Recorder
from .steps import STEPS, StepLimit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import CodeType, ModuleType
    from typing import Any


WATCH = "AUTOFIX_WATCH"  # Two lines: the folder for evidence, and the project's root.
REPORT = "AUTOFIX_REPORT"  # JSON: the command that reads the evidence, and its PYTHONPATH.


class Watcher:
    """This process: it attaches to torch once that is imported, and hands the evidence on."""

    def __init__(self, folder: str, root: str, report: str | None) -> None:
        self.files = UserFiles(root)
        self._folder = folder
        self._modules = [sys.modules[name] for name in own_modules()]
        self._threads = _thread._local()
        self._waiting = {"torch": self._attach, "torch._dynamo": self._hide_from_dynamo}
        self._report = report
        self._started = time.time()
        self._compiling = False
        self._home = os.getpid(), os.getcwd(), dict(os.environ)
        if report:
            atexit.register(self._finish)
        for name in [name for name in self._waiting if name in sys.modules]:
            self._waiting.pop(name)(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec is not None and hasattr(spec.loader, "__dict__"):
            loader: Any = spec.loader

            def exec_module(module: Any) -> None:
                del loader.exec_module
                watch = getattr(self._threads, "watch", None)
                if watch:  # Every optimizer imports dynamo, which is large.
                    watch.pause()
                loader.exec_module(module)
                if name in self._waiting:
                    self._waiting.pop(name)(module)
                if watch:
                    watch.resume()

            loader.exec_module = exec_module
        return spec

    def _history(self) -> ThreadHistory:
        if not hasattr(self._threads, "watch"):
            self._threads.watch = ThreadHistory(sys.modules["torch"], self.files, self.write)
        return self._threads.watch  # type: ignore[no-any-return]

    def _attach(self, torch: Any) -> None:
        if not hasattr(getattr(torch, "_C", None), "DisableTorchFunction"):
            return  # Too old, or not PyTorch. The traceback will have to do.
        self.files.add_script(getattr(sys.modules["__main__"], "__file__", None) or "")
        if RECORD in self._home[2]:
            Recorder(torch, self.files, self._home[2][RECORD])
            return
        if STEPS in self._home[2]:
            StepLimit(torch, self.files, int(self._home[2][STEPS]), self._folder)
        for name in PARAMETERS:
            self._wrap(torch, name)
        is_compiling = compile_test(torch)

        def before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
            if not is_compiling():
                watch = self._history()
                if len(args) == 1 and not kwargs:  # A closure would run the user's code.
                    watch.pause()
                watch.stepped(optimizer, sys._getframe())

        def after_step(*_: Any) -> None:
            if not is_compiling():
                self._history().resume()

        hook_steps(before_step, after_step)
        self._history().wake(self.files.frames(sys._getframe()))

    def _wrap(self, torch: Any, name: str) -> None:
        original = getattr(torch.autograd, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            watch = None if is_in_backward(torch) else self._history()
            if watch is not None and (watch.in_backward or self._compiling):
                watch = None
            if watch:
                args, kwargs = rereadable(args, kwargs)
            failure = None
            try:
                if watch:
                    watch.before_backward(sys._getframe(1))
                return original(*args, **kwargs)
            except BaseException as error:
                failure = error
                drop_own_frame(error)
                raise
            finally:
                if watch:
                    watch.after_backward(sys._getframe(1), by_name(name, args, kwargs), failure)
                failure = None

        replace_in_autograd(torch, name, watched)

    def _hide_from_dynamo(self, dynamo: Any) -> None:
        """It must not compile the watcher's functions, and compiles faster without a tracer."""
        pending = _own_functions(self._modules) if hasattr(dynamo.eval_frame, "skip_code") else []
        for code in pending:
            dynamo.eval_frame.skip_code(code)
            pending += [inner for inner in code.co_consts if isinstance(inner, type(code))]

        def on_start(*_: Any) -> None:
            self._compiling = True
            self._history().pause()

        def on_end(*_: Any) -> None:
            self._compiling = False
            self._history().resume()

        if hasattr(dynamo, "on_compile_start"):
            dynamo.on_compile_start(on_start)
            dynamo.on_compile_end(on_end)

    def write(self, **evidence: Any) -> None:
        evidence.update(main=self.files.main(), started=self._started)
        save(self._folder, time.time_ns(), dict(evidence, distributed="LOCAL_RANK" in os.environ))
        if self._report and not hasattr(self, "_exit"):
            self._exit, os._exit = os._exit, self._finish_and_exit  # type: ignore[assignment]

    def write_uncaught(self, error: BaseException | None) -> None:
        """Its traceback, unless a backward has left more."""
        if error is not None and is_explained(error) and not os.path.isdir(self._folder):
            import traceback

            text = traceback.format_exception(type(error), error, error.__traceback__)
            watch = getattr(self._threads, "watch", None)
            if watch:
                watch.sleep()
            self.write(traceback="".join(text), observed=watch and watch.observed())

    def _finish_and_exit(self, status: int) -> None:
        self._finish()
        self._exit(status)

    def _finish(self) -> None:
        """Runs after the program's own exit handlers, and leaves its exit code alone."""
        pid, cwd, environment = self._home
        if os.getpid() != pid or not self._report:
            return
        self.write_uncaught(getattr(sys, "last_value", None))
        if os.path.isdir(self._folder) or STEPS in environment:
            report, self._report = self._report, None
            _hand_over(report, cwd, environment)


def _own_functions(modules: Iterable[ModuleType]) -> list[CodeType]:
    members = [value for module in modules for value in vars(module).values()]
    members += [each for cls in members if isinstance(cls, type) for each in vars(cls).values()]
    functions = (getattr(member, "__func__", member) for member in members)
    codes = (each.__code__ for each in functions if isinstance(each, type(is_own)))
    return list(filter(is_own, codes))


def _hand_over(report: str, cwd: str, environment: dict[str, str]) -> None:
    import json
    import signal
    import subprocess
    from contextlib import suppress

    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    command, environment["PYTHONPATH"] = json.loads(report)
    del environment[WATCH]
    environment.pop(STEPS, None)
    with suppress(ValueError):  # Ctrl-C now belongs to the prompt.
        signal.signal(signal.SIGINT, lambda *_: None)
    subprocess.call(command, cwd=cwd, env=environment)
