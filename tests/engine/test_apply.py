from dataclasses import replace
from itertools import count

import pytest

from autofix_backward.engine.apply import Choice, Repairs, best_fix, certain_fix
from autofix_backward.engine.check import Checker, survey, task
from autofix_backward.findings import Edit, Step
from autofix_backward.project.discovery import Files
from autofix_backward.project.settings import Settings
from tests.cli import marked
from tests.report.building import File


class Bench:
    """Repairs one file, and counts the analyses."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.analyses = 0

    def start(self, code, distort=lambda findings: findings, **replacements):
        def analyse(project, path, **options):
            self.analyses += 1
            table = marked.REPLACEMENTS | replacements
            report = marked.analyse(project, path, replacements=table, **options)
            return replace(report, findings=tuple(distort(report.findings)))

        self.monkeypatch.setattr(survey, "find_entries", marked.entries)
        self.monkeypatch.setattr(task, "analyse", analyse)
        self.file = file = File(self.folder, "a.py", code)
        checker = Checker(Settings(self.folder))
        return Repairs.start(
            checker, file.project, checker.check(file.project, Files((file.path,)))
        )

    def text(self, repairs):
        return repairs.project.source(self.file.path).text


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def test_only_certain_fixes_and_nothing_on_disk(bench):
    code = "SAFE(1)\nRISKY(2)\nEITHER(3)\n"
    repairs = bench.start(code).apply_all(certain_fix)
    assert bench.text(repairs) == "cut(1)\nRISKY(2)\nEITHER(3)\n"
    assert bench.file.path.read_text() == code


def test_a_safe_alternative_does_not_replace_an_unsafe_best_fix(bench):
    [finding] = bench.start("EITHER(1)\n").pending
    best, other = finding.fixes
    finding = replace(finding, fixes=(replace(best, unsafe_because="why"), other))
    assert best_fix(finding) is None
    assert best_fix(finding, unsafe=True).title == best.title


def test_a_skipped_finding_stays_skipped_when_it_moves(bench):
    repairs = bench.start("TALL(1); SAFE(2); SAFE(2)\n", TALL=["x = 1\n\ntall"])
    tall, skipped, _ = repairs.pending
    repairs = repairs.skip([skipped]).apply([Choice(tall, tall.fixes[0])]).apply_all(best_fix)
    assert bench.text(repairs) == "x = 1\n\ntall(1); SAFE(2); cut(2)\n"
    assert [finding.span.line for finding in repairs.findings] == [3]


@pytest.mark.parametrize(
    "unit",
    ["def f():\n    SAFE(1)\n", "for x in d:\n    SAFE(1)\n", "    def f(s):\n        SAFE(1)\n"],
)
def test_hundreds_of_separate_findings_take_one_pass(bench, unit):
    repairs = bench.start("class A:\n    x = 1\n" + unit * 300).apply_all(best_fix)
    assert (len(repairs.applied), bench.analyses) == (300, 2)


def test_findings_in_one_loop_are_fixed_in_turn(bench):
    bench.start("for x in d:\n    SAFE(1)\n    y = 1\n    SAFE(2)\n").apply_all(best_fix)
    assert bench.analyses == 3


def test_one_fix_can_settle_another_finding_of_the_same_story(bench):
    def shared(findings):
        trace = (Step(bench.file.span("made"), "made here"),)
        return [replace(finding, trace=trace) for finding in findings if len(findings) == 2]

    code = "made = 1\ndef f():\n    SAFE(1)\ndef g():\n    SAFE(2)\n"
    repairs = bench.start(code, shared).apply_all(best_fix)
    assert bench.text(repairs) == code.replace("SAFE(1)", "cut(1)")


@pytest.mark.parametrize(
    "new, reason", [("BAD", "still there"), ("+BAD", "still there"), ("((", "cannot be parsed")]
)
def test_a_faulty_fix_is_refused_and_the_others_are_made(bench, new, reason):
    repairs = bench.start("SAFE(1)\nBAD(2)\nSAFE(3)\n", BAD=[new]).apply_all(best_fix)
    assert bench.text(repairs) == "cut(1)\nBAD(2)\ncut(3)\n"
    [refusal] = repairs.refusals
    assert reason in str(refusal)


def test_no_fix_brings_back_an_earlier_text(bench):
    repairs = bench.start("ONE(1)\n", ONE=["TWO"], TWO=["THREE"], THREE=["ONE"])
    for _ in range(2):
        repairs = repairs.apply([Choice(repairs.pending[0], repairs.pending[0].fixes[0])])
    repairs = repairs.apply_all(best_fix)
    assert bench.text(repairs) == "THREE(1)\n"
    assert [str(each) for each in repairs.refusals] == ["it would undo an earlier fix"]


def test_a_fix_is_not_undone_though_the_file_has_changed_elsewhere(bench):
    code = "def f():\n    TALL(0)\ndef g():\n    PING(1)\n"
    repairs = bench.start(code, PING=["PONG"], PONG=["PING"], TALL=["x = 1\n    tall"])
    repairs = repairs.apply_all(best_fix)
    assert bench.text(repairs) == "def f():\n    x = 1\n    tall(0)\ndef g():\n    PONG(1)\n"
    assert [str(each) for each in repairs.refusals] == ["it would undo an earlier fix"]


def test_it_ends_though_the_fixes_never_do(bench):
    numbers = count()

    def reworded(findings):
        return [replace(finding, message=str(next(numbers))) for finding in findings]

    repairs = bench.start("PING(1)\n", reworded, PING=["PING(0)\nPING"]).apply_all(best_fix)
    assert repairs.findings and not repairs.pending
    assert "brings up another" in str(repairs.refusals[-1])


def test_a_fix_that_breaks_the_analysis_is_refused(bench):
    repairs = bench.start("SAFE(1)\n", lambda findings: [findings[0]]).apply_all(best_fix)
    assert (bench.text(repairs), len(repairs.findings)) == ("SAFE(1)\n", 1)


def test_a_skipped_finding_stays_skipped_where_a_fix_moves_its_statement(bench):
    repairs = bench.start("SAFE(1)\nx = 1\nSAFE(2)\n")
    first, second = repairs.pending
    path = first.span.path
    edits = (Edit(path, 0, 7, "cut(1)"), Edit(path, 8, 8, "SAFE(2)\n"), Edit(path, 14, 22, ""))
    after = repairs.skip([second]).apply([Choice(first, replace(first.fixes[0], edits=edits))])
    assert bench.text(after) == "cut(1)\nSAFE(2)\nx = 1\n"
    assert (after.pending, [each.span.line for each in after.skipped]) == ((), [2])
