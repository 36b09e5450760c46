import os
import subprocess
import sys

import pexpect
import pytest

from tests.project.helpers import write_tree


class Autofix:
    """Runs the command in a folder of its own."""

    def __init__(self, folder, module):
        self.folder = folder
        self.command = [sys.executable, "-m", module]
        unset = ("NO_COLOR", "FORCE_COLOR", "VISUAL", "COLUMNS")
        inherited = {name: value for name, value in os.environ.items() if name not in unset}
        self.env = {**inherited, "PYTHONPATH": os.pathsep.join(sys.path), "TERM": "xterm"}

    def write(self, name, content):
        return write_tree(self.folder, {name: content}) / name

    def __call__(self, *words, input="", cwd=".", **env):
        return subprocess.run(
            [*self.command, *words],
            input=input,
            cwd=self.folder / cwd,
            env={**self.env, **env},
            capture_output=True,
            text=isinstance(input, str),
            timeout=120,
        )

    def in_terminal(self, *words, columns=80, **env):
        return Screen(
            self.command[0],
            [*self.command[1:], *words],
            cwd=self.folder,
            env={**self.env, "NO_COLOR": "1", **env},
            dimensions=(50, columns),
            encoding="utf-8",
            timeout=120,
        )


class Screen(pexpect.spawn):
    def question(self):
        """Everything that is shown up to the next prompt, with it."""
        self.expect(r"Apply this fix \[.*?\]\?")
        return (self.before + self.after).replace("\r", "")

    def answer(self, key):
        shown = self.question()
        self.sendline(key)
        return shown

    def end(self):
        """The rest of what is shown, with the breaks between words undone, and the exit code."""
        self.expect(pexpect.EOF)
        self.close()
        return " ".join(self.before.split()), self.exitstatus


@pytest.fixture
def autofix(tmp_path):
    return Autofix(tmp_path, "autofix_backward")


@pytest.fixture
def marked(tmp_path):
    return Autofix(tmp_path, "tests.cli.marked")
