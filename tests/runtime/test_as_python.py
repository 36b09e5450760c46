"""Under `autofix run`, a program does what it does under `python`."""

import ast
import os
import signal
import subprocess
import sys

import pytest

from autofix_backward.runtime import launch
from tests.runtime.conftest import AUTOFIX

INTROSPECTION = """\
    import sys
    print(__name__, __file__, __spec__ and __spec__.name, sorted(globals()))
    print(sys.argv, sys.path, sys.flags, sys.gettrace(), sys._getframe().f_back is None)
    print(input(), "torch" in sys.modules)
    import json
    print(json.mine)
    raise SystemExit(7)
"""


def outcome(result):
    return result.returncode, result.stdout, result.stderr


def same_as_python(folder, *words, **keywords):
    expected = folder.python(*words, **keywords)
    assert outcome(folder.run(*words, **keywords)) == outcome(expected)
    assert not list(folder.scratch.glob("autofix-*"))
    return expected


@pytest.mark.parametrize("program", [["main.py"], ["-m", "main"], ["."]])
def test_arguments_paths_input_and_exit_code(folder, program):
    folder.write("main.py", INTROSPECTION)
    folder.write("__main__.py", INTROSPECTION)
    folder.write("json.py", "mine = True")
    words = [*program, "--yes", "-m", "--help", "--", "two words", ""]
    assert same_as_python(folder, *words, stdin="typed\n").returncode == 7


@pytest.mark.parametrize(
    "text", ["def f():\n    1 / 0\nf()", "def (", "import os; os.kill(os.getpid(), 15)"]
)
def test_other_failures(folder, text):
    folder.write("main.py", text)
    assert same_as_python(folder, "main.py").returncode != 0


def test_the_environments_own_sitecustomize_still_runs(folder):
    site = folder.write("site/sitecustomize.py", "print('customized')").parent
    folder.environment["PYTHONPATH"] = str(site)
    folder.write("main.py", "import sitecustomize; print(sitecustomize.__file__)")
    assert folder.run("main.py").stdout.endswith(folder.python("main.py").stdout)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_once(folder, send, number):
    folder.write(
        "main.py",
        f"""\
        import signal, sys
        seen = []
        signal.signal({int(number)}, lambda *_: seen.append(print("signal", flush=True)))
        print("ready", flush=True)
        sys.stdin.read()
        sys.exit(10 + len(seen))
        """,
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*AUTOFIX, "run", "main.py"]
    with subprocess.Popen(command, cwd=folder.path, start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        send(process.pid, number)
        assert process.stdout.readline() == b"signal\n"
    assert process.returncode == 11


def test_training_is_the_same_bit_for_bit(folder):
    folder.write(
        "main.py",
        """\
        import sys, torch
        from torch import nn
        from torch.utils.checkpoint import checkpoint
        from torch.utils.data import DataLoader, Dataset

        class Rows(Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, index):
                assert sys.gettrace() is None or not torch.utils.data.get_worker_info()
                return torch.randn(3)

        class Nosy:
            def __getattribute__(self, name):
                print("asked for", name)

        class Loud(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                print(function.__name__)
                return super().__torch_function__(function, types, args, kwargs)

        @torch.jit.script
        def slope(y, x):
            return torch.autograd.grad([y], [x], create_graph=True)[0]

        def fit(rate=0.1):
            settings = locals()
            for _ in range(2):
                model(torch.ones(2, 3)).sum().backward()
            print(settings.keys())

        if __name__ == "__main__":
            torch.manual_seed(0)
            nosy = Nosy()
            model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
            optimizer = torch.optim.Adam(model.parameters())
            row = model[0].weight[0]
            fit()
            for start in ("fork", "spawn"):
                for x in DataLoader(Rows(), 4, num_workers=1, multiprocessing_context=start):
                    y = checkpoint(model, x.requires_grad_(), use_reentrant=True).sum()
                    (y + row.sum() + slope(x.sin().sum(), x).sum()).backward()
                    optimizer.step()
            loud = model(x).sum().as_subclass(Loud)
            loud.backward(create_graph=True)  # Its warning names a line of torch's.

            def step(x):
                model(x).sum().backward()
                optimizer.step()

            compiled = torch.compile(step, backend="aot_eager")
            for _ in range(2):
                compiled(x.detach())
            print(torch._dynamo.utils.counters["stats"], torch.func.grad(torch.sin)(x[0, 0].data))
            print([value.hex() for p in model.parameters() for value in p.flatten().tolist()])
            model(x).backward()  # Another error from backward.
        """,
    )
    folder.environment["TORCH_LOGS"] = "-all"  # They have the time in them.
    assert "scalar outputs" in same_as_python(folder, "main.py").stderr


def test_no_tensor_is_held_and_memory_is_flat(folder):
    folder.write(
        "main.py",
        """\
        import gc, sitecustomize, tracemalloc, weakref, torch
        # Watch every step, so that the logs fill up.
        sitecustomize.budget._SECONDS_PER_BACKWARD = sitecustomize.budget._SECONDS_PER_NODE = 1
        gc.disable()
        model = torch.nn.Linear(3, 3)

        def train(steps):
            out = None
            for _ in range(steps):
                previous = out is not None and weakref.ref(out)
                out = None
                assert not previous or previous() is None
                x = torch.ones(3, requires_grad=True)
                out = model(x).tanh()
                for _ in range(9):
                    out = out + 1
                out.sum().backward()
                leaf = weakref.ref(x)
                out = out.detach()
                del x
                assert leaf() is None

        def size_after(steps):
            train(steps)
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        full = size_after(2500)
        print(size_after(1000) - full)
        """,
    )
    result = folder.run("main.py")
    assert result.stderr == ""
    assert int(result.stdout) < 50_000


@pytest.mark.parametrize("path", sorted(launch.WATCHER_FOLDER.rglob("*.py")), ids=lambda p: p.name)
def test_the_watcher_needs_only_the_standard_library_of_python_3_8(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 8))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    imports = [node for node in imports if getattr(node, "level", 0) != 1]  # Its own files.
    names = {getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports}
    assert names <= sys.stdlib_module_names


def test_the_active_environment_is_the_default(folder):
    environment = folder.path / "env"
    folder.python("-m", "venv", "--without-pip", environment)
    folder.write("main.py", "import sys; print(sys.prefix)")
    named = folder.execute(*AUTOFIX, "run", "--python", "env", "main.py")
    folder.environment["VIRTUAL_ENV"] = str(environment)
    assert folder.execute(*AUTOFIX, "run", "main.py").stdout == named.stdout == f"{environment}\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent.py"], "absent.py: no such file"),
        (["study.ipynb"], "--traceback"),
        (["--python", "nowhere", "main.py"], "nowhere: no Python there"),
    ],
)
def test_what_cannot_be_run_is_named(folder, words, cause):
    folder.write("main.py", "")
    folder.write("study.ipynb", "{}")
    result = folder.run(*words)
    assert result.returncode == 2
    assert cause in result.stderr
