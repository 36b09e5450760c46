"""Decodes a file as a script or as a notebook."""

from __future__ import annotations

import codecs
import os
import stat
import tokenize
from pathlib import Path

from autofix_backward.project.source import (
    MAX_CODE_SIZE,
    Source,
    SourceError,
    check_size,
    is_notebook,
)

MAX_NOTEBOOK_SIZE = 100_000_000  # With its outputs.


def read_source(path: Path) -> Source:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise SourceError(path, "not a regular file")
        limit = MAX_NOTEBOOK_SIZE if is_notebook(path) else MAX_CODE_SIZE
        check_size(path, status.st_size, limit)
        with open(path, "rb", buffering=0) as file:
            return decode_source(path, file.read())
    except OSError as error:
        raise SourceError(path, f"cannot be read: {error.strerror}") from None


def decode_source(path: Path, data: bytes) -> Source:
    """A file's content. The name decides whether it is a notebook."""
    if is_notebook(path):
        from autofix_backward.project.notebooks.document import read_cells
        from autofix_backward.project.notebooks.source import NotebookSource

        return NotebookSource(path, read_cells(path, decode(path, data, "utf-8-sig")), data)
    first_lines = iter(data[:1000].splitlines(keepends=True))
    try:
        # Only the cookie counts here; `decode` names the line of a bad byte.
        encoding, _ = tokenize.detect_encoding(
            lambda: next(first_lines).decode(errors="replace").replace("\0", " ").encode()
        )
    except SyntaxError as error:
        raise SourceError(path, error.msg) from None
    except (LookupError, UnicodeError):  # Newer Pythons try the encoding out.
        raise SourceError(path, "its coding comment is not an encoding of text") from None
    return Source(path, decode(path, data, encoding), data, encoding)


def decode(path: Path, data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise SourceError(path, "saved as UTF-16: save it as UTF-8") from None
        line = len(error.object[: error.start + 1].splitlines())
        cause = f"line {line} is not valid {encoding.removesuffix('-sig').upper()}"
        raise SourceError(path, f"{cause}: save the file as UTF-8") from None
    except (LookupError, UnicodeError):
        raise SourceError(path, f"{encoding} is not an encoding of text") from None
