"""Every backward call is reached, or named with the reason."""

import textwrap

import pytest

from autofix_backward.interpreter.starts import entry_points
from tests.engine.test_check import FAULTY, Run
from tests.project.helpers import write_tree

SET_UP = """\
import os
import torch

model = torch.nn.Linear(2, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.ones(4, 2)
mode = os.environ["MODE"]
"""
CLEAN = """\
for step in range(5):
    opt.zero_grad()
    loss = model(x).pow(2).sum()
    loss.backward()
    opt.step()
"""
SUMMED = "loss = 0\n" + CLEAN.replace("loss =", "loss +=")
TWICE = "loss = model(x).pow(2).sum()\nloss.backward()\nloss.backward()\n"
STATEFUL = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(2, 3)
        self.h = torch.zeros(4, 3)

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.h
"""
FIT = "def fit(model, batches):\n    for x in batches:\n        model(x).sum().backward()\n"


def under(header, body):
    return f"{header}\n{textwrap.indent(body, '    ')}"


@pytest.fixture
def check(tmp_path):
    def run(text, *named, **others):
        files = {"train.py": text} | {f"{name}.py": code for name, code in others.items()}
        return Run(write_tree(tmp_path, files), *named).result

    return run


def codes(result):
    return [finding.rule.code for finding in result.findings]


def names(errors):
    return [error.path.name for error in errors]


def modes(keyword, ending):
    branches = (under(f"{keyword} mode == 'm{n}':", CLEAN + ending) for n in range(1, 12))
    return under("if mode == 'm0':", CLEAN + ending) + "".join(branches)


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        pytest.param(modes("elif", "") + under("else:", SUMMED), 13, id="elif chain"),
        pytest.param(
            under("def main():", modes("if", "return\n") + SUMMED) + "main()", 13, id="returns"
        ),
        pytest.param(
            under("def main():", under("if mode:", "y = model(x)\nreturn\n") + SUMMED) + "main()",
            1,
            id="early exit",
        ),
    ],
)
def test_paths_go_on_while_they_reach_new_calls(check, text, calls):
    result = check(SET_UP + text)
    assert (codes(result), result.backward_calls, result.unreached) == (["AB001"], calls, ())
    assert result.findings[0].fixes


def test_a_loop_beyond_the_budget_is_checked_on_its_own(check, monkeypatch):
    monkeypatch.setattr(entry_points, "_SCRIPT_BUDGET", 0)
    monkeypatch.setattr(entry_points, "_BUDGET_PER_LINE", 1)
    result = check(SET_UP + CLEAN * 9 + SUMMED)
    assert (codes(result), result.backward_calls, len(result.cut_short)) == (["AB001"], 10, 1)
    assert not result.findings[0].fixes  # What ran before it is not known.


@pytest.mark.parametrize(
    "between",
    ["self.forward()", "self.forward(x)", "self(x)", "self.again()", "again(self)", "refresh()"],
)
def test_unknown_surroundings_may_make_the_loss_again(check, between):
    body = f"self.loss.backward()\n{between}\nself.loss.backward()\n"
    assert not check("import torch\n" + under("def step(self, x, again, refresh):", body)).findings


@pytest.mark.parametrize("call", ["fit(Net(), data)", "history = fit(Net(), data)"])
def test_the_size_of_a_project_does_not_change_the_answer(check, call):
    script = f"from engine import fit\nfrom net import Net\nfrom data import data\n{call}\n"
    others = {f"other{n}": "" for n in range(250)}
    assert codes(check(script, engine=FIT, net=STATEFUL, **others)) == ["AB002"]


@pytest.mark.parametrize(
    "alias", ["from torch.autograd import grad as derive", "derive = torch.autograd.grad"]
)
def test_grad_under_another_name(check, alias):
    body = "x = torch.ones(3, requires_grad=True)\ny = x.exp()\n"
    body += "for i in range(3):\n    print(derive(y[i], x))\n"
    assert codes(check(f"import torch\n{alias}\n" + under("def main():", body))) == ["AB003"]


def test_a_helper_that_never_mentions_torch(check):
    script = "from engine import backprop\n" + FAULTY.replace("loss.backward()", "backprop(loss)")
    assert codes(check(script, engine="def backprop(loss):\n    loss.backward()\n")) == ["AB001"]


@pytest.mark.parametrize(
    "text",
    [
        under("def step(model, x):", TWICE.replace("model(", "model.enc(")),
        under("def make(model):", under("def step(x):", TWICE) + "return step\n"),
        under("class A:", under("class B:", under("def step(self, model, x):", TWICE))),
        under("def step(state):", "state.losses['a'].backward()\n" * 2),
        under("def step(self):", "self.loss.backward()\n" * 2),
    ],
)
def test_a_function_that_nothing_calls(check, text):
    assert len(check(text).findings) == 1


UNREACHED = {
    under("if False:", "{}"): "no path is followed on which `False` is true",
    "try:\n    pass\nexcept OSError:\n    {}": "it is in an `except` block, which is not followed",
    "def f():\n    raise OSError\n    {}": "no path is followed past `raise OSError`",
    "for _ in []:\n    {}": "no path is followed into its block of `for _ in []`",
}


@pytest.mark.parametrize(("text", "reason"), UNREACHED.items())
def test_an_unreached_call_is_named_and_its_lines_are_checked(check, text, reason):
    step = "loss = model(x).pow(2).sum(); loss.backward()"
    result = check(SET_UP + CLEAN + text.format(step))
    assert (result.backward_calls, [each.reason for each in result.unreached]) == (1, [reason])
    assert not result.findings
    assert codes(check(SET_UP + CLEAN + text.format(f"{step}; loss.backward()"))) == ["AB007"]


def test_a_call_without_a_graph_does_not_count_as_reached(check):
    result = check(SET_UP + "def step(state):\n    state.loss.backward()\n")
    assert (result.backward_calls, [each.span.line for each in result.unreached]) == (0, [9])
    assert "no forward pass" in result.unreached[0].reason


def test_a_call_that_another_file_reaches_is_not_named(check):
    script = "from engine import step\n" + SET_UP + "step({'a': model(x).sum()})\n"
    result = check(script, engine="def step(losses):\n    sum(losses.values()).backward()\n")
    assert (result.backward_calls, result.unreached) == (1, ())


def test_a_real_caller_refutes_what_a_block_suggests(check):
    engine = """\
def train(encode, head, x):
    def epoch():
        features = encode(x)
        for _ in range(9):
            (features * head.weight).pow(2).sum().backward()
    return epoch
"""
    script = "from engine import train\n" + SET_UP + "train(torch.relu, model, x)()\n"
    assert codes(check("", engine="import torch\n" + engine))
    assert not check(script, engine="import torch\n" + engine).findings


@pytest.mark.parametrize(
    "text",
    [
        "import paddle\n" + under("def step(model, x):", TWICE),
        "import warp as wp\n" + under("def step(model, x):", TWICE),
        "import torch\nclass F(torch.autograd.Function):\n    def backward(ctx, g):\n        pass",
        "import torch\ndef step(layer, g):\n    return layer.backward(g)\n",
        "class Net:\n    def backward(self):\n        pass\nNet().backward()\n",
        "def step(layer, g):\n    layer.backward(g)\n",
        "import torch\n'''loss.backward()'''\n",
    ],
)
def test_what_only_looks_like_a_backward_call_is_not_counted(check, text):
    result = check(text)
    assert (result.backward_calls, result.unreached, result.findings) == (0, (), ())


def test_a_stock_trainer_script_is_an_entry(check):
    script = "from transformers import Trainer\ntrainer = Trainer(model=Net())\ntrainer.train()\n"
    assert codes(check(STATEFUL.replace("self, x)", "self, x=None)") + script)) == ["AB002"]


@pytest.mark.parametrize("named", [".", "train.py"])
def test_an_imported_module_that_does_not_parse_is_an_error(check, named):
    script = "from net import Net\n" + FIT + "fit(Net(), range(9))\n"
    result = check(script, named, net="from cells import Net\n", cells=STATEFUL + "def (\n")
    assert (names(result.errors), result.warnings) == (["cells.py"], ())


def test_a_file_that_does_not_parse_is_a_warning_unless_training_code_needs_it(check):
    broken = "print 1\n"
    result = check(
        "import unused\n" + FAULTY,
        plots=broken,
        unused=broken,
        old=FAULTY + broken,
        main="import train\nprint(1)\n" + broken,
    )
    assert names(result.errors) == ["main.py", "old.py", "unused.py"]
    assert names(result.warnings) == ["plots.py"]
