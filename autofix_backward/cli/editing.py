"""The prompt's `e`: the user changes the proposed code in their editor."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from autofix_backward.cli.terminal import Failure
from autofix_backward.findings import Edit, Fix
from autofix_backward.project.interrupts import handled
from autofix_backward.project.syntax import split_lines
from autofix_backward.project.workspace import Project
from autofix_backward.report.changes import LineMatcher, cell_lines, edits_towards

_TAKE_A_LINE = frozenset({"vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak"})


class EditableFix:
    """A copy of each file or cell that a fix changes, with the fix made.

    The copies stay on disk until `close`, so that no error can cost the user their text.
    """

    def __init__(self, project: Project, proposal: Fix) -> None:
        self._project = project
        self._proposal = proposal
        self._folder = Path(tempfile.mkdtemp(prefix="autofix-edit-"))
        self._proposed: dict[Path, bytes] = {}
        self._versions: dict[Fix, dict[Path, bytes]] = {}  # The copies that each fix came from.

    def edit(self) -> Fix:
        """Opens the copies as the user last left them. Raises Failure if the editor does."""
        proposed = self._project.with_edits(self._proposal.edits)
        edits: list[Edit] = []
        for number, path in enumerate(self._proposal.paths):
            source = self._project.source(path)
            old, new = cell_lines(source), cell_lines(proposed.source(path))
            for cell in [cell for cell in new if new[cell] != old[cell]]:
                name = path.name if cell is None else f"{path.stem}-cell-{cell}.py"
                copy = self._folder / str(number or "") / name  # Two files may share a name.
                new[cell] = self._edit_lines(copy, cell, old[cell], new[cell])
            edits += edits_towards(source, new)
        fix = Fix("your edit", "the code as you left it in the editor", tuple(edits), None)
        self._versions[fix] = self._changed()
        return fix

    def close(self, applied: Fix | None) -> list[Path]:
        """Returns the copies that are kept, as they have text that went into no file."""
        changed = self._changed()
        if changed and (applied is None or changed != self._versions.get(applied)):
            return list(changed)
        shutil.rmtree(self._folder)
        return []

    def _changed(self) -> dict[Path, bytes]:
        saved = {copy: copy.read_bytes() for copy in self._proposed if copy.is_file()}
        return {c: data for c, data in saved.items() if data.strip() and data != self._proposed[c]}

    def _edit_lines(
        self, copy: Path, cell: int | None, old: Sequence[str], new: Sequence[str]
    ) -> Sequence[str]:
        if copy not in self._changed():
            self._proposed[copy] = "".join(new).encode()
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(self._proposed[copy])
        changes = (j for tag, _, _, j, _ in LineMatcher(old, new).get_opcodes() if tag != "equal")
        _run_editor(copy, next(changes) + 1)
        try:
            text = copy.read_bytes().decode("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise Failure(f"the edited copy cannot be read: {error}") from None
        if not text.strip():
            raise Failure("the edited copy is empty")
        if not new[-1].endswith(("\n", "\r")):  # Most editors add a last line break unasked.
            text = text.rstrip("\r\n")
        elif cell is not None and not text.endswith("\n"):
            text += "\n"
        return split_lines(text)


def _run_editor(path: Path, line: int) -> None:
    default = "notepad" if os.name == "nt" else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or default
    try:
        # On Windows, a backslash is part of a path.
        command = shlex.split(editor.replace("\\", "/") if os.name == "nt" else editor) or [default]
        jump = [f"+{line}"] if Path(command[0]).name in _TAKE_A_LINE else []
        # Ctrl-C is the editor's: `run` would kill it, with what it has not saved.
        with handled(lambda *_: None, [signal.SIGINT]):
            status = subprocess.run([*command, *jump, path]).returncode
    except (OSError, ValueError) as error:
        raise Failure(f"`{editor}` cannot be started, so set EDITOR: {error}") from None
    if status:
        raise Failure(f"`{editor}` ended with exit code {status}")
