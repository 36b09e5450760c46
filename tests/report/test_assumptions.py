"""Every format gives a finding's own level, and what it rests on."""

import json
from dataclasses import replace

import pytest

from autofix_backward.findings import Assumption, Kind
from autofix_backward.lsp import messages
from autofix_backward.lsp.positions import place
from autofix_backward.lsp.records import Marker
from autofix_backward.report.records import as_github, as_gitlab
from autofix_backward.report.sarif import as_sarif
from autofix_backward.report.style import TerminalStyle
from autofix_backward.report.text import concise, render
from tests.report.building import LOOP, File, summed_loss

TEXTS = ["`model` has trainable weights", "[a](b) is a loss"]
SENTENCE = (
    "`loss` still holds the last graph "
    "(assuming that `model` has trainable weights, and that [a](b) is a loss)"
)


@pytest.fixture
def file(tmp_path):
    return File(tmp_path, "train.py", LOOP)


@pytest.fixture
def finding(file):
    spans = file.span("model"), file.span("x, y"), file.span("criterion")
    texts = TEXTS[0], *TEXTS
    assumes = tuple(Assumption(Kind.MAKES_GRAPH, *each) for each in zip(spans, texts, strict=True))
    known = summed_loss(file)
    fix = replace(known.fixes[0], unsafe_because=f"check that {TEXTS[0]}")
    return replace(known, assumes=assumes, fixes=(fix,))


def test_the_terminal(file, finding):
    first, *rows = render(finding, file.places, TerminalStyle()).splitlines()
    assert first == "warning[AB001] `loss` still holds the last graph"
    assert rows[-4:] == [
        "  = note: assuming that `model` has trainable weights",
        "  = note: assuming that [a](b) is a loss",
        "  = fix: start afresh",
        "  = unsafe: check that `model` has trainable weights",
    ]
    assert (
        render(finding, file.places, TerminalStyle(), fixes=False).splitlines()[-2:] == rows[-4:-2]
    )
    assert concise(finding, file.places, TerminalStyle()) == f"train.py:6:9: AB001 {SENTENCE}"


def test_a_warning_has_no_red_in_it(file, finding):
    for show in (render, concise):
        assert "\x1b[1;31m" in show(summed_loss(file), file.places, TerminalStyle(colour=True))
        assert "\x1b[1;31m" not in show(finding, file.places, TerminalStyle(colour=True))


def test_json(file, finding):
    silent = summed_loss(file, raises=False)
    records = file.report([finding, silent])["findings"]
    assert [(each["severity"], each["assumes"]) for each in records] == [
        ("warning", TEXTS),
        ("warning", []),
    ]
    assert records[0]["message"] == finding.message


def test_the_formats_for_ci(file, finding):
    [result] = json.loads(as_sarif([finding], [], file.places))["runs"][0]["results"]
    assert (result["level"], result["properties"]) == ("warning", {"assumes": TEXTS})
    assert result["message"]["text"] == SENTENCE.replace("[a]", r"\[a\]")
    assert "unsafe: check that `model`" in result["fixes"][0]["description"]["text"]
    annotation = as_github([finding], [], file.places)
    assert annotation.startswith("::warning ") and f"::{SENTENCE}%0A" in annotation
    [issue] = json.loads(as_gitlab([finding], file.places))
    assert (issue["severity"], issue["description"]) == ("minor", f"AB001: {SENTENCE}")


def test_the_editor(file, finding):
    marker = Marker(finding, place(file.source, finding.span), (), ())
    assert messages.message(marker, with_story=False) == SENTENCE
    assert "**note**: assuming that \\[a\\](b) is a loss" in messages.hover(marker, markdown=True)
    assert messages.fix_title(finding, finding.fixes[0]) == (
        "Start afresh (AB001, unsafe: check that `model` has trainable weights)"
    )
