"""Asks git, which must neither write anything nor run what a repository's configuration names."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from autofix_backward.project.layout import real, up_to_repository
from autofix_backward.project.patterns import ANY_CODE

# A hook is given these for its own repository, and some of them as relative paths.
_OF_ONE_REPOSITORY = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
)
_ONLY_READING = {
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone fetches what it lacks, with a command from its configuration.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}


class GitError(Exception):
    """`str(error)` is one line, with what git said."""


def ignored_below(folder: Path, skipped: Iterable[str]) -> frozenset[str] | None:
    """The paths that git ignores there, and the folders of these names. A folder stands for all
    that it holds.

    None if git cannot say, or if it would ignore any new file in a folder below its top.
    """
    options = ["--others", "--ignored", "--exclude-standard", "--directory"]
    listing = _ask(folder, "ls-files", "-z", *options, *(f"--exclude={x}/" for x in skipped))
    if listing is None:
        return None
    names = os.fsdecode(listing).split("\0")[:-1]
    if names and not os.path.exists(folder / ".git"):
        hidden = _ask(folder, "check-ignore", "--no-index", *ANY_CODE) or b""
        if "./" in names or len(hidden.splitlines()) == len(ANY_CODE):
            return None
    return frozenset(os.path.normpath(os.path.join(folder, name)) for name in names)


def _ask(folder: Path, *words: str) -> bytes | None:
    """None outside a repository, without the program, and where it fails."""
    *_, top = up_to_repository(real(folder))
    if not os.path.exists(top / ".git"):
        return None
    try:
        return git(folder, *words)
    except GitError:
        return None


def git(folder: Path, *words: str, give: bytes = b"", into: IO[bytes] | None = None) -> bytes:
    """Its output for this input, unless that goes into a file. Raises GitError."""
    import shutil
    import subprocess

    program = shutil.which("git")
    if not (program and os.path.isabs(program)):  # Windows also looks in the current folder.
        raise GitError("git is not installed")
    *_, top = up_to_repository(real(folder))
    inherited = {name: x for name, x in os.environ.items() if name not in _OF_ONE_REPOSITORY}
    try:
        done = subprocess.run(
            [program, "-c", "core.fsmonitor=", *words],
            cwd=folder,
            env={**inherited, **_ONLY_READING, "GIT_CEILING_DIRECTORIES": str(top.parent)},
            input=give,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise GitError(f"git cannot be started: {error.strerror}") from None
    if done.returncode:
        raise GitError(f"git {words[0]}: {' '.join(os.fsdecode(done.stderr).split())}")
    return done.stdout or b""
