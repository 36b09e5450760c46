import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests.project.helpers import write_tree

AUTOFIX = (sys.executable, "-P", "-m", "autofix_backward")


class Folder:
    """A user's project, with a temporary folder of its own."""

    def __init__(self, path):
        self.path = path / "my project"
        # Short, as a DataLoader puts a socket there, whose path may have 107 bytes.
        self.scratch = Path(tempfile.mkdtemp(dir=path.parent))
        self.path.mkdir()
        self.environment = os.environ | {"TMPDIR": str(self.scratch), "OMP_NUM_THREADS": "1"}

    def write(self, name, text):
        return write_tree(self.path, {name: textwrap.dedent(text)}) / name

    def execute(self, *command, stdin=""):
        return subprocess.run(
            command,
            cwd=self.path,
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def python(self, *words, **keywords):
        return self.execute(sys.executable, *words, **keywords)

    def run(self, *words, **keywords):
        return self.execute(*AUTOFIX, "run", "--python", sys.executable, *words, **keywords)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
