"""`autofix run` from the command line, on programs that `check` cannot see into."""

import subprocess
import sys

import pexpect
import pytest

from tests.runtime.conftest import AUTOFIX

ZOO = """\
    import importlib

    def build(name):
        module, _, cls = name.rpartition(".")
        return getattr(importlib.import_module(module), cls)()
"""
TAGGER = """\
    from torch import nn

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru, self.hidden = nn.GRU(3, 5), None

        def forward(self, x):
            out, self.hidden = self.gru(x, self.hidden)
            return out

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.head = Encoder(), nn.Linear(5, 1)

        def forward(self, x):
            return self.head(self.encoder(x))
"""
TRAIN = """\
    import sys
    import torch
    from zoo import build

    torch.manual_seed(0)
    model = build(sys.argv[1])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for chunk in torch.randn(4, 6, 3):
        loss = model(chunk).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item())
"""
CUT = "model.encoder.hidden = model.encoder.hidden.detach()"
SMALL = """\
    import torch

    def train():
        weight = torch.ones(2, requires_grad=True)
        hoisted = getattr(weight, "exp")()
        for _ in range(2):
            hoisted.sum().backward()
"""


def report(result):
    """What autofix adds after the program's own output, on one line."""
    return " ".join(result.stderr.partition("\nautofix: ")[2].split())


@pytest.fixture
def registry(folder):
    folder.write("zoo.py", ZOO)
    folder.write("tagger.py", TAGGER)
    return folder.write("train.py", TRAIN)


def test_a_model_from_a_registry_is_repaired(folder, registry):
    assert folder.execute(*AUTOFIX, "check").returncode == 0
    folder.write("right.py", f"{TRAIN}        {CUT}\n")
    expected = folder.python("right.py", "tagger.Tagger")

    result = folder.run("--yes", "train.py", "tagger.Tagger")
    assert result.returncode == 1
    assert "`model.encoder.hidden`" in report(result)
    assert not list(folder.scratch.glob("autofix-*"))
    repaired = folder.python("train.py", "tagger.Tagger")
    assert (repaired.returncode, repaired.stdout) == (0, expected.stdout)


def test_a_dry_run_gives_a_patch_after_the_programs_output(folder, registry):
    before = registry.read_text()
    result = folder.run("--dry-run", "-m", "train", "tagger.Tagger")
    assert result.returncode == 1
    assert registry.read_text() == before
    subprocess.run(["git", "apply"], input=result.stdout, text=True, cwd=folder.path, check=True)
    assert ".detach()" in registry.read_text()


def test_the_fix_is_offered_at_a_prompt(folder, registry):
    words = [*AUTOFIX[1:], "run", "--python", sys.executable, "train.py", "tagger.Tagger"]
    with pexpect.spawn(sys.executable, words, cwd=folder.path, timeout=300) as terminal:
        terminal.expect(r"\[y,")
        terminal.sendline("y")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 1
    assert ".detach()" in registry.read_text()


def test_state_inside_a_third_party_layer(folder, registry):
    library = folder.write("env/site-packages/vendor.py", TAGGER)
    folder.environment["PYTHONPATH"] = str(library.parent)
    folder.write("zoo.py", "import vendor\nbuild = lambda name: vendor.Tagger()")
    assert folder.execute(*AUTOFIX, "check", "train.py").returncode == 0
    before = library.read_text()
    told = report(folder.run("--yes", "train.py", ""))
    assert "`model.encoder.hidden`" in told
    assert "vendor.py" not in told
    assert library.read_text() == before


def test_a_loaded_torchscript_model(folder):
    folder.write(
        "lab/export.py",
        """\
        import torch

        class Field(torch.nn.Module):
            def forward(self, data: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
                data = data.copy()
                if "radius" not in data:
                    data["radius"] = data["pos"].norm()
                slope = torch.autograd.grad([data["radius"].exp()], [data["pos"]])[0]
                assert slope is not None
                data["force"] = -slope
                return data

        torch.jit.script(Field()).save("field.pt")
        """,
    )
    folder.python("lab/export.py").check_returncode()
    (folder.path / "lab/export.py").unlink()
    folder.write(
        "simulate.py",
        """\
        import torch

        field = torch.jit.load("field.pt")
        atoms = {"pos": torch.ones(3, requires_grad=True)}
        for _ in range(3):
            atoms = field(atoms)
        """,
    )
    assert folder.execute(*AUTOFIX, "check").returncode == 0
    told = report(folder.run("simulate.py"))
    for words in ("`atoms`", "simulate.py:6", "differentiates internally", "fresh input dict"):
        assert words in told


def test_lightning(folder, registry):
    folder.write(
        "train.py",
        """\
        import lightning, torch
        from zoo import build

        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = build("tagger.Tagger")

            def training_step(self, batch):
                return self.net(batch).square().mean()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

        task = Task()
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", barebones=True)
        trainer.fit(task, torch.utils.data.DataLoader(torch.randn(4, 6, 3)))
        """,
    )
    assert "`task.net.encoder.hidden`" in report(folder.run("train.py"))


def test_the_in_place_error_names_the_step(folder, registry):
    folder.write("train.py", TRAIN.replace("backward()", "backward(retain_graph=True)"))
    told = report(folder.run("train.py", "tagger.Tagger"))
    assert "outdated by the step at train.py:12, carried by `model.encoder.hidden`" in told


@pytest.mark.parametrize("outside", [True, False], ids=["around torchrun", "in each rank"])
def test_torchrun_reports_once_without_a_prompt(folder, registry, outside):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    torchrun += ["--local-addr", "127.0.0.1"]
    run = [*AUTOFIX, "run", "--python", sys.executable]
    words = [*run, *torchrun] if outside else [sys.executable, *torchrun, "--no-python", *run]
    words += ["train.py", "tagger.Tagger"]
    with pexpect.spawn(words[0], words[1:], cwd=folder.path, timeout=300) as terminal:
        terminal.expect(pexpect.EOF)  # A prompt would wait for ever.
    assert terminal.before.count(b"in this run") == 1
    assert terminal.exitstatus == 1


@pytest.mark.parametrize(
    ("ending", "status"), [("print('went on')", 0), ("os.chdir('/'); os._exit(3)", 3)]
)
def test_an_error_that_the_program_catches(folder, ending, status):
    folder.write("main.py", f"{SMALL}    import os\n    try: train()\n    except: {ending}")
    result = folder.run("main.py")
    assert result.returncode == status
    assert "`hoisted`" in report(result)


def test_no_fix_for_a_file_that_changed_while_it_ran(folder):
    edit = "open(__file__, 'a').write('# Edited.')"
    main = folder.write("main.py", f"{SMALL}    {edit}\n    train()\n")
    before = main.read_text()
    assert "main.py has changed" in report(folder.run("--yes", "main.py"))
    assert main.read_text() == before + "# Edited."


def test_a_call_that_the_watcher_cannot_see_falls_back_on_the_traceback(folder):
    bypass = "torch.autograd.backward = torch.autograd.backward.__wrapped__"
    folder.write("main.py", f"{SMALL}    {bypass}\n    train()\n")
    assert "only the traceback" in report(folder.run("main.py"))


def test_a_suppressed_cause_is_shown_all_the_same(folder, registry):
    folder.write("pyproject.toml", "[tool.autofix]\nignore = ['AB002']\n")
    shown = report(folder.run("train.py", "tagger.Tagger"))
    assert "[AB002]" in shown and "suppressed by `ignore`" in shown
