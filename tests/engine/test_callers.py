"""A finding and its fix hold for the whole project, whichever files were named."""

from textwrap import indent

import pytest

from autofix_backward.engine import callers
from autofix_backward.engine.apply import best_fix
from autofix_backward.findings import Kind
from tests import harness
from tests.project.helpers import notebook, write_tree
from tests.running import TWICE, assert_same_training, run
from tests.settings import DATA, MODEL

FIT = """\
def fit(model, opt, batches):
    for x, _ in batches:
        opt.zero_grad()
        model(x).sum().backward()
        opt.step()
"""
NET = """\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(3, 3)
        self.h = torch.zeros(6, 3)

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.h
"""
RECURRENT = f"""{DATA.set_up}from loops import fit
{NET}
net = Net()
fit(net, torch.optim.SGD(net.parameters(), lr=0.1), batches)
"""
PLAIN = f"{MODEL.set_up}from loops import fit\n"
BACKPROP = "import torch\n\ndef backprop(loss):\n    loss.backward(retain_graph=True)\n"
ONE_LOSS = f"""{MODEL.set_up}from loops import backprop
for x, y in batches:
    opt.zero_grad()
    out = model(x)
    backprop(mse_loss(out, y))
    opt.step()
"""
TWO_LOSSES = ONE_LOSS.replace("    opt.step()", "    backprop(out.abs().mean())\n    opt.step()")
SUMMED = """\
import torch

def fit(model, opt, batches):
    total = 0
    for x, y in batches:
        loss = (model(x) - y).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        total += loss
    {}
"""
HIDDEN = "import cluster\nfrom loops import {0}\ncluster.launch({0})\n"


@pytest.fixture
def check(tmp_path):
    return lambda files, *named: harness.check(write_tree(tmp_path, files), *named)


def apply(repairs):
    """As `--yes` does. Returns the names of the files that it wrote."""
    done = repairs.apply_all(best_fix)
    assert not done.findings and not done.refusals
    for path in done.paths:
        path.write_bytes(done.project.source(path).data)
    return [path.name for path in done.paths]


@pytest.mark.parametrize("named", [".", "train.py", "loops.py"])
def test_a_fix_does_not_break_the_other_script(check, tmp_path, named):
    files = {"loops.py": FIT, "train.py": RECURRENT, "other.py": PLAIN + "fit(model, opt, batches)"}
    repairs = check(files, named, "train.py")
    before = run(tmp_path, "other.py")
    assert TWICE in str(run(tmp_path, "train.py").error)
    assert apply(repairs) == ["train.py"]
    assert not run(tmp_path, "train.py").error
    assert_same_training(run(tmp_path, "other.py"), before)


@pytest.mark.parametrize(
    "others",
    [
        {"a/b/other.py": PLAIN + "fit(model, opt, batches)"},
        {"other.ipynb": notebook(PLAIN, "fit(model, opt, batches)")},
        {"test_it.py": PLAIN + "def test_it():\n    fit(model, opt, batches)"},
        {"other.py": PLAIN + "import loops as l\nl.fit(model, opt, batches)"},
        {
            "api.py": "from loops import fit as go\nSTEPS = {'plain': go}",
            "other.py": f"{MODEL.set_up}from api import *\nSTEPS['plain'](model, opt, batches)",
        },
        {
            "pyproject.toml": "[tool.autofix]\nexclude = ['old/']",
            "old/other.py": PLAIN + "fit(model, opt, batches)",
        },
        {
            **{f"a{n}.py": RECURRENT for n in range(6)},
            "z.py": PLAIN + "fit(model, opt, batches)",
        },
    ],
    ids=lambda others: list(others)[-1],
)
def test_every_caller_counts(check, others):
    [finding] = check({"loops.py": FIT, "train.py": RECURRENT, **others}, "train.py").findings
    assert {edit.path.name for edit in finding.fixes[0].edits} == {"train.py"}
    assert finding.fixes[0].safe


def test_callers_with_the_same_mistake_share_one_fix(check, tmp_path):
    repairs = check({"loops.py": FIT, "train.py": RECURRENT, "other.py": RECURRENT}, "train.py")
    assert apply(repairs) == ["loops.py"]
    assert not run(tmp_path, "train.py").error
    assert not run(tmp_path, "other.py").error


def test_a_subclass_that_nothing_makes_inherits_the_fix_too(check):
    loops = "import torch\nclass Loop(torch.nn.Module):\n" + indent(FIT, "    ")
    net = NET.replace("Net(torch.nn.Module)", "Net(Loop)")
    train = RECURRENT.replace(NET, net).replace("import fit", "import Loop")
    files = {"loops.py": loops, "train.py": train.replace("fit(net, ", "net.fit(")}
    [finding] = check(files).findings
    assert finding.fixes[0].edits[0].path.name == "loops.py"
    plain = "from loops import Loop\n" + net.replace("self.h = ", "h = ").replace("self.h", "None")
    assert apply(check({"plain.py": plain.replace("return None", "return h")})) == ["train.py"]


def test_the_callers_of_a_getter_count_though_a_setter_has_its_name(check, tmp_path):
    loops = """\
class Job:
    def __init__(self, model, opt, batches):
        self.model, self.opt, self.batches = model, opt, batches

    @property
    def trained(self):
        for x, _ in self.batches:
            self.opt.zero_grad()
            self.model(x).sum().backward()
            self.opt.step()
        return self.model

    @trained.setter
    def trained(self, model):
        self.model = model
"""
    scripts = {"train.py": RECURRENT, "other.py": PLAIN + "fit(model, opt, batches)"}
    files = {
        name: text.replace("fit", "Job").rstrip() + ".trained" for name, text in scripts.items()
    }
    repairs = check({"loops.py": loops, **files})
    before = run(tmp_path, "other.py")
    assert TWICE in str(run(tmp_path, "train.py").error)
    assert apply(repairs) == ["train.py"]
    assert not run(tmp_path, "train.py").error
    assert_same_training(run(tmp_path, "other.py"), before)


def test_a_namesake_is_no_caller(check):
    other = f"{MODEL.set_up}import loops\ndef fit(): pass\nif False: fit(); model.fit()"
    assert apply(check({"loops.py": FIT, "train.py": RECURRENT, "other.py": other})) == ["loops.py"]


@pytest.mark.parametrize(
    "other",
    [
        HIDDEN.format("fit"),
        "import threading\nfrom loops import fit\nthreading.Thread(target=fit).start()",
        f"{PLAIN}import zoo\nfit(zoo.create(), opt, batches)",
        "import importlib\nimportlib.import_module('loops').fit(1, 2, 3)",
        "import sys, loops\ngetattr(loops, sys.argv[1])(1, 2, 3)",
        "from loops import fit\nprint 'old'\nfit(1, 2, 3)",
    ],
)
def test_a_caller_that_is_not_followed_keeps_the_fix_out_of_the_helper(check, other):
    files = {"loops.py": FIT, "train.py": RECURRENT, "other.py": other}
    assert apply(check(files, "train.py")) == ["train.py"]


def test_a_cut_in_a_model_does_not_shorten_another_scripts_gradient(check):
    train = RECURRENT.replace(NET, "from net import Net\n")
    whole = train.replace(
        "fit(net, torch.optim.SGD(net.parameters(), lr=0.1), batches)",
        "sum(net(x).sum() for x, _ in batches).backward()",
    )
    plain = PLAIN + "fit(model, opt, batches)"
    files = {"loops.py": FIT, "net.py": NET, "train.py": train, "whole.py": whole, "z.py": plain}
    [finding] = check(files, "train.py").findings
    assert not [fix for fix in finding.fixes if fix.safe]


@pytest.mark.parametrize(
    "end, assumed", [("print(float(total))", []), ("return total", [Kind.CALLER])]
)
def test_a_sum_matters_to_a_hidden_caller_only_if_it_is_returned(check, end, assumed):
    train = PLAIN + "fit(model, opt, batches)"
    files = {"loops.py": SUMMED.format(end), "train.py": train, "other.py": HIDDEN.format("fit")}
    [finding] = check(files).findings
    assert [each.kind for each in finding.assumes] == assumed
    assert finding.fixes[0].safe == (not assumed)
    assert not assumed or "other.py:3" in finding.fixes[0].unsafe_because


def test_a_total_that_another_script_differentiates_is_no_leak(check):
    loops = "class Log:\n    def __init__(self):\n        self.all = []\n"
    loops += "    def add(self, model, x):\n        self.last = model(x).sum()\n"
    loops += "        self.all.append(self.last)\n"
    start = f"{MODEL.set_up}from loops import Log\nlog = Log()\nfor x, y in batches:\n"
    start += "    log.add(model, x)\n"
    files = {
        "loops.py": loops,
        "train.py": start + "    opt.zero_grad()\n    log.last.backward()\n    opt.step()\n",
    }
    assert [each.rule.code for each in check(files).findings] == ["AB008"]
    assert not check({"other.py": start + "sum(log.all).backward()\n"}, "train.py").findings


@pytest.mark.parametrize("named", [".", "one.py", "loops.py"])
def test_a_flag_that_one_caller_needs_is_not_needless(check, named):
    files = {"loops.py": BACKPROP, "one.py": ONE_LOSS, "two.py": TWO_LOSSES}
    assert not check(files | {f"a{n}.py": ONE_LOSS for n in range(6)}, named).findings


def test_a_flag_that_no_caller_needs_is_removed(check, tmp_path):
    repairs = check({"loops.py": BACKPROP, "one.py": ONE_LOSS, "two.py": ONE_LOSS}, "one.py")
    before = run(tmp_path, "two.py")
    assert apply(repairs) == ["loops.py"]
    assert_same_training(run(tmp_path, "two.py"), before)


def test_callers_beyond_the_budget_are_assumed_and_not_forgotten(check, monkeypatch):
    monkeypatch.setattr(callers, "_MOST_STATEMENTS", 0)
    files = {"loops.py": BACKPROP, "one.py": ONE_LOSS, "two.py": TWO_LOSSES}
    [finding] = check(files, "one.py").findings
    assert [each.kind for each in finding.assumes] == [Kind.CALLER]
    assert not finding.fixes[0].safe


@pytest.mark.parametrize("others, level", [({}, "error"), ({"run.py": HIDDEN}, "warning")])
def test_an_uncalled_function_rests_on_its_hidden_callers(check, others, level):
    code = SUMMED.format("").replace("loss = (", "total += (").replace("loss.back", "total.back")
    files = {name: text.format("fit") for name, text in others.items()}
    [finding] = check({"loops.py": code.replace("total += loss", ""), **files}).findings
    assert (finding.severity, finding.fixes[0].safe) == (level, level == "error")


def test_an_excluded_file_is_not_written(check, tmp_path):
    files = {"loops.py": FIT, "train.py": RECURRENT}
    repairs = check(files | {"pyproject.toml": "[tool.autofix]\nexclude = ['loops.py']"})
    assert TWICE in str(run(tmp_path, "train.py").error)
    assert apply(repairs) == ["train.py"]
    assert not run(tmp_path, "train.py").error


def test_a_repair_that_only_an_excluded_file_can_take_is_advice(check):
    files = {
        "pyproject.toml": "[tool.autofix]\nexclude = ['loops.py']",
        # A cut in the model would part the two calls.
        "loops.py": FIT.replace("model(x).sum()", "(model(x) + model(x)).sum()"),
        "train.py": RECURRENT,
    }
    [finding] = check(files).findings
    assert not finding.fixes
    assert "loops.py, which is excluded" in finding.advice


def test_a_fix_keeps_the_error_that_a_test_expects(check):
    test = RECURRENT.replace(
        "fit(net,", "import pytest\nwith pytest.raises(RuntimeError):\n    fit(net,"
    )
    files = {"loops.py": FIT, "train.py": RECURRENT, "test_it.py": test}
    assert apply(check(files)) == ["train.py"]
