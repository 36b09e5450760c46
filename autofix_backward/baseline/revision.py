"""A commit's code, read from git's objects: the work tree and the index take no part.

Nor do attributes, so `export-ignore` hides no file, and no filter is run.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from autofix_backward.project.git import GitError, git
from autofix_backward.project.layout import absolute, real, up_to_repository

_LINK, _SUBMODULE = "120000", "160000"
_COMMIT = re.compile(r"[0-9a-f]{40,}")


class RevisionError(Exception):
    """`str(error)` says why the revision cannot be read, and what to do."""


class _Entry(NamedTuple):
    mode: str
    object: str
    repository: Path  # The top, or a submodule.


@dataclass(frozen=True)
class Revision:
    name: str  # As the user gave it.
    top: Path  # Of the work tree. It is real, like every path here.
    commit: str | None  # None before the first one.

    @staticmethod
    def find(name: str, folder: Path) -> Revision:
        """Raises RevisionError."""
        if not name or name.startswith("-"):
            raise RevisionError(f"{name!r} is not a revision: give a branch, a tag or a commit")
        *_, top = up_to_repository(real(folder))
        if not (top / ".git").exists():
            raise RevisionError(f"{folder} is not in a git repository")
        try:
            is_shallow = git(top, "rev-parse", "--is-shallow-repository").strip() == b"true"
        except GitError as error:
            raise RevisionError(str(error)) from None
        with suppress(GitError):
            commit = git(top, "rev-parse", "--verify", f"{name}^{{commit}}").decode().strip()
            if _COMMIT.fullmatch(commit):
                return Revision(name, top, commit)
        with suppress(GitError):
            if name == "HEAD" and git(top, "symbolic-ref", "HEAD"):
                return Revision(name, top, None)
        problem = f"{top} has no commit {name!r}"
        if ".." in name:
            problem += ": give one commit, such as the one that `git merge-base` prints"
        elif is_shallow:
            problem += (
                ", as the clone is shallow. Fetch it first: set `fetch-depth: 0` on "
                "actions/checkout, or `GIT_DEPTH: 0` on GitLab"
            )
        raise RevisionError(problem)

    @cached_property
    def files(self) -> dict[Path, _Entry]:
        """Where each would lie in the work tree. A submodule is listed if it cannot be read."""
        try:
            return dict(_listed(self.top, self.commit)) if self.commit else {}
        except GitError as error:
            raise RevisionError(str(error)) from None

    @property
    def unread_submodules(self) -> list[Path]:
        return [path for path, entry in self.files.items() if entry.mode == _SUBMODULE]

    def ignored(self, paths: Collection[Path]) -> list[Path]:
        """Those of these files that git is told to leave out of any commit."""
        inside = [path.relative_to(self.top) for path in paths if path.is_relative_to(self.top)]
        names = b"".join(os.fsencode(f"./{path.as_posix()}") + b"\0" for path in inside)
        with suppress(GitError):  # It fails if there is none.
            found = names and git(
                self.top, "check-ignore", "--no-index", "-z", "--stdin", give=names
            )
            return [self.top / name for name in os.fsdecode(found).split("\0")[:-1]]
        return []

    def copy(self, paths: Collection[Path], top: Path) -> None:
        """Writes these files below another top, and every link."""
        links = [path for path, entry in self.files.items() if entry.mode == _LINK]
        places = {path: top / path.relative_to(self.top) for path in (*paths, *links)}
        # The links come last, so nothing is written through one.
        for folder in {place.parent for place in places.values()}:
            folder.mkdir(parents=True, exist_ok=True)
        for path, data in self._contents(places.keys() - links):
            places[path].write_bytes(data)
        for path, data in self._contents(links):
            target = absolute(path.parent / os.fsdecode(data))
            if target.is_relative_to(self.top):
                target = top / target.relative_to(self.top)
            with suppress(OSError, ValueError):  # Windows lets few users make one.
                places[path].symlink_to(target)

    def _contents(self, paths: Collection[Path]) -> Iterator[tuple[Path, bytes]]:
        for repository in {self.files[path].repository for path in paths}:
            own = [path for path in paths if self.files[path].repository == repository]
            objects = "".join(f"{self.files[path].object}\n" for path in own).encode()
            with tempfile.TemporaryFile() as answers:  # Notebooks may not fit into memory.
                with suppress(GitError):  # The first file that is missing is named below.
                    git(repository, "cat-file", "--batch", "--buffer", give=objects, into=answers)
                answers.seek(0)
                for path in own:
                    match answers.readline().split():
                        case [_, b"blob", size]:
                            yield path, answers.read(int(size) + 1)[:-1]
                        case _:
                            raise RevisionError(
                                f"this clone lacks {path} as it was in {self.name}: "
                                "clone it without `--filter` or a sparse checkout"
                            )


def _listed(repository: Path, commit: str) -> Iterator[tuple[Path, _Entry]]:
    listing = os.fsdecode(git(repository, "ls-tree", "-r", "-z", "--full-tree", commit))
    for line in listing.split("\0")[:-1]:
        details, name = line.split("\t", 1)
        mode, _, object_name = details.split()
        path, entry = absolute(repository / name), _Entry(mode, object_name, repository)
        if repository not in path.parents:  # git stores a tree with `..` in it.
            continue
        if mode != _SUBMODULE:
            yield path, entry
        elif (path / ".git").exists():  # If not, it has no code today either.
            try:
                yield from _listed(path, object_name)
            except GitError:
                yield path, entry
