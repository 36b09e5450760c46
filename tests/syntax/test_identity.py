import re
import subprocess
import sys

import pytest

from autofix_backward.findings import Finding, Span
from autofix_backward.syntax.identity import identities
from tests.report.building import RULE, File, notebook

CODE = """\
def helper(x):
    return x

class Trainer:
    def fit(self, loader):
        for x in loader:
            BAD += criterion(model(x, 'a first argument'), (the_second, argument), u"third", 1E3)
            step()
"""


def marked(file):
    at = (match.span() for match in re.finditer("BAD", file.source.text))
    spans = (Span(file.path, *file.source.position(a), *file.source.position(b)) for a, b in at)
    return [Finding(RULE, span, f"see line {span.line}", "") for span in spans]


@pytest.fixture
def ids(tmp_path):
    def ids(code, name="a.py"):
        file = File(tmp_path, name, code)
        return identities(file.project, marked(file))

    return ids


@pytest.mark.parametrize(
    "old, new",
    [
        ("def helper", "import os\n\n\ndef helper"),
        ("return x", "y = x * 2\n    return y"),
        ("\n", "\r\n"),
        ("1E3)", "1E3)  # é"),
        ("    ", "\t"),
        ("self, loader):", "self, loader, epochs):\n      if epochs:"),
        ("            BAD", "            other += criterion(model(x))\n            BAD"),
        ("step()", "step(); log()"),
    ],
)
def test_an_unrelated_edit_keeps_it(ids, old, new):
    assert old in CODE
    assert ids(CODE.replace(old, new)) == ids(CODE)


def test_formatting_keeps_it(ids):
    pytest.importorskip("ruff")
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--line-length", "30", "-"]
    done = subprocess.run(command, input=CODE, capture_output=True, text=True, check=True)
    assert done.stdout.count("\n") > CODE.count("\n") + 5
    assert ids(done.stdout) == ids(CODE)


@pytest.mark.parametrize("old, new", [("fit", "test"), ("Trainer", "Other"), ("model(", "net(")])
def test_other_code_has_another(ids, old, new):
    assert ids(CODE.replace(old, new)) != ids(CODE)


def test_twins_differ_and_one_in_another_function_changes_nothing(ids):
    code = "def f():\n    g(BAD, BAD)\n    g(BAD, BAD); g(BAD, BAD)\n"
    both = ids(code.replace("f()", "h()") + code)
    assert len(set(both)) == 12
    assert both[6:] == ids(code)
    assert set(ids(code, "b.py")).isdisjoint(both)


@pytest.mark.parametrize(
    "statement, repaired",
    [
        ("h = cell(x, BAD)", "h = cell(x, B_D.detach())"),
        ("BAD += f(x)", "B_D = f(x)"),
        ("BAD += f(x)", "term = f(x)\nB_D += term.item()"),
        ("BAD.backward()", "B_D.backward(retain_graph=True)"),
    ],
)
def test_a_twin_does_not_take_the_id_of_one_that_is_repaired(ids, statement, repaired):
    _, second = ids(f"{statement}\n{statement}\n")
    assert ids(f"{repaired.replace('B_D', 'BAD')}\n{statement}\n")[1] == second


def test_a_comment_goes_with_the_statement_before_it(ids):
    code = "for x in y:\n    f()  # BAD\n    g()  # BAD\n"
    assert ids(code.replace("f()  # BAD", "f()")) == ids(code)[1:]


def test_in_a_notebook_cells_may_come_and_go(ids):
    cells = ["%time f(BAD)", "!ls\nf(BAD)"]
    before = ids(notebook(*cells), "a.ipynb")
    assert len(set(before)) == 2
    assert ids(notebook("x = 1", cells[0], "def (", cells[1], indent=None), "a.ipynb") == before


def test_a_file_that_does_not_parse_goes_by_its_lines(ids):
    before = ids("print 1\nf(BAD)\nf(BAD)\n")
    assert len(set(before)) == 2
    assert ids("\nprint 1\nf( BAD )\nf(BAD)\n") == before


@pytest.mark.parametrize("marker", [".git", "pyproject.toml"])
def test_it_is_the_same_in_each_clone_unless_they_are_checked_together(tmp_path, marker):
    files = [File(tmp_path, f"{name}/src/a.py", CODE) for name in ("one", "two")]
    for file in files:
        (file.path.parents[1] / marker).touch()
    one, two = (identities(file.project, marked(file)) for file in files)
    assert one == two
    assert len(set(identities(files[0].project, [*marked(files[0]), *marked(files[1])]))) == 2
