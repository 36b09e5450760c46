import ast
import os
import pickle
import sys
import warnings
from pathlib import Path

import pytest

from autofix_backward.findings import Edit
from autofix_backward.project.reading import decode_source, read_source
from autofix_backward.project.source import MAX_CODE_SIZE, Source, SourceError

from .helpers import replacing

PATH = Path("/project/train.py")
PROGRAM = 'for x in data:\n    s = "é"; total += loss\nprint(total)\n'

SAVED = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "cookie": lambda text: f"#!python\n# -*- coding: latin-1 -*- é\n{text}".encode("latin-1"),
    "cookie and cr": lambda text: f"# coding: gbk\n{text}".replace("\n", "\r").encode("gbk"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed ends": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: f"\f\n# \u2028 \x85 \x1c\n\f{text}".encode(),
    "astral": lambda text: text.replace("é", "😀").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "indented": lambda text: "".join(f"  {line}\n" for line in text.splitlines()).encode(),
    "indented by a tab": lambda text: (
        f"# x\n\n\t{text}".replace(":\n    ", ":\n\t\t").replace("print", "\tprint").encode()
    ),
}


def error_of(data):
    with pytest.raises(SourceError) as raised:
        _ = decode_source(PATH, data).tree
    assert raised.value.path == PATH and "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("style", SAVED)
def test_an_edit_at_a_node_changes_only_its_bytes(style):
    source = decode_source(PATH, SAVED[style](PROGRAM))
    assert len(source.code) == len(source.text) and "".join(source.lines) == source.text
    [node] = [node.value for node in ast.walk(source.tree) if isinstance(node, ast.AugAssign)]
    span = source.span(node)
    start, end = source.offset(span.line, span.column), source.offset(span.line, span.end_column)
    assert source.position(start) == (span.line, span.column)
    edited = source.edited([Edit(PATH, start, end, "loss.item()")])
    assert edited.data == SAVED[style](PROGRAM.replace("loss", "loss.item()"))


@pytest.mark.parametrize(
    ("text", "position"), [("", (1, 1)), ("ab", (1, 3)), ("ab\n", (2, 1)), ("a\r\nb", (2, 2))]
)
def test_position_of_the_end(text, position):
    source = Source.from_text(PATH, text)
    assert source.position(len(text)) == position
    assert source.offset(*position) == len(text)


def test_insertions_at_one_place_keep_their_order_and_overlaps_are_refused():
    source = Source.from_text(PATH, "abc")
    assert source.edited([Edit(PATH, 1, 1, "z"), Edit(PATH, 1, 1, "y")]).text == "azybc"
    with pytest.raises(ValueError, match="overlaps"):
        source.edited([Edit(PATH, 0, 2, ""), Edit(PATH, 1, 3, "")])


def test_text_that_the_encoding_cannot_hold_is_refused():
    source = decode_source(PATH, b"# coding: ascii\nx = 1\n")
    with pytest.raises(SourceError, match="cannot be edited as ascii"):
        source.edited([replacing(source, "x", "é")])


def test_the_users_warnings_stay_quiet():
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert Source.from_text(PATH, 'x = "\\d"\ny = 1if x else 2\n').tree.body
    assert caught == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"x = 1\ny = (\n", "line 2: '(' was never closed"),
        (b"x = 1\ny = '\xe9'\n", "line 2 is not valid UTF-8"),
        (b"# \xe9\n", "line 1 is not valid UTF-8"),
        ("x = 1\n".encode("utf-16"), "saved as UTF-16"),
        (b"# coding: klingon\n", "unknown encoding: klingon"),
        (b"# coding: hex\n", "is not an encoding of text"),
        (b"x = 1\0\n", "null bytes"),
        (b"x = x.cuda(async=True)\n", "`non_blocking`"),
        (b"print 'loss', loss\n", "Python 2"),
        (b"try:\n    pass\nexcept ValueError, e:\n    raise E, 'x'\n", "Python 2"),
        (b"x = " + b"(" * 300 + b")" * 300, "too many nested parentheses"),
        (b"x = " + b"-" * 100_000 + b"1", "nested more deeply"),
        (b"x = " + b"1+" * 200_000 + b"1", "nested more deeply"),
        (b"#" * (MAX_CODE_SIZE + 100_000), "5.1 MB, and the limit is 5 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_the_cause(data, cause):
    assert cause in error_of(data)


def test_depth_is_refused_whatever_the_recursion_limit():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1_000_000)
    try:
        assert "nested more deeply" in error_of(b"x = " + b"1+" * 200_000 + b"1")
    finally:
        sys.setrecursionlimit(limit)


@pytest.mark.parametrize(
    ("code", "version"),
    [
        ("type Loss = float", (3, 12)),
        ("def first[T](x: T): ...", (3, 12)),
        ('print(f"{log["loss"]}")', (3, 12)),
        ("class Box[T = int]: ...", (3, 13)),
        ('x = t"{loss}"', (3, 14)),
        ("lazy import torch", (3, 15)),
        ("if big: lazy from .nets import Net", (3, 15)),
        ("weights = [\n    *net.parameters()\n    for net in nets\n]", (3, 15)),
        ("sum(*losses for losses in heads)", (3, 15)),
        ("logs = {\n    **log\n    for log in logs\n}", (3, 15)),
        ("logs = {**log if log else none for log in logs}", (3, 15)),
        ("match sign:\n    case -1 | +1: pass", (3, 15)),
    ],
)
def test_newer_syntax_says_which_python_reads_it(code, version):
    if sys.version_info >= version:
        assert Source.from_text(PATH, code).tree.body
    else:
        assert "Python {}.{} syntax".format(*version) in error_of(code.encode())


@pytest.mark.parametrize(
    "code", [b'print(f"{a}", "b" c)', b"lazy importer", b"x = {**a, 1: [b for b in c] d}"]
)
def test_a_plain_mistake_is_not_blamed_on_a_version(code):
    assert "Python" not in error_of(code)


@pytest.mark.parametrize(
    "code", ["x = " + "a + " * 500 + "a", "if a: pass\n" + "elif a: pass\n" * 1000], ids=len
)
def test_long_chains_parse_even_from_deep_in_an_analysis(code):
    def descend(depth):
        return descend(depth - 1) if depth else Source.from_text(PATH, code).tree

    assert descend(800).body


def test_what_is_not_a_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "loop.py").symlink_to("loop.py")
    for name, cause in [("pipe.py", "not a regular file"), ("loop.py", "cannot be read")]:
        with pytest.raises(SourceError, match=cause):
            read_source(tmp_path / name)


def test_a_source_crosses_processes_without_its_tree():
    source = Source.from_text(PATH, PROGRAM)
    assert source.tree
    copy = pickle.loads(pickle.dumps(source))
    assert copy.data == source.data and not copy.is_parsed
