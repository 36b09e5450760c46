"""The file of `--output`, which may replace an earlier report, and nothing else."""

from __future__ import annotations

import json
import re
from pathlib import Path

from autofix_backward.cli.terminal import Failure
from autofix_backward.project.source import is_notebook

_LARGEST_REPORT = 200_000_000  # A checkpoint is not read into memory to be told apart.
_CODE = r"AB\d{3}"
_PLAIN_REPORT = re.compile(
    rf"""\s*
    |\w+\[{_CODE}\][ ](?s:.*)\n\n  # text
    |(?:.+\d:[ ]{_CODE}[ ].*\n)++  # concise
    |(?:::\w+[ ]title=autofix%3A.*\n)++  # github
    """,
    re.VERBOSE,
)


def check_output(path: Path) -> None:
    """Raises Failure if a report at this path would destroy something."""
    if path.suffix == ".py" or is_notebook(path):
        raise Failure(f"--output would write the report over source code: {path}")
    if path.is_file() and not _is_report(path):  # A pipe or a terminal holds nothing.
        raise Failure(
            f"--output would write over {path}, which is not a report of autofix's: "
            "name another file, or delete that one first"
        )


def save(path: Path, report: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(report, "utf-8", errors="backslashreplace")
    except OSError as error:
        raise Failure(f"{path}: cannot be written: {error.strerror}") from None


def _is_report(path: Path) -> bool:
    if path.stat().st_size > _LARGEST_REPORT:
        return False
    text = path.read_text("utf-8", errors="replace")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return bool(_PLAIN_REPORT.fullmatch(text))
    match document:
        case {"version": int(), "findings": list(), "errors": list()}:
            return True
        case {"runs": [{"tool": {"driver": {"name": "autofix"}}}]}:
            return True
        case list():
            return all(map(_is_gitlab_issue, document))
    return False


def _is_gitlab_issue(item: object) -> bool:
    return isinstance(item, dict) and bool(re.fullmatch(_CODE, str(item.get("check_name"))))
