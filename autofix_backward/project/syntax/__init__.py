"""Lines and syntax trees, with errors in words that a user can act on."""

from __future__ import annotations

import ast
import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from autofix_backward.project.syntax import aliases, foreign

_SPARE_FRAMES = 1000
_PYTHON_2 = (
    r"""\s*(?:.*:\s*)?(?:print|exec)\s+[\w"'>]|\s*except\s[^(:]*,|\s*raise\s+[\w.]+\s*,"""
    r"""|[^"'#]*(?:<>|`|\b\d+L\b|\bur["'])"""
)
_NEWER_SYNTAX = (
    ((3, 12), r"\s*(?:type\s+\w+\s*[=\[]|(?:async\s+)?(?:def|class)\s+\w+\s*\[)"),
    ((3, 12), r""".*\b[fF](["'])(?:(?!\1).)*\{(?:(?!\1)[^}])*(?:\1.*\}|\\.*\}).*\1"""),
    ((3, 13), r"\s*(?:(?:async\s+)?def|class|type)\s+\w+\s*\[[^\]]*="),
    ((3, 14), r"""(?:[^"'#]*\W)?t["']|\s*except\s[^(:]*,"""),
    (
        (3, 15),
        r"(?:.*[:;])?\s*lazy\s+(?:import|from)\b|\s*case\s(?:[^\"'#]*[(\[{,:|])?\s*\+\s*\.?\d",
    ),
    ((3, 15), r"[^\"'#]*\{\s*\*\*[^{},]*\sfor\s"),
)
_UNPACKING_IN_A_COMPREHENSION = re.compile(r"unpacking cannot be used in (dict )?comprehension")


class ParseError(Exception):
    """Code that this Python cannot parse. `line` counts from 1, and is None for the whole."""

    def __init__(self, cause: str, line: int | None) -> None:
        super().__init__(cause if line is None else f"line {line}: {cause}")
        self.line = line


def split_lines(text: str) -> list[str]:
    """Splits where Python and editors do: `str.splitlines` also splits at a form feed."""
    return io.StringIO(text, newline="").readlines()


def parse(code: str) -> ast.Module:
    try:
        with (
            _fixed_depth_limit(),
            warnings.catch_warnings(action="ignore"),
        ):  # "\d" is the user's business.
            tree = ast.parse(code)
    except (RecursionError, MemoryError):
        raise ParseError("nested more deeply than Python's parser allows", None) from None
    except SyntaxError as error:
        raise ParseError(f"{error.msg}{_version_hint(code, error)}", error.lineno) from None
    except ValueError as error:  # A NUL character, or half a surrogate pair.
        raise ParseError(str(error), None) from None
    if foreign.may_be_foreign(code):
        foreign.replace_foreign(tree, code)
    aliases.mark_calls(tree, code)
    return tree


@contextmanager
def _fixed_depth_limit() -> Iterator[None]:
    """Python 3.11 allows a tree three levels for each frame that is left below the limit.

    So a parse deep in an analysis would refuse too much, and one under a raised limit could crash.
    """
    limit, depth = sys.getrecursionlimit(), 0
    frame: FrameType | None = sys._getframe()
    while frame:
        frame, depth = frame.f_back, depth + 1
    sys.setrecursionlimit(depth + _SPARE_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def without_margin(code: str) -> str:
    """Makes a uniformly indented fragment parse, without moving a character.

    A form feed resets Python's count of the indent, so one replaces the margin's last character.
    """
    first = re.match(r"(?:[ \t\f]*(?:#[^\r\n]*)?[\r\n])*+([ \t]+)[^\s#]", code)
    if first is None:
        return code
    margin = first[1]
    return re.sub(rf"(?<![^\r\n]){margin}", margin[:-1] + "\f", code)


def _version_hint(code: str, error: SyntaxError) -> str:
    lines = split_lines(code)
    if error.lineno is None or not 0 < error.lineno <= len(lines):
        return ""
    line = lines[error.lineno - 1][:500]
    if re.search(r"[(,\s]async\s*=", line):
        return " (`async` is a keyword since Python 3.7: PyTorch now calls it `non_blocking`)"
    needed = [version for version, pattern in _NEWER_SYNTAX if re.match(pattern, line)]
    if _UNPACKING_IN_A_COMPREHENSION.search(error.msg):
        needed.append((3, 15))
    running = sys.version_info[:2]
    hints = []
    if re.match(_PYTHON_2, line):
        hints.append("Python 2, which autofix does not read")
    if needed and max(needed) > running:
        version = "{}.{}".format(*max(needed))
        hints.append(
            f"Python {version} syntax, and autofix runs on {running[0]}.{running[1]}: "
            f"install it under {version} or later"
        )
    return f" (this looks like {', or '.join(hints)})" if hints else ""
