"""Naming a file also checks the programs that import it, for the findings that it has a part in."""

from textwrap import indent

import pytest

from autofix_backward.engine import files as project_files
from autofix_backward.engine.apply import Repairs, best_fix
from tests.engine.test_check import FAULTY, Run
from tests.project.helpers import notebook, write_tree
from tests.running import TWICE, run

MODEL = """\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(3, 3)

    def forward(self, x, h):
        h = self.cell(x, h)
        return h.sum(), h.detach()
"""
BROKEN = MODEL.replace(".detach()", "")
SET_UP = """\
import torch
import helper
from model import Net

net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
h = torch.zeros(2, 3)
"""
STEP = "    opt.zero_grad()\n    loss.backward()\n    opt.step()\n"
LOOP = "for x in torch.randn(4, 2, 3):\n    loss, h = net(x, h)\n" + STEP
TRAIN = SET_UP + LOOP
STATEFUL = MODEL.replace("(3, 3)\n", "(3, 3)\n        self.h = torch.zeros(2, 3)\n").replace(
    "h = self.cell(x, h)\n        return h.sum(), h.detach()",
    "self.h = self.cell(x, self.h)\n        return self.h.sum(), h",
)
NESTED_TRAIN = TRAIN.replace("from model", "from nets.model")
GLUED = {
    "loops.py": "import torch\ndef fit(net, opt, h):\n" + indent(LOOP, "    "),
    "train.py": "import loops\ndef main():\n"
    + indent(NESTED_TRAIN.replace(LOOP, "loops.fit(net, opt, h)\n"), "    "),
}
BY_NAME = {
    "config.py": "NAME = 'model'",
    "train.py": TRAIN.replace(
        "from model import Net",
        "import importlib, config\nNet = importlib.import_module(f'nets.{config.NAME}').Net",
    ),
}


@pytest.fixture
def check(tmp_path):
    def checked(files, *named):
        base = {"setup.py": "", "model.py": MODEL, "helper.py": "", "train.py": TRAIN}
        return Run(write_tree(tmp_path, {**base, **files}), *named, jobs=1)

    return checked


@pytest.mark.parametrize(
    ("files", "right", "wrong"),
    [
        pytest.param(
            {"model.py": BROKEN, "train.py": TRAIN + "    h = helper.carry(h)\n"},
            "def carry(h):\n    return h.detach()",
            "def carry(h):\n    return h",
            id="handed on",
        ),
        pytest.param(
            {"model.py": BROKEN, "train.py": TRAIN + "    helper.cut([h])\n"},
            "def cut(states):\n    for h in states:\n        h.detach_()",
            "def cut(states):\n    pass",
            id="cut in place",
        ),
        pytest.param(
            {"model.py": STATEFUL, "train.py": TRAIN + "    helper.reset([net])\n"},
            "def reset(nets):\n    for net in nets:\n        net.h = net.h.detach()",
            "def reset(nets):\n    print('next')",
            id="reset",
        ),
        pytest.param(
            {
                "train.py": SET_UP
                + "start = 2 * helper.encode(net, h) + 1\n"
                + LOOP.replace("loss, h = net(x, h)", "loss = (net.cell(x) - start).sum()")
            },
            "def encode(net, h):\n    return net.cell(h).detach()",
            "def encode(net, h):\n    return net.cell(h)",
            id="made further back",
        ),
        pytest.param(
            {"train.py": SET_UP + "log = []\n" + LOOP + "    log.append(2 * helper.score(loss))\n"
            "print(log)\n"},
            "def score(loss):\n    return loss.item()",
            "def score(loss):\n    return loss",
            id="logged",
        ),
        pytest.param(
            {"train.py": TRAIN.replace("opt.zero_grad()", "helper.begin(opt)")},
            "def begin(opt):\n    opt.zero_grad()",
            "def begin(opt):\n    pass",
            id="cleared",
        ),
        pytest.param(
            {
                "train.py": SET_UP
                + "for x in torch.randn(4, 2, 3):\n    y = net.cell(x).exp()\n"
                + "    z = helper.own(y)\n    z += 1\n    loss = z.sum()\n"
                + STEP
            },
            "def own(y):\n    return y.clone()",
            "def own(y):\n    return y",
            id="cloned",
        ),
    ],
)  # fmt: skip
def test_a_deleted_line_is_found_from_its_file(check, files, right, wrong):
    assert not check({**files, "helper.py": right}, "helper.py").found
    whole = check({**files, "helper.py": wrong}).result.findings
    named = check({**files, "helper.py": wrong}, "helper.py").result.findings
    assert [x.span for x in named] == [x.span for x in whole] != []


@pytest.mark.parametrize(
    "programs",
    [
        {},
        {"train.py": "", "runs/train.ipynb": notebook(SET_UP, LOOP)},
        {
            "train.py": TRAIN.replace("from model", "from api"),
            "api/__init__.py": "from .nets import Net",
            "api/nets.py": "from model import *",
        },
        {
            "train.py": TRAIN.replace(
                "from model import Net",
                "import importlib\nNet = importlib.import_module('model').Net",
            )
        },
        {
            "loops.py": "def fit(net, opt, h):\n" + "".join(
                f"    {line}\n" for line in ("import torch", *LOOP.splitlines())
            ),
            "train.py": SET_UP + "import loops\nloops.fit(net, opt, h)\n",
        },
    ],
)  # fmt: skip
def test_every_way_to_the_file_counts(check, programs):
    [finding] = check({**programs, "model.py": BROKEN}, "model.py").result.findings
    assert finding.rule.code == "AB002" and not finding.assumes


@pytest.mark.parametrize("named", ["model.py", "helper.py"])
@pytest.mark.parametrize(
    "train",
    [
        SET_UP + "loss = 0\n" + LOOP.replace("loss, h = net(x, h)", "loss += net(x, h)[0] ** 2"),
        SET_UP + "total = 0\n" + LOOP.replace("opt.zero", "loss = loss ** 2\n    opt.zero")
        + "    total += loss\n    helper.show(loss)\nprint(total)\nhelper.save(net)\n",
        "import model, helper\n" + FAULTY,
        TRAIN + "    opt.step\n",
    ],
)  # fmt: skip
def test_an_importers_own_mistakes_are_left_out(check, train, named):
    helper = "def show(loss):\n    print(loss.item())\n\ndef save(net):\n    print(net)\n"
    files = {"train.py": train, "helper.py": helper}
    assert check(files).found == ["train.py"]
    assert not check(files, named).found


def test_so_are_its_errors_and_unreached_calls(check):
    files = {
        "old.py": TRAIN + "print loss\n",
        "lost.py": "import model\ndef f(x):\n    return\n    x.backward()\n",
        "cells.ipynb": notebook("for x in", TRAIN),
    }
    whole, named = check(files).result, check(files, "model.py").result
    assert len(whole.errors) == 2 and whole.unreached
    assert (named.errors, named.warnings, named.unreached) == ((), (), ())
    assert len(named.importers) == 4 and len(named.notes) == 2


@pytest.mark.parametrize(
    "files",
    [{".gitignore": "train.py"}, {"pyproject.toml": "[tool.autofix]\nexclude = ['train.py']"}],
)
def test_a_program_that_is_never_checked_is_no_importer(check, files):
    assert not check({**files, "model.py": BROKEN}, "model.py").result.importers


def test_an_ignored_file_has_the_importers_of_its_folder(check):
    files = {".gitignore": "try/", "try/model.py": BROKEN, "try/train.py": TRAIN}
    assert check(files, "try/model.py").found == ["train.py"]


def test_the_fix_may_be_in_the_importer(check, tmp_path):
    done = check({"model.py": BROKEN, "old.py": "import model\n" + FAULTY}, "model.py")
    assert TWICE in str(run(tmp_path, "train.py").error)
    repairs = Repairs.start(done.checker, done.project, done.result).apply_all(best_fix)
    assert not repairs.findings and repairs.paths == [tmp_path / "train.py"]
    write_tree(tmp_path, {"train.py": repairs.project.source(tmp_path / "train.py").data})
    assert not run(tmp_path, "train.py").error


@pytest.mark.parametrize("files", [GLUED, BY_NAME])
def test_a_program_that_does_not_import_it_itself(check, files):
    assert check({**files, "nets/model.py": STATEFUL}, "nets/model.py").found == ["model.py"]


def test_no_fix_is_worked_out_for_what_is_not_shown(check, tmp_path):
    reports = check({"old.py": "import model\n" + FAULTY}, "model.py").result.reports
    assert [each.fixes for each in reports[tmp_path / "old.py"].findings] == [()]


def test_a_large_folder_that_is_no_project_is_searched_only_nearby(tmp_path, monkeypatch):
    monkeypatch.setattr(project_files, "_MOST_LOOSE", 1)
    files = dict.fromkeys(["a.py", "far/b.py", "far/c.py", "nets/runs/d.py"], NESTED_TRAIN)
    write_tree(tmp_path, {**files, "nets/model.py": MODEL})

    def importers():
        return sorted(each.stem for each in Run(tmp_path, "nets/model.py").result.importers)

    assert importers() == ["a", "d"]
    write_tree(tmp_path, {"setup.py": ""})
    assert importers() == ["a", "b", "c", "d"]
