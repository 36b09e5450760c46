import json
import os
import subprocess

import pytest

from autofix_backward import __version__
from autofix_backward.catalogue import RULES
from autofix_backward.catalogue.pages import read_page
from tests.cli.crashes import log
from tests.cli.programs import SUMMED
from tests.project.helpers import git
from tests.report.building import read_report


def test_findings_exit_with_1_and_a_summary(marked):
    marked.write("a.py", "SAFE(1)\nRISKY(2)\nSTUCK(3)\n")
    marked.write("b.py", "")
    done = marked("check")
    assert done.returncode == 1
    assert done.stdout.count("error[AB001]") == 3
    assert done.stdout.splitlines()[-2:] == [
        "Analysed 2 files and 3 backward calls: 3 findings.",
        "Run `autofix apply` to review 2 fixes (1 unsafe).",
    ]
    assert done.stderr == ""


def test_no_backward_call_is_a_warning(marked):
    marked.write("a.py", "x = 1\n")
    done = marked("check")
    assert done.returncode == 0
    assert done.stderr.startswith("warning: no backward call")


@pytest.mark.parametrize("words", [["a.py"], ["--new-since", "HEAD", "a.py"]])
def test_what_a_hook_passes_needs_no_slow_import(autofix, words):
    git(autofix.folder, "init")
    autofix.write(
        "a.py", "for x in data:\n    model(x).backward()\n    opt.step()\n    opt.zero_grad()\n"
    )
    fast = autofix("check", *words, PYTHONPROFILEIMPORTTIME="1")
    slow = autofix("check", "--format", "text", *words)
    assert (fast.returncode, fast.stdout) == (slow.returncode, slow.stdout)
    imported = {line.rpartition("|")[2].strip() for line in fast.stderr.splitlines()}
    assert "autofix_backward.engine.check" in imported
    assert "autofix_backward.catalogue.pages" not in imported
    assert "autofix_backward.repairs" not in imported
    assert not imported & {"autofix_codemods", "autofix_backward.facts.observations"}
    assert not imported & {"click", "rich", "libcst", "pygls", "multiprocessing", "torch"}


def test_a_bad_file_gets_one_line_and_the_others_are_checked(marked):
    marked.write("bad.py", "def f(:\n")
    marked.write("good.py", "SAFE(1)\n")
    done = marked("check", "--format", "concise", ".", "bad.py", "missing\x1b.py")
    assert done.returncode == 2
    assert done.stdout.startswith("good.py:1:1: AB001 SAFE is wrong\n")
    bad, missing = done.stderr.splitlines()
    assert bad.startswith("error: bad.py: cannot be parsed")
    assert missing == r"error: missing\x1b.py: no such file or folder"


@pytest.mark.parametrize("name", ["json", "sarif", "gitlab"])
def test_a_report_for_programs_is_alone_on_stdout_or_in_its_file(marked, name):
    marked.write("a.py", "SAFE(1)\n")
    piped = marked("check", "--format", name)
    saved = marked("check", "--format", name, "--output", "out/report")
    assert json.loads(piped.stdout) == json.loads((marked.folder / "out/report").read_text())
    assert (saved.returncode, saved.stdout) == (1, "")
    assert "1 finding" in piped.stderr


def test_ci_paths_start_at_the_repository_and_json_paths_here(marked):
    marked.write(".git/HEAD", "")
    marked.write("sub/pyproject.toml", "")
    marked.write("sub/a.py", "SAFE(1)\n")
    assert ",file=sub/a.py," in marked("check", "--format", "github", cwd="sub").stdout
    assert '"path": "a.py"' in marked("check", "--format", "json", cwd="sub").stdout


@pytest.mark.parametrize(
    "flags, left",
    [
        (["--select", "AB002"], []),
        (["--ignore", "accumulated-loss"], []),
        (["--exclude", "a.py"], ["b.py"]),
        (["--per-file-ignores", "b.py:AB001"], ["a.py"]),
    ],
)
def test_flags_choose_the_findings(marked, flags, left):
    for name in ("a.py", "b.py"):
        marked.write(name, "SAFE(1)\n")
    done = marked("check", "--format", "json", *flags)
    assert [finding["path"] for finding in read_report(done.stdout)["findings"]] == left


@pytest.mark.parametrize(
    "words, cause",
    [
        (["check", "--select", "AB01X"], "unknown rule"),
        (["check", "--format", "xml"], "xml"),
        (["check", "--jobs", "0"], "--jobs"),
        (["check", "-"], "--stdin-filename"),
        (["check", "--stdin-filename", "a.py", "b.py"], "no other path"),
        (["check", "--stdin-filename", "a.py", "--traceback", "-"], "both"),
        (["check", "--stdin-filename", "a.py", "--add-noqa"], "--add-noqa"),
        (["check", "--output", "a.py"], "over source code"),
        (["check", "--output", "a.py/report"], "cannot be written"),
        (["check", "--traceback", "none.log"], "none.log: cannot be read"),
        (["check", "--traceback", "a.py"], "has neither"),
        (["apply", "--format", "json"], "--yes, --only or --dry-run"),
        (["check", "--new-since", "HEAD"], "is not in a git repository"),
        (["check", "--new-since", "HEAD", "--traceback", "a.py"], "cannot go with --traceback"),
        (["run", "--format", "json", "a.py"], "--format json --output FILE"),
        (["run", "--format", "json", "--output", "-", "a.py"], "--format json --output FILE"),
        (["run", "--format", "sarif", "--output", "x", "a.py"], "--format json --output FILE"),
        (["run", "--format", "json", "--output", "/dev/stdout", "a.py"], "a regular file"),
        (["run", "--format", "json", "--output", "a.py", "a.py"], "over source code"),
        (["apply", "--dry-run", "--verify", "true"], "--dry-run"),
        (["apply", "--yes", "--verify", ""], "needs a command"),
        (["explain", "carried-stat"], "did you mean AB002"),
        (["explain", "AB01"], "did you mean AB001"),
        (["a.py"], "`autofix apply a.py`"),
    ],
)
def test_a_bad_option_exits_with_2_and_names_the_cause(marked, words, cause):
    path = marked.write("a.py", "SAFE(1)\n")
    done = marked(*words)
    assert (done.returncode, path.read_text()) == (2, "SAFE(1)\n")
    assert cause in done.stderr
    assert "Traceback (most" not in done.stderr


def test_standard_input_stands_for_the_file(marked):
    marked.write("a.py", "x = 1\n")
    done = marked(
        "check", "--format", "concise", "--stdin-filename", "a.py", "-", input="\nSAFE(1)"
    )
    assert done.stdout.startswith("a.py:2:1: AB001")


def test_add_noqa_silences_everything_once(marked):
    path = marked.write("a.py", "SAFE(1)\r\nSTUCK(2)  # why\r\n")
    assert "added 2 noqa comments" in marked("check", "--add-noqa").stdout
    assert "added 0 noqa comments" in marked("check", "--add-noqa").stdout
    assert path.read_bytes() == b"SAFE(1)  # noqa: AB001\r\nSTUCK(2)  # why  # noqa: AB001\r\n"
    assert marked("check").returncode == 0


def test_verbose_says_where_the_analysis_gave_up(marked):
    marked.write("a.py", "SAFE(1)\n")
    assert marked("check", "--verbose").stderr == "note: gave up\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_traceback_keeps_only_its_findings(marked, encoding):
    marked.write("a.py", "SAFE(1)\nSAFE(2)\n")
    pasted = log("a.py", 2, "SAFE(2)").encode(encoding)
    done = marked("check", "--format", "json", "--traceback", "-", input=pasted)
    assert [finding["line"] for finding in read_report(done.stdout)["findings"]] == [2]


def test_the_message_alone_gives_the_findings_or_else_advice(marked):
    message = log("a.py", 1, "").splitlines()[-1]
    for code, expected in [("SAFE(1)\n", "SAFE is wrong"), ("x = 1\n", "help: ")]:
        marked.write("a.py", code)
        done = marked("check", "--traceback", "-", input=message)
        assert done.returncode == 1
        assert expected in done.stdout


def test_a_closed_pipe_ends_quietly(marked):
    marked.write("a.py", "SAFE(1)\n")
    reader, writer = os.pipe()
    os.close(reader)
    options = {"cwd": marked.folder, "env": marked.env, "stderr": subprocess.PIPE}
    done = subprocess.run([*marked.command, "check"], stdout=writer, **options)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_text_that_the_stream_cannot_encode_is_spelled_out(marked):
    marked.write("a.py", "SAFE('é')\n")
    assert r"SAFE('\xe9')" in marked("check", PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize("words", [["check"], ["apply", "--dry-run"], ["explain", "AB001"]])
def test_colour_in_a_terminal_unless_no_color(marked, words):
    marked.write("a.py", "SAFE(1)\n")
    assert "\x1b[" in marked.in_terminal(*words, NO_COLOR="").end()[0]
    assert "\x1b" not in marked.in_terminal(*words).end()[0]


def test_explain_lists_the_rules_and_takes_a_code_or_a_name(autofix):
    listed = autofix("explain").stdout
    assert all(rule.code in listed and rule.name in listed for rule in RULES)
    page = autofix("explain", RULES[1].code.lower()).stdout
    assert page == autofix("explain", RULES[1].name).stdout
    examples = read_page(RULES[1])
    assert examples.bad in page and examples.good in page


def test_version_and_help(autofix):
    assert autofix("--version").stdout == f"autofix {__version__}\n"
    assert "autofix apply" in autofix("--help").stdout


def test_what_is_not_reached_is_named_briefly_and_wholly_in_json(autofix):
    steps = (f"def step{n}(state):\n    state.loss.backward()\n" for n in range(7))
    autofix.write("a.py", "import torch\n" + "".join(steps))
    autofix.write("b.py", "import torch\ntorch.nn.Linear(1, 1)(torch.ones(1)).backward()\n")
    autofix.write("old.py", "print 1\n")
    done = autofix("check")
    assert done.returncode == 0
    assert done.stdout == "Analysed 2 files and 1 of 8 backward calls: no findings.\n"
    warning, first, *_, last = done.stderr.splitlines()
    assert warning.startswith("warning: old.py: cannot be parsed")
    assert first.startswith("not reached: a.py:3:5: no forward pass")
    assert last == "not reached: 3 more, which --verbose lists"
    done = autofix("check", "--verbose", "--format", "json")
    report = read_report(done.stdout)
    assert done.stderr.count("not reached: a.py") == 7
    assert [each["line"] for each in report["unreached"]] == list(range(3, 16, 2))
    assert ([each["path"] for each in report["warnings"]], report["errors"]) == (["old.py"], [])


def test_two_processes_report_what_one_does(autofix):
    for name in ("a.py", "b.py"):
        autofix.write(name, SUMMED)
    alone, together = (autofix("check", "--format", "concise", "--jobs", n).stdout for n in "12")
    assert alone == together
    assert alone.count("AB001") == 2
