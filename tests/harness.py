"""Every check on a program, in one place, so that no test can forget one.

A program is written as a diff: `-` starts a line that the best fix removes, and `+` one that it
adds. A comment such as `# AB001` marks the line of a finding, and is not part of the program.
`# file: NAME` starts another file, and `# %%` another cell of a notebook.
A file whose name starts with `vendor` stands for an installed package: only torch sees it.
"""

import difflib
import re
import tempfile
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from autofix_backward.engine.apply import Repairs, best_fix
from autofix_backward.engine.check import Checker
from autofix_backward.project.discovery import discover
from autofix_backward.project.settings import Settings
from autofix_backward.project.workspace import Project
from tests.project.helpers import notebook, write_tree
from tests.running import TWICE, assert_same_training, run

MARK = re.compile(r"  # (AB\d{3})$", re.MULTILINE)
AS_BEFORE = {}  # For `meant`: the mistake only wastes memory, so the numbers must stay.


@dataclass(frozen=True)
class Setting:
    """What surrounds a test's program."""

    set_up: str = ""  # The start of the first file.
    end: str = ""  # The end of the last file.
    above: str = ""  # Torch runs these two around the first file; autofix never sees them.
    below: str = ""
    entry: str = "train.py"
    runs: bool = True  # False where the program needs a library that the tests do not install.

    def plus(self, set_up):
        return replace(self, set_up=self.set_up + textwrap.dedent(set_up))

    def unseen(self, then=""):
        """The program becomes a fragment, or a module whose caller is out of sight."""
        return replace(self, set_up="", above=self.set_up, below=textwrap.dedent(then))

    def accepts(self, program):
        """It runs, and gets no finding."""
        self._accept(self._text(program, "-"))

    def fails(self, program, *, raises=TWICE):
        """It fails under torch, whatever is found in it."""
        self._run(self._text(program, "-"), raises)

    def advises(self, program, *, raises=TWICE):
        """It fails, and gets the marked findings, with advice in place of a fix."""
        with self._faulty(program, raises) as (repairs, _):
            for finding in repairs.findings:
                assert finding.advice
                assert not finding.fixes

    def repairs(self, program, *, safe, meant=None, raises=TWICE, second="", assumes=None):
        """It fails (or runs, with `raises=None`), and the best fix gives the program meant.

        `meant` holds the replacements that make the faulty text correct in another way.
        `second` is the code that a fix of a second meaning writes, where one is offered.
        `assumes` is all that the findings say they rest on.
        """
        faulty = MARK.sub("", self._text(program, "-"))
        with self._faulty(program, raises) as (repairs, before):
            findings = repairs.findings
            assert all(finding.fixes for finding in findings), "there is no fix"
            done = repairs.apply_all(lambda finding: best_fix(finding, unsafe=True))
            assert not done.refusals
            assert len(done.applied) <= len(findings), "a fix brought up another finding"
            repaired = self._edited(faulty, done.project)
            others = [
                self._edited(faulty, repairs.project.with_edits(fix.edits))
                for finding in findings
                for fix in finding.fixes[1:]
            ]
        assert repaired == MARK.sub("", self._text(program, "+"))
        after = self._accept(repaired)
        if self.runs:
            assert meant is not None, "say what the author meant"
            correct = _replaced(faulty, meant)
            assert correct != repaired, "the correct version must not be the repair itself"
            assert_same_training(after, self._accept(correct) if meant else before)
        assert [finding.fixes[0].safe for finding in findings] == [safe] * len(findings)
        assumed = [each.text for finding in findings for each in finding.assumes]
        assert not (safe and assumed)
        assert assumes is None or assumed == assumes
        assert "; ".join(_new_lines(faulty, other) for other in others) == second
        for other in others:
            self._accept(other)

    def findings(self, program):
        """Of plain text, which is not run."""
        with checked({self.entry: self.set_up + program}) as repairs:
            return repairs.findings

    def _accept(self, text):
        result = self._run(text, None)
        with checked(self._saved(text)) as repairs:
            assert self._places(repairs) == []
        return result

    @contextmanager
    def _faulty(self, program, raises):
        marked = self._text(program, "-")
        expected = [
            (name, number, mark[1])
            for name, text in sorted(self._files(marked).items())
            for number, line in enumerate(re.sub("# %%\n", "", text).splitlines(), 1)
            if (mark := MARK.search(line))
        ]
        assert expected, "mark the line of the finding"
        text = MARK.sub("", marked)
        result = self._run(text, raises)
        with checked(self._saved(text), fixes=False) as repairs:
            assert self._places(repairs) == expected
        with checked(self._saved(text)) as repairs:
            assert self._places(repairs) == expected
            assert raises or all(each.severity == "warning" for each in repairs.findings)
            yield repairs, result

    def _run(self, text, raises):
        if not self.runs:
            return None
        files = self._files(text)
        script = re.sub(r"(?m)^[%!].*\n", "", files.pop(self.entry))
        with tempfile.TemporaryDirectory() as folder:
            write_tree(Path(folder), {**files, self.entry: self.above + script + self.below})
            result = run(Path(folder), self.entry)
        assert raises in str(result.error) if raises else not result.error, result.traceback
        return result

    def _text(self, program, side):
        lines = textwrap.dedent(program).removeprefix("\n").splitlines()
        if any(line.startswith(("-", "+")) for line in lines):
            lines = [line[2:] for line in lines if line[:1] in ("", " ", side)]
        return self.set_up + "".join(f"{line}\n" for line in lines) + self.end

    def _files(self, text):
        parts = [self.entry, *re.split(r"(?m)^# file: (.+)\n", text)]
        return dict(zip(parts[::2], parts[1::2], strict=True))

    def _saved(self, text):
        return {
            name: notebook(*content.split("# %%\n")) if name.endswith(".ipynb") else content
            for name, content in self._files(text).items()
            if not name.startswith("vendor")
        }

    def _edited(self, text, project):
        parts = []
        for name, content in self._files(text).items():
            if not name.startswith("vendor"):
                source = project.source(project.root / name)
                content = "# %%\n".join(cell.text for cell in source.cells) or source.text
            parts.append(content if name == self.entry else f"# file: {name}\n{content}")
        return "".join(parts)

    @staticmethod
    def _places(repairs):
        root = repairs.project.root
        return [
            (each.span.path.relative_to(root).as_posix(), each.span.line, each.rule.code)
            for each in repairs.findings
        ]


@contextmanager
def checked(files, *, fixes=True, **flags):
    """A project of these files, which has been checked without an error."""
    with tempfile.TemporaryDirectory() as folder:
        yield check(write_tree(Path(folder).resolve(), files), fixes=fixes, **flags)


def check(root, *named, fixes=True, **flags):
    project, settings = Project(root), Settings(root, **flags)
    checker = Checker(settings, fixes=fixes, jobs=1)
    result = checker.check(project, discover([root / each for each in named] or [root], settings))
    assert not result.errors, result.errors
    return Repairs.start(checker, project, result)


def _replaced(text, replacements):
    for old, new in replacements.items():
        assert text.count(old) == 1, f"{old!r} must occur once"
        text = text.replace(old, new)
    return text


def _new_lines(before, after):
    changes = difflib.ndiff(before.splitlines(), after.splitlines())
    return "; ".join(line[1:].strip() for line in changes if line[0] == "+")
