"""A signal that comes during a write leaves no change that the user is not told of."""

import signal
import sys

import pytest

from autofix_backward.cli import app, check

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def signal_at_each_rename(marked, number, prelude="pass"):
    program = f"""\
import os, runpy, signal
{prelude}
rename = os.replace
os.replace = lambda *paths: (signal.raise_signal({int(number)}), rename(*paths))
runpy.run_module("tests.cli.marked", run_name="__main__")
"""
    marked.command = [sys.executable, "-c", program]
    return [marked.write(name, "SAFE(1)\n") for name in ("a.py", "b.py")]


@pytest.mark.parametrize("number", SIGNALS)
def test_what_was_written_is_named(marked, number):
    paths = signal_at_each_rename(marked, number)
    done = marked("apply", "--yes")
    assert (done.returncode, [path.read_text() for path in paths]) == (130, ["cut(1)\n"] * 2)
    assert "fixed a.py:1:1" in done.stdout and "fixed b.py:1:1" in done.stdout
    assert "2 fixes applied in 2 files, no findings left" in done.stdout


@pytest.mark.parametrize("number", SIGNALS)
def test_no_unverified_fix_stays(marked, number):
    paths = signal_at_each_rename(marked, number)
    done = marked("apply", "--yes", "--verify", "touch ran")
    assert (done.returncode, [path.read_text() for path in paths]) == (130, ["SAFE(1)\n"] * 2)
    assert "interrupted, so the fix is taken back" in done.stdout
    assert not (marked.folder / "ran").exists()


def test_nohup_is_respected(marked):
    signal_at_each_rename(marked, signal.SIGHUP, "signal.signal(signal.SIGHUP, signal.SIG_IGN)")
    done = marked("apply", "--yes", "--verify", "true")
    assert (done.returncode, "2 fixes applied" in done.stdout) == (0, True)


def test_added_comments_are_named(marked):
    paths = signal_at_each_rename(marked, signal.SIGINT)
    done = marked("check", "--add-noqa")
    assert (done.returncode, ["noqa" in path.read_text() for path in paths]) == (130, [True, False])
    assert "added 1 noqa comment before the interruption, in a.py" in done.stdout


def test_an_interrupted_analysis_does_not_pass_for_findings(monkeypatch):
    monkeypatch.setattr(check, "check", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert app.invoke(["check", "--verbose"]) == 130
