import random
import re

import pytest

from autofix_backward.findings import Finding, Fix
from autofix_backward.report.style import TerminalStyle, cells
from autofix_backward.report.text import concise, render
from tests.report.building import LOOP, RULE, File, notebook, summed_loss


def text(finding, file, width=None):
    return render(finding, file.places, TerminalStyle(width=width)) + "\n"


def test_a_story_in_one_function(tmp_path):
    file = File(tmp_path, "train.py", LOOP)
    expected = """\
error[AB001] `loss` still holds the last graph
 --> train.py:6:9
  |
1 | def train(loader):
...
5 |     for x, y in loader:
6 |         loss += criterion(model(x), y)
  |                 ---------------------- makes the graph
  |         ^^^^ adds to the old sum
7 |         seen += len(x)
8 |         loss.backward()
  |         --------------- frees it
  = fix: start afresh
"""
    assert text(summed_loss(file), file) == expected


@pytest.mark.parametrize("label, said", [("frees it", 0), ("is the mistake", 1)])
def test_the_findings_span_is_also_a_step(tmp_path, label, said):
    file = File(tmp_path, "train.py", LOOP)
    shown = text(summed_loss(file, span=file.span("loss.backward()"), label=label), file)
    rows = ["  |         ^^^^^^^^^^^^^^^ frees it", *[f"  | {' ' * 24}{label}"] * said]
    assert shown.splitlines()[-2 - said : -1] == rows


def test_a_story_over_two_files_is_numbered(tmp_path):
    model = File(tmp_path, "net/model.py", "def forward(self, x):\n    self.h = cell(x, self.h)\n")
    train = File(tmp_path, "train.py", "for x in data:\n    model(x).backward()\n")
    steps = (
        model.step("cell(x, self.h)", "made"),
        train.step("model(x).backward()", "freed"),
        model.step("self.h", "reached again", after=", "),
    )
    finding = Finding(RULE, model.span("self.h"), "carried", "kept here", steps, advice="cut it")
    expected = """\
error[AB001] carried
 --> net/model.py:2:5
  |
1 | def forward(self, x):
2 |     self.h = cell(x, self.h)
  |              --------------- (1) made
  |                      ------ (3) reached again
  |     ^^^^^^ kept here
  |
 ::: train.py:2:5
  |
1 | for x in data:
2 |     model(x).backward()
  |     ------------------- (2) freed
  = help: cut it
"""
    assert text(finding, train) == expected


def test_notebook_lines_are_counted_within_their_cell(tmp_path):
    file = File(tmp_path, "a.ipynb", notebook("%time z = f(w)", "for i in r:\n    z.backward()"))
    steps = (file.step("f(w)", "made"),)
    finding = Finding(RULE, file.span("z.backward()"), "hoisted", "freed", steps)
    expected = """\
error[AB001] hoisted
 ::: a.ipynb:cell 2:1:11
  |
1 | %time z = f(w)
  |           ---- made
  |
 --> a.ipynb:cell 3:2:5
  |
1 | for i in r:
2 |     z.backward()
  |     ^^^^^^^^^^^^ freed
"""
    assert text(finding, file) == expected
    assert concise(finding, file.places, TerminalStyle()) == "a.ipynb:cell 3:2:5: AB001 hoisted"


def test_alternatives_and_unsafe_fixes_say_what_they_mean(tmp_path):
    file = File(tmp_path, "train.py", LOOP)
    fixes = (
        Fix("detach", "It goes on.", (), None),
        Fix("reset", "It forgets.", (), "results change"),
    )
    assert text(summed_loss(file, fixes=fixes), file).splitlines()[-3:] == [
        "  = fix: detach (It goes on)",
        "  = or: reset (It forgets)",
        "  = unsafe: results change",
    ]


@pytest.mark.parametrize(
    "line, before",
    [
        ("\t\ty = BAD\r\n", 12),
        ("损失 = '😀' + BAD", 14),
        ("e\N{COMBINING ACUTE ACCENT} = BAD\n", 4),
        ("s = '\x1b[2J' + BAD\n", 16),
    ],
)
def test_the_underline_stands_under_its_text(tmp_path, line, before):
    file = File(tmp_path, "a.py", line)
    *_, code, marks = text(Finding(RULE, file.span("BAD"), "m", "here"), file).splitlines()
    assert cells(code.partition("BAD")[0]) == len("1 | ") + before
    assert marks == "  | " + " " * before + "^^^ here"


def test_a_short_span_over_several_lines_is_shown_whole(tmp_path):
    file = File(tmp_path, "a.py", "y = f(a,\n      b)\nz = 1\n")
    shown = text(Finding(RULE, file.span("f(a,\n      b)"), "m", "here"), file)
    assert shown.splitlines()[3:] == ["1 | y = f(a,", "  |     ^^^^ here", "2 |       b)"]


@pytest.mark.parametrize("width", [40, 80, 160])
def test_long_lines_and_labels_fit_and_every_mark_is_in_sight(tmp_path, width):
    draw = random.Random(width)
    for _ in range(60):
        pads = [draw.choice("x界") * draw.choice([0, 3, 30, 70, 300]) for _ in range(3)]
        file = File(tmp_path, "a.py", "f('{}', ONE, '{}', TWO, '{}')\n".format(*pads))
        label = "some words " * draw.choice([1, 4, 20])
        steps = (file.step("ONE", label), file.step(file.source.text.strip(), label))
        finding = Finding(RULE, file.span("TWO"), label, "last " + label, steps)
        rows = text(finding, file, width).splitlines()
        assert max(map(cells, rows)) <= width
        under, code = {}, ""
        for row in rows:
            if row.startswith("1 |"):
                code = row
            elif mark := re.search(r" (\^{3}|-{3})( |$)", row):
                name = "TWO" if mark[1] == "^^^" else "ONE"
                under[name] = mark.start(1) == cells(code.partition(name)[0])
        assert under == {"ONE": True, "TWO": True}


def test_escapes_and_markup_are_shown_as_text(tmp_path):
    hostile = "[bold]\x1b]0;t\x07\u202e"
    file = File(tmp_path, f"{hostile}.py", f"BAD = 1  # {hostile}\n")
    finding = Finding(RULE, file.span("BAD"), hostile, hostile, advice=hostile)
    spelled = r"[bold]\x1b]0;t\x07\u202e"
    assert text(finding, file).count(spelled) == 5
    assert concise(finding, file.places, TerminalStyle()).count(spelled) == 2


def test_colour_adds_nothing_but_colour(tmp_path):
    file = File(tmp_path, "train.py", LOOP)
    finding = summed_loss(file, rule=RULE._replace(severity="warning"))
    coloured = render(finding, file.places, TerminalStyle(colour=True, width=80))
    assert coloured.startswith("\x1b[1;33mwarning[AB001]")
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) + "\n" == text(finding, file, 80)
