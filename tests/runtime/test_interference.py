"""Watching changes no variable and swallows no signal, on each Python that is installed.

How Python treats a traced frame differs between versions, and few of them have torch here, so a
stand-in gives the watcher what it attaches to.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from autofix_backward.runtime import launch

TORCH = """\
    import contextlib, sys
    from types import SimpleNamespace as Space

    made = 0

    class Node:
        next_functions = ()

        def __init__(self):
            global made
            self.metadata, self.number, made = {}, made, made + 1

        def _sequence_nr(self):
            return self.number

        def name(self):
            return "Node"

    class Tensor:
        _base, output_nr = None, 0

        def __init__(self):
            self.grad_fn = Node()

        @property
        def requires_grad(self):
            meanwhile()
            return True

    class Other:
        pass

    def backward(tensor, fails=False):
        if fails:
            raise RuntimeError("Trying to backward through the graph a second time")

    def clock():
        meanwhile()
        return made

    def meanwhile():
        "The watcher calls this, so it stands for a moment at which another thread may run."

    autograd = Space(backward=backward, grad=backward, _get_sequence_nr=clock)
    _C = Space(DisableTorchFunction=contextlib.nullcontext)
    nn = Space(Module=Other, Parameter=Other)
    optim, utils = Space(Optimizer=Other), Space(data=Space(DataLoader=Other))
    sys.modules["torch.optim.optimizer"] = optim
"""


def find_python(version):
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    pyenv = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    for path in filter(None, [*pyenv, shutil.which(f"python{version}")]):
        if subprocess.run([path, "-c", ""], capture_output=True).returncode == 0:
            return path
    pytest.skip(f"Python {version} is not installed")


@pytest.fixture(params=[f"3.{minor}" for minor in range(8, 15)])
def watched(request, folder):
    python = find_python(request.param)
    library = folder.write("site-packages/torch.py", TORCH).parent
    environment = launch.watched_environment(folder.path, folder.scratch)
    folder.environment = environment | {"PYTHONPATH": f"{launch.WATCHER_FOLDER}:{library}"}

    def run(program):
        folder.write("main.py", program)
        result = folder.execute(python, "-B", "main.py")
        assert result.stderr == ""
        return result.stdout.splitlines()

    return run


@pytest.mark.parametrize(
    "interrupt",
    [
        "signal.raise_signal(signal.SIGUSR1)",
        "thread = threading.Thread(target=count); thread.start(); thread.join()",
    ],
    ids=["signal", "thread"],
)
def test_no_write_to_a_nonlocal_is_lost(watched, interrupt):
    (counts,) = watched(
        f"""\
        import signal, sys, threading, torch

        def main():
            seen, log, state = 0, [], torch.Tensor()

            def count(*_):
                nonlocal seen
                seen += 1
                log.append(1)

            def step():
                loss = torch.Tensor()
                torch.autograd.backward(loss)
                return seen

            def meanwhile():
                {interrupt}

            signal.signal(signal.SIGUSR1, count)
            torch.meanwhile = meanwhile
            for _ in range(3):
                step()
                sys.settrace(sys.gettrace())
            torch.meanwhile = int
            print(seen, len(log))

        main()
        """
    )
    seen, delivered = map(int, counts.split())
    assert seen == delivered > 20


@pytest.mark.parametrize(
    "handler",
    [
        "def stop(number, frame): del number, frame; raise TimeoutError",
        "def stop(*given): signal.signal(signal.SIGUSR1, signal.SIG_IGN); raise TimeoutError",
    ],
)
def test_what_a_handler_raises_reaches_the_program(watched, handler):
    outcomes = watched(
        f"""\
        import itertools, signal, torch
        {handler}

        def attempt(moment):
            calls, sent = itertools.count(), []

            def meanwhile():
                if next(calls) == moment:
                    sent.append(1)
                    signal.raise_signal(signal.SIGUSR1)

            signal.signal(signal.SIGUSR1, stop)
            try:
                torch.meanwhile = meanwhile
                for _ in range(2):
                    torch.autograd.backward(torch.Tensor())
                torch.meanwhile = int
            except TimeoutError:
                return "raised"
            return "lost" if sent else "not sent"

        import sitecustomize
        sitecustomize.budget._FIRST_CALLS = 1000  # Watch every step.
        for moment in range(40):
            torch.autograd.backward(torch.Tensor())
            print(attempt(moment))
        """
    )
    assert set(outcomes) == {"raised", "not sent"}


def test_a_function_finds_its_locals_as_it_left_them(watched):
    shown = watched(
        """\
        import sys, torch, weakref

        def by_locals(rate):
            settings = locals()
            torch.autograd.backward(torch.Tensor())
            print(list(settings))

        def by_vars(rate):
            settings = vars()
            torch.autograd.backward(torch.Tensor())
            print(list(settings))

        def callers():
            return sys._getframe(1).f_locals

        def by_helper(rate):
            settings = callers()
            torch.autograd.backward(torch.Tensor())
            print(settings["rate"])

        def by_exec():
            exec("made = 2")
            torch.autograd.backward(torch.Tensor())
            print(sys.version_info >= (3, 13) or eval("made") == 2)

        def releases():
            loss = torch.Tensor()
            torch.autograd.backward(loss)
            gone = weakref.ref(loss)
            del loss; print(gone())

        by_locals(1), by_vars(1), by_helper(1), by_exec(), releases()
        """
    )
    assert shown == ["['rate']", "['rate']", "1", "True", "None"]


def test_lines_and_names_are_still_seen(watched, folder):
    watched(
        """\
        import torch

        def train(options):
            vars(options)
            hidden = torch.Tensor()
            keep = lambda: hidden
            torch.autograd.backward(hidden)
            try:
                torch.autograd.backward(hidden, fails=True)
            except RuntimeError:
                pass

        train(torch)
        """
    )
    (file,) = folder.scratch.glob("*.json")
    evidence = json.loads(file.read_text())
    assert [line[-1] for line in evidence["lines"]] == [5]
    assert '["hidden"]' in json.dumps(evidence["nodes"][0]["names"])


def test_each_assigned_name_is_seen(watched, folder):
    watched(
        """\
        import torch

        def train(pair):
            first, second = pair
            third = pair[0]; pair = third
            for fourth in "d": fourth.upper()
            try:
                torch.autograd.backward(torch.Tensor(), fails=True)
            except RuntimeError:
                pass

        train("ab")
        """
    )
    (file,) = folder.scratch.glob("*.json")
    stores = json.loads(file.read_text())["observed"]["stores"]
    seen = {name: value["value"] for *_, name, value in stores}
    assert seen == {"first": "a", "second": "b", "third": "a", "pair": "a", "fourth": "d"}


def test_an_exception_of_the_programs_is_not_asked_for_its_text(watched):
    shown = watched(
        """\
        import torch

        class Stop(RuntimeError):
            def __str__(self):
                return self.reason

        def train():
            raise Stop

        try:
            train()
        except Stop:
            print("caught")
        """
    )
    assert shown == ["caught"]
