"""Drives a real kernel. A repaired cell is run, and held against one that was written right."""

import subprocess
import sys
from textwrap import indent

import pytest

from autofix_backward.project.reading import read_source
from tests.running import run
from tests.test_examples import EXAMPLES

LOAD = "%load_ext autofix_backward"
SETUP = """import torch
from torch import nn
torch.manual_seed(0)
cell = nn.GRUCell(4, 4)
opt = torch.optim.SGD(cell.parameters(), 0.1)
X = torch.randn(8, 4)"""
START = "h = torch.zeros(8, 4)"
LOOP = """for i in range(3):
    h = cell(X, h)
    opt.zero_grad()
    h.sum().backward()
    opt.step()"""
MODEL = """import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 4)
        self.h = None

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.h.sum()
"""
BUILD = "net = Net()\nopt = torch.optim.SGD(net.parameters(), 0.1)"
TRAIN = """for i in range(3):
    opt.zero_grad()
    net(X).backward()
    opt.step()"""
HELPER = """def train(cell, opt, X):
    h = None
    for i in range(3):
        h = cell(X, h)
        opt.zero_grad()
        h.sum().backward()
        opt.step()
"""


def test_the_example_goes_from_its_crash_to_the_right_training(notebook):
    load, setup, loop, magic = (x.text for x in read_source(EXAMPLES / "notebook.ipynb").cells)
    crashed = notebook(load, setup, loop)
    assert crashed.order.index("error") < crashed.order.index("display_data")
    assert "AB002" in crashed.text and "Cell In[3], line" in crashed.text
    assert "hidden.detach()" in crashed.text and not crashed.payload
    handed = notebook(magic)
    assert "replaces In[3]. Run it." in handed.said
    assert not handed.printed
    right = run(setup + "\n" + loop.replace("step()", "step(); hidden = hidden.detach()"))
    assert notebook(setup, handed.cell).printed == right.output


@pytest.mark.parametrize("between", [[], ["import not_installed_yet", "x = ("]])
def test_loading_after_the_crash(notebook, between):
    told = notebook(SETUP, START, "\n\n" + LOOP, *between, LOAD)
    assert "AB002" in told.text and "Cell In[3], line" in told.text
    handed = notebook("%autofix")
    assert "Run In[2] and then the new In[3]." in handed.said
    assert not notebook(START, handed.cell).error


def test_a_crash_that_was_mended_is_not_brought_up(notebook):
    assert not notebook(SETUP, START, LOOP, START, LOOP + "\n    h = h.detach()", LOAD).text
    assert "No cell has raised" in notebook("%autofix").printed


def test_other_errors_and_good_cells_get_nothing(notebook):
    for cell in (LOAD, "1 / 0", "x = (", "raise RuntimeError('other')", "x = 1", " "):
        reply = notebook(cell)
        assert not (reply.text or reply.printed)


def test_a_mistake_in_the_code_is_told_again_when_its_cell_is_run_again(notebook):
    assert "AB002" in notebook(LOAD, SETUP, START, LOOP, LOOP).text
    handed = notebook("%autofix")
    assert "replaces In[5]" in handed.said
    left_over = notebook(handed.cell)
    assert "left over from In[5]" in left_over.said and "Run In[3] and then In[7]" in left_over.said
    assert not notebook(START, handed.cell).error


def test_a_backward_cell_that_ran_twice(notebook):
    cells = "out = cell(X)", "loss = out.sum()", "print(loss)", "loss.backward()"
    told = notebook(LOAD, SETUP, *cells, cells[-1])
    assert "ran before, as In[6], and the forward behind `loss`" in told.said
    assert "Run In[3], In[4] and then In[7]" in told.said and "retain_graph" not in told.text
    assert "frees the graph" in told.text and not notebook("%autofix").payload
    assert not notebook(*cells).error


@pytest.mark.parametrize(
    ("start", "cells", "adder"),
    [
        ("total = 0", ["total = total + cell(X).sum()\ntotal.backward()"], "This cell"),
        ("total = 0", ["total += cell(X).sum()", "total.backward()"], "Cell In[6]"),
        ("total = []", ["total.append(cell(X).sum())", "sum(total).backward()"], "Cell In[6]"),
    ],
)
def test_a_cell_that_adds_to_a_graph(notebook, start, cells, adder):
    told = notebook(LOAD, SETUP, start, *cells, *cells)
    assert f"{adder} adds to the graph in `total` each time" in told.said
    assert "Run In[3]" in told.said
    assert not notebook(start, *cells).error


def test_what_did_not_run_is_not_blamed(notebook):
    broken = "loss = cell(X).sum()\nundefined\nloss.backward()"
    told = notebook(LOAD, SETUP, broken, "(2 * loss).backward()", "(3 * loss).backward()")
    assert "Cell In[4]" in told.text and "3 | loss.backward()" not in told.text


@pytest.mark.parametrize("magic", ["%%time", "%%capture"])
def test_under_a_cell_magic(notebook, magic):
    assert "AB002" in notebook(LOAD, SETUP, START, f"{magic}\n{LOOP}").text
    repaired = notebook("%autofix").cell
    assert repaired.startswith(magic) and not notebook(START, repaired).error


def test_a_fix_in_an_earlier_cell_names_the_cells_that_build_on_it(notebook):
    notebook(LOAD, SETUP, HELPER, "unrelated = 1", HELPER, "train(cell, opt, X)")
    handed = notebook("%autofix")
    assert "replaces In[5]" in handed.said and "Run the new In[5] and then In[6]." in handed.said
    assert not notebook(handed.cell, "train(cell, opt, X)").error


def test_a_fix_in_two_cells_is_handed_back_one_by_one(notebook):
    loop = LOOP.replace("cell(X, h)", "2 * t")
    first = notebook(LOAD, SETUP, "t = cell(X)\nkept = 1", loop, "%autofix")
    assert first.cell == "kept = 1" and "also changes In[4]" in first.said
    assert not notebook(notebook("%autofix").cell).error


def test_a_cell_that_a_fix_empties_is_not_handed_back(notebook):
    handed = notebook(LOAD, SETUP, "t = cell(X)", LOOP.replace("cell(X, h)", "2 * t"), "%autofix")
    assert "Delete In[3]" in handed.said and not notebook(handed.cell).error


def test_state_in_a_model_is_made_anew(notebook):
    notebook(LOAD, SETUP, MODEL, BUILD, TRAIN)
    handed = notebook("%autofix")
    assert "Run In[4] and then the new In[5]." in handed.said
    assert not notebook(BUILD, handed.cell).error


def test_a_file_is_written_only_with_consent(notebook, tmp_path):
    file = tmp_path / "own_training.py"
    file.write_text(HELPER)
    told = notebook(LOAD, SETUP, "from own_training import train\ntrain(cell, opt, X)")
    assert "own_training.py:" in told.text
    assert "Add --yes" in notebook("%autofix").said
    assert "Nothing was written" in notebook("%autofix", answer="n").said
    assert "Usage: %autofix" in notebook("%autofix --yse").said
    file.write_text(HELPER + "# Mine.\n")
    assert "changed on disk" in notebook("%autofix --yes").said
    assert file.read_text() == HELPER + "# Mine.\n"
    file.write_text(HELPER)
    assert "own_training.py is written" in notebook("%autofix", answer="y").said
    assert "older version" not in told.said
    assert "own_training.py: the kernel runs an older" in notebook("train(cell, opt, X)").said
    assert not notebook("%run own_training.py", "train(cell, opt, X)").error


def test_an_error_of_another_family(notebook):
    told = notebook(LOAD, SETUP, "y = cell(X).exp()\ny += 1\ny.sum().backward()")
    assert "AB101" in told.text
    assert not notebook(notebook("%autofix").cell).error


def test_the_users_text_stays_text(notebook):
    comment = "  # <img src=x onerror=f()> &amp; \x1b[31m"
    told = notebook(LOAD, SETUP, START, LOOP.replace("backward()", "backward()" + comment))
    assert "<img" not in told.html and "&lt;img" in told.html and "&amp;amp;" in told.html
    assert "\x1b" not in told.html + told.text


def test_a_command_does_not_wait_for_a_key(notebook, tmp_path):
    (tmp_path / "train.py").write_text("\n".join((SETUP, START, LOOP)))
    printed = notebook(f"!{sys.executable} -m autofix_backward apply").printed
    assert "Nothing was written" in printed


def test_the_package_imports_nothing():
    probe = "import sys; old = {*sys.modules}; import autofix_backward; print({*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", probe]) == b"{'autofix_backward'}\n"


REGISTRY = (
    "import pickle\ndef build(name):\n    return pickle.loads(pickle.dumps(globals()[name]()))"
)
OTHER = MODEL.replace("Net", "Other")
AROUND = """class Around(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = build("Net")

    def forward(self, x):
        return self.inner(x)
"""


@pytest.mark.parametrize(
    "cells",
    [
        [BUILD.replace("Net()", "build('Net')"), TRAIN],
        [AROUND, BUILD.replace("Net()", "Around()"), TRAIN],
        [
            "def main():\n" + indent(BUILD.replace("Net()", "build('Net')") + "\n" + TRAIN, "    "),
            "main()",
        ],
    ],
    ids=["variable", "attribute", "frame"],
)
def test_the_live_object_tells_which_class_it_is(notebook, cells):
    told = notebook(LOAD, SETUP, MODEL, OTHER, REGISTRY, *cells)
    assert "error[AB002]" in told.text and "assuming" not in told.text
    assert "Cell In[3]" in told.text and "Cell In[4]" not in told.text


def test_an_optimizer_that_cannot_be_read_still_steps_the_models_weights(notebook):
    solver = """class Twice(torch.optim.Optimizer):
    def step(self, closure):
        for _ in range(2):
            closure()
            with torch.no_grad():
                for p in self.param_groups[0]["params"]:
                    p -= 0.1 * p.grad
opt = eval("Twice")(cell.parameters(), {})"""
    update = """out = cell(X, X)
def closure():
    opt.zero_grad()
    out.sum().backward()
opt.step(closure)"""
    told = notebook(LOAD, SETUP, solver, update)
    assert "AB00" in told.text and "retain_graph=True)" not in told.text


def test_a_suppressed_cause_is_shown_all_the_same(notebook):
    crashed = notebook(LOAD, SETUP, START, LOOP.replace("(X, h)", "(X, h)  # noqa: AB002"))
    assert "[AB002]" in crashed.text and "suppressed by a `# noqa` comment" in crashed.text
