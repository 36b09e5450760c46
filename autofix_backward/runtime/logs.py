"""Finds autograd's errors in a log, with the frames that were printed for each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from autofix_backward.facts.observations import TorchError

# Terminals and issue trackers wrap the message anywhere between words.
_WORDINGS: dict[TorchError, str] = {
    "freed": r"[Tt]rying to backward through the graph a second time",
    "updated": r"(?:been|was) modified by an inplace operation",
    "unwritable": (
        r"leaf Variable that requires grad (?:is being|has been) used in an in-place operation"
        r"|leaf variable has been moved into the graph interior"
        r"|is a view and (?:is being|its base or another view of its base has been) modified"
    ),
    "no_graph": (
        r"of (?:tensors|variables) does not require grad and does not have a grad_fn"
        r"|there are no graph nodes that require computing gradients"
    ),
    # Python raises two of them, so a frame may show the message too, in its quotes.
    "optimized_non_leaf": r"(?<!\")can\S+t optimize a non-leaf (?:Tensor|Variable)",
    "flagged_non_leaf": r"you can only change requires_grad flags of leaf variables",
    "unscaled_twice": r"(?<!\")unscale_\(\) (?:has already been called|is being called after step)",
}
_MESSAGE = re.compile(
    "|".join(f"(?P<{kind}>{text})" for kind, text in _WORDINGS.items()).replace(" ", r"\s+")
)

# A paste may have lost the escape character, or show it spelled out.
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|(?:\\u001b|\\x1b|\^\[|\ufffd|␛)?\[[0-9;]+m")
_LINK = re.compile(r"<a href=[^>]*>|</a>|\x1b\]8;[^\x07\x1b]*(?:\x07|\x1b\\)")
_MARKDOWN_LINK = re.compile(r"\[([^\[\]]+)\]\((?:https?|file|vscode[\w-]*):[^)]*\)")
_RANK = re.compile(r"\[(?:rank|default)\d+\]:|\([\w.]* ?pid=\d+[^)]*\)|^ *\d+: ")

_START = re.compile(r"Traceback \(most recent call last\)")
_FORWARD = re.compile(r"Traceback of forward call that caused the error")
_EXCEPTION = re.compile(r"(?:^|\s)[\w.]*(?:Error|Exception|Interrupt)(?::|$)")
_TORCHSCRIPT = re.compile(r"TorchScript interpreter|Traceback of TorchScript|~ <--- HERE")

_CPYTHON_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)(?:, in (?P<name>\S+))?')
_FILE = r"(?P<path>[^\s│][^│]*?\.(?:py|ipynb)|<[^>]+>)"
_IN = r"(?:,? in (?P<name>[\w.<>]+))"
# Frames that are followed by numbered rows of source, one of them with an arrow.
_LISTED_FRAMES = (
    re.compile(rf"^(?P<path>(?:Cell|Input) In ?\[\d*\])(?:, line (?P<line>\d+))?{_IN}?"),
    re.compile(r"^(?P<path>.+\.ipynb) \w+ \d+"),  # VS Code: "train.ipynb Cell 4 line 7"
    re.compile(rf"^(?:File |│ )?{_FILE}:(?P<line>\d+)(?:{_IN}|[\s│]*$)"),
    re.compile(rf"^{_FILE}{_IN}"),
)
_ROW = re.compile(r"^[\s│]*(?P<arrow>-*>|❱)?\s*(?P<line>\d+)(?: (?P<text>.*))?$")


@dataclass
class LoggedFrame:
    path: str
    line: int | None
    function: str | None
    text: str = ""  # The source of that line, stripped; empty where the log does not have it.
    context: dict[int, str] = field(default_factory=dict)  # Nearby source, by line number.
    scripted: bool = False


@dataclass(frozen=True)
class LoggedError:
    kind: TorchError
    frames: Sequence[LoggedFrame]  # Outermost first.
    forward: Sequence[LoggedFrame]  # Anomaly mode's account of where the failing node was made.
    torchscript: bool


def has_error(text: str) -> bool:
    return bool(_MESSAGE.search(text))


def frames(log: str) -> list[LoggedFrame]:
    """Those of the log's last traceback, whatever its error."""
    return _frames(_last_traceback(log))


def has_exception(log: str) -> bool:
    """Whether its last traceback gets as far as the line that names one."""
    return any(map(_ends_traceback, _last_traceback(log)[1:]))


def _last_traceback(log: str) -> list[str]:
    lines = _plain(log).split("\n")
    return lines[_last(_START, lines) :]


def _plain(log: str) -> str:
    log = _MARKDOWN_LINK.sub(r"\1", _COLOUR.sub("", _LINK.sub("", log)))
    return log.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def errors(log: str) -> Iterator[LoggedError]:
    """Each occurrence of a message, the last one first."""
    log = _plain(log)
    found = list(_MESSAGE.finditer(log))
    starts: dict[str | None, int] = {}
    stretches = []
    for message in found:
        # Ranks write to one terminal at once: follow the one that has this message.
        rank = _rank(log[log.rfind("\n", 0, message.start()) + 1 : message.start()])
        stretches.append((message, rank, starts.get(rank, 0)))
        starts[rank] = message.end()
    for message, rank, start in reversed(stretches):
        *lines, _ = log[start : message.start()].split("\n")
        lines = [line for line in lines if _rank(line) in (rank, None)]
        yield _error(next(kind for kind in _WORDINGS if message[kind]), lines)


def _rank(line: str) -> str | None:
    found = _RANK.search(line, 0, 200)
    return found[0] if found else None


def _error(kind: TorchError, lines: Sequence[str]) -> LoggedError:
    """`lines` are what the log has before the message."""
    start = _last(_START, lines)
    body = lines[start:] if start is not None else lines
    # An earlier exception's frames are not this one's, but TorchScript wraps ours in its own.
    for index in reversed(range(1, len(body))):
        if _ends_traceback(body[index]):
            body, start = body[index + 1 :], None
            break
    forward: Sequence[str] = ()
    if start is not None and (warning := _last(_FORWARD, lines[:start])) is not None:
        forward = list(takewhile(lambda line: "was induced by" not in line, lines[warning:start]))
    torchscript = any(_TORCHSCRIPT.search(line) for line in body)
    return LoggedError(kind, _frames(body), _frames(forward), torchscript)


def _last(pattern: re.Pattern[str], lines: Sequence[str]) -> int | None:
    return next((i for i in reversed(range(len(lines))) if pattern.search(lines[i])), None)


def _ends_traceback(line: str) -> bool:
    found = _EXCEPTION.search(line[:200])
    if not found or _TORCHSCRIPT.search(line) or _ROW.match(line):
        return False
    # `except KeyError:` in a frame's source is indented; a wrapped message ends at the colon.
    return "  " not in line[: found.start() + 1] and not line.rstrip().endswith("RuntimeError:")


def _frames(lines: Sequence[str]) -> list[LoggedFrame]:
    frames: list[LoggedFrame] = []
    scripted = False
    margin = 0  # What a logger puts before every line.
    for index, line in enumerate(lines):
        scripted = scripted or bool(_TORCHSCRIPT.search(line))
        if found := _CPYTHON_FRAME.search(line):
            frame = _frame(found, scripted)
            margin = len(line[: found.start()].rstrip())
            source = lines[index + 1] if index + 1 < len(lines) else ""
            if not scripted and not _CPYTHON_FRAME.search(source) and source[margin:][:2].isspace():
                frame.text = source[margin:].strip()
            frames.append(frame)
        elif not frames or not scripted:
            _read_listing(line.removeprefix("> "), frames)
        elif "<--- HERE" in line:
            frames[-1].text = lines[index - 1][margin:].strip()
    return frames


def _read_listing(line: str, frames: list[LoggedFrame]) -> None:
    """One line in the manner of IPython or rich: it starts a frame, or lists the last one."""
    if row := _ROW.match(line):
        if frames:
            text = (row["text"] or "").strip(" \t│")
            frames[-1].context[int(row["line"])] = text
            if row["arrow"]:
                frames[-1].line, frames[-1].text = int(row["line"]), text
        return
    for pattern in _LISTED_FRAMES:
        if found := pattern.match(line[:500].strip()):
            frames.append(_frame(found, False))
            return


def _frame(found: re.Match[str], scripted: bool) -> LoggedFrame:
    fields = found.groupdict()
    line = int(fields["line"]) if fields.get("line") else None
    return LoggedFrame(fields["path"], line, fields.get("name"), scripted=scripted)
