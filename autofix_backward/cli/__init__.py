"""The `autofix` command."""

from __future__ import annotations

import gc
import io
import sys
from pathlib import Path
from typing import NoReturn

from autofix_backward.cli.terminal import Exit, Failure, Terminal
from autofix_backward.project.collector import relaxed_collector


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    _enable_escape_codes()
    errors = Terminal(sys.stderr)
    try:
        code = _dispatch(sys.argv[1:])
        gc.freeze()  # Spares the collector a last walk over every syntax tree.
        sys.exit(code)
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except (Failure, OSError) as error:
        errors.error(str(error))
    except Exception:  # Left alone it would exit with 1, which means findings.
        import traceback

        traceback.print_exc()
        errors.error("this is a bug in autofix: please report it, with the text above")
    sys.exit(Exit.TROUBLE)


def _enable_escape_codes() -> None:
    """The old console of Windows prints them, unless it is told to obey them."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        for stream in (sys.stdout, sys.stderr):
            if stream.isatty():
                console = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
                ctypes.windll.kernel32.SetConsoleMode(console, 0b111)  # The default, and the codes.


def _dispatch(words: list[str]) -> int:
    from autofix_backward.project.settings import SettingsError

    # Importing click adds a sixth to the check of a script, so what a hook passes does without it.
    since, paths = None, words[1:]
    if len(paths) > 1 and paths[0] == "--new-since":
        _, since, *paths = paths
    try:
        if words[:1] == ["check"] and not any(path.startswith("-") for path in paths):
            with relaxed_collector():
                from autofix_backward.cli.check import check
                from autofix_backward.cli.inputs import Inputs

                return check(Inputs([Path(path) for path in paths], new_since=since))
        if words and (words[0] == "." or words[0].endswith((".py", ".ipynb", "/"))):
            raise Failure(f"a command comes first, as in `autofix apply {words[0]}`")
        from autofix_backward.cli.app import invoke

        return invoke(words)
    except SettingsError as error:
        raise Failure(str(error)) from None
