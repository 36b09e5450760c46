"""`apply --only`, and the JSON that a program drives it by."""

import shlex
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from jsonschema import ValidationError

from autofix_backward.cli.selection import Selection
from autofix_backward.findings import Fix
from tests.cli.programs import CARRIED, CARRIED_RIGHT, SUMMED, SUMMED_RIGHT
from tests.report.building import LOOP, File, notebook, read_report, summed_loss
from tests.running import assert_same_training, run

MIXED = "SAFE(1)\nRISKY(2)\nEITHER(3)\nSTUCK(4)\nCHAIN(5)\n"


def ids(command, *words, **options):
    report = read_report(command("check", "--format", "json", *words, **options).stdout)
    return [finding["id"] for finding in report["findings"]]


def test_a_script_goes_from_check_to_a_program_that_trains(autofix):
    path = autofix.write("src/train.py", SUMMED + SUMMED + CARRIED)
    first, *others = ids(autofix)
    path.write_text("import os\n" + path.read_text())
    done = autofix("apply", "--only", first, "--format", "json", cwd="src")
    report = read_report(done.stdout)
    assert [(x["id"], x["files"]) for x in report["applied"]] == [(first, ["train.py"])]
    assert ([x["id"] for x in report["findings"]], done.returncode) == (others, 1)
    assert run(path).backward_twice
    done = autofix("apply", *(f"--only={each}" for each in others), "--format", "json")
    report = read_report(done.stdout)
    assert ([x["id"] for x in report["applied"]], report["findings"]) == (others, [])
    assert done.returncode == 0
    assert_same_training(run(path), run(SUMMED_RIGHT + SUMMED_RIGHT + CARRIED_RIGHT))


@pytest.mark.parametrize("name, wrap", [("a.py", str), ("a.ipynb", notebook)])
def test_it_takes_just_those_and_not_what_they_uncover(marked, name, wrap):
    path = marked.write(name, wrap(MIXED))
    _, risky, either, _, chain = ids(marked)
    words = ["--only", f"{either}:2", "--only", chain, "--only", chain, "--only", risky]
    done = marked("apply", *words, "--unsafe-fixes", "--yes", "--exit-zero")
    assert path.read_text() == wrap("SAFE(1)\nrisked(2)\nsecond(3)\nSTUCK(4)\nSAFE(5)\n")
    assert done.returncode == 0 and "3 findings left" in done.stdout


def test_twins_keep_their_ids_from_one_analysis_to_the_next(marked):
    # The fixes of one loop are made one at a time, and each renumbers the twins below it.
    path = marked.write("a.py", "for x in y:\n" + "    EITHER(1)\n" * 4)
    a, b, _, d = ids(marked)
    done = marked("apply", "--only", a, "--only", f"{b}:2", "--only", d, "--format", "json")
    assert path.read_text().split()[4:] == ["first(1)", "second(1)", "EITHER(1)", "first(1)"]
    report = read_report(done.stdout)
    assert [each["id"] for each in report["applied"]] == [a, b, d]
    assert [each["id"] for each in report["findings"]] == ids(marked)


def test_a_bad_name_is_an_error_before_anything_is_written(marked):
    path = marked.write("a.py", MIXED)
    safe, risky, either, stuck, _ = ids(marked)
    for word, cause in {
        "AB001": "no finding has this id",
        f"{either}:3": "has 1 and 2",
        f"{either}:0": "no such fix",
        f"{either}:2": "another fix of this finding is named too",
        stuck: "has no fix",
        risky: f"unsafe: it changes results. To take it, give `--only {risky}:1`",
    }.items():
        done = marked("apply", "--yes", "--only", safe, "--only", either, "--only", word)
        assert (done.returncode, path.read_text()) == (2, MIXED)
        assert f"--only {word}: " in done.stderr and cause in done.stderr


def test_a_number_takes_an_unsafe_fix_and_says_so(marked):
    path = marked.write("a.py", "RISKY(1)\n")
    done = marked("apply", "--only", f"{ids(marked)[0]}:1", "--format", "json")
    assert (done.returncode, path.read_text()) == (0, "risked(1)\n")
    assert [each["safe"] for each in read_report(done.stdout)["applied"]] == [False]
    assert "unsafe: it changes results" in done.stderr


def test_a_dry_run_shows_those_and_a_terminal_is_not_asked(marked):
    path = marked.write("a.py", MIXED)
    word = f"{ids(marked)[2]}:2"
    patch = marked("apply", "--dry-run", "--only", word).stdout
    assert [line for line in patch.splitlines()[3:] if line[0] == "+"] == ["+second(3)"]
    assert path.read_text() == MIXED
    marked.in_terminal("apply", "--only", word).end()
    assert path.read_text() == MIXED.replace("EITHER", "second")


def test_verify_tries_no_other_fix_and_a_refusal_is_an_error(marked):
    path = marked.write("a.py", "EITHER(1)\n")
    [name] = ids(marked)
    command = shlex.join([sys.executable, "-c", "print(1); assert 'second' in open('a.py').read()"])
    done = marked("apply", "--only", name, "--verify", command, "--format", "json", "--exit-zero")
    report = read_report(done.stdout)
    assert (done.returncode, path.read_text(), report["applied"]) == (2, "EITHER(1)\n", [])
    assert f"{name}, at line 1, is not fixed" in report["errors"][0]["message"]


def test_a_named_fix_is_followed_by_its_meaning(tmp_path):
    cut, reset = Fix("detach `h` at line 3", "", (), None), Fix("reset `h`", "", (), None)
    file = File(tmp_path, "a.py", LOOP)
    finding = summed_loss(file, id="a", fixes=(cut, reset))
    selection = Selection(["a"], SimpleNamespace(pending=[finding]), unsafe=False)
    moved, risky = replace(cut, title="detach `h` at line 4"), replace(cut, unsafe_because="why")
    for fixes, chosen, cause in [
        ((reset, cut), cut, "refused"),
        ((moved, reset), moved, "refused"),
        ((reset,), None, "check again"),
        ((risky, reset), None, "unsafe: why"),
    ]:
        later = replace(finding, fixes=fixes)
        assert selection.choose(later) == chosen
        [error] = selection.failures(SimpleNamespace(findings=[later], project=file.project))
        assert cause in error.message


def test_yes_reports_what_was_applied_and_what_is_left(marked):
    marked.write("a.py", MIXED)
    before = ids(marked)
    done = marked("apply", "--yes", "--format", "json")
    report = read_report(done.stdout)
    titles = [each["title"] for each in report["applied"]]
    assert titles == ["call cut", "call first", "call SAFE", "call cut"]
    assert [each["id"] for each in report["applied"][:3]] == before[::2]
    assert ([each["id"] for each in report["findings"]], done.returncode) == (before[1::2], 1)
    assert "4 fixes applied" in done.stderr

    for old, new in [('"id"', '"key"'), ('"line": 2', '"line": 0'), ('"cell"', '"x": 1, "cell"')]:
        with pytest.raises(ValidationError):
            read_report(done.stdout.replace(old, new, 1))
