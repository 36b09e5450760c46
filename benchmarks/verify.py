"""Judges right and wrong fixes with the checks of `autofix run --verify`."""

from __future__ import annotations

import argparse
import ast
import atexit
import os
import runpy
import shutil
import signal
import sys
import tempfile
import tomllib
import traceback
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import NoReturn

from autofix_backward.runtime.verifying.checks import judge
from autofix_backward.runtime.verifying.kinds import FixKind, Intent, intent_of
from autofix_backward.runtime.verifying.records import Record, Setup, read_record
from autofix_backward.runtime.watcher.sitecustomize.files import UserFiles
from autofix_backward.runtime.watcher.sitecustomize.recorder import Recorder

ENTRY = "train.py"
_SECONDS = 60
# These say where code went, and not what it does there: a moved `total = 0` is a reset.
_VAGUE = {FixKind.MOVE, FixKind.RECOMPUTE, FixKind.SUM, FixKind.OTHER}


def record(folder: Path, setup: Setup) -> Record:
    """In a fork, which saves importing torch, and in a copy, which the program may write to."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shutil.copytree(folder, scratch / "program")
        sys.stdout.flush()
        if not (child := os.fork()):
            _run(scratch, setup)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output, errors = ((scratch / log).read_text() for log in ("stdout", "stderr"))
        last = errors.strip().rpartition("\n")[2][:80]
        error = f"failed with exit code {status}: {last}" if status else None
        return read_record(scratch / "record", output, error, errors)


def _run(scratch: Path, setup: Setup) -> NoReturn:
    status = 1
    try:
        home = str(scratch / "program")
        os.chdir(home)
        sys.path[0], sys.argv = home, [ENTRY]
        for number, name in enumerate(("stdout", "stderr"), 1):
            os.dup2(os.open(scratch / name, os.O_WRONLY | os.O_CREAT), number)
        sys.stdout, sys.stderr = (open(number, "w", closefd=False) for number in (1, 2))  # noqa: SIM115
        signal.alarm(_SECONDS)
        atexit._clear()
        Recorder(sys.modules["torch"], UserFiles(home), setup.encoded(scratch / "record"))
        _variables = runpy.run_path(ENTRY, run_name="__main__")  # They live until the exit.
        status = 0
    except SystemExit as stop:
        status = int(bool(stop.code))
    except BaseException as error:
        sys.last_value = error
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def from_diff(before: Path, after: Path) -> Intent:
    names = {path.relative_to(top) for top in (before, after) for path in top.rglob("*.py")}
    trees = ([_parse(top / name) for top in (before, after)] for name in sorted(names))
    return intent_of((old, new) for old, new in trees)


def _parse(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes() if path.exists() else "")


def from_label(label: str | None, derived: Intent) -> Intent:
    kind = next((each for each in FixKind if each == label), FixKind.OTHER)
    return Intent(frozenset({kind, *(derived.kinds if kind in _VAGUE else ())}))


def import_torch() -> None:
    import gc

    import torch

    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)  # It imports dynamo.
    gc.freeze()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders of cases")
    parser.add_argument("--verbose", action="store_true", help="also show the right verdicts")
    options = parser.parse_args()
    cases = sorted(path.parent for top in options.folders for path in top.glob("**/before"))
    if not cases:
        parser.error("no folder has a before/ in it")
    import_torch()
    totals: Counter[str] = Counter()
    rejected: Counter[tuple[str, str]] = Counter()
    for case in cases:
        table = case / "fixes.toml"
        labels = tomllib.loads(table.read_text()) if table.exists() else {}
        original = cache(partial(record, case / "before"))
        for fix in sorted((*case.glob("right-*/"), *case.glob("wrong-*/"))):
            side = fix.name.partition("-")[0]
            totals[side] += 1
            repaired = cache(partial(record, fix))
            derived = from_diff(case / "before", fix)
            label = labels.get(fix.name, {}).get("kind")
            intents = {"diff": derived, "label": from_label(label, derived)}
            for source, intent in intents.items():
                verdict = judge(intent, original, repaired)
                rejected[source, side] += bool(verdict.objection)
                is_wrong = bool(verdict.objection) != (side == "wrong")
                if is_wrong or (options.verbose and source == "diff"):
                    said = [*verdict.compared, *(f"SKIPPED {each}" for each in verdict.skipped)]
                    print(
                        f"{'MISJUDGED' if is_wrong else 'ok'} {case.name}/{fix.name} "
                        f"[{source}: {', '.join(sorted(intent.kinds))}] "
                        f"{verdict.objection or '; '.join(said)}"
                    )
    for source in ("diff", "label"):
        counts = (
            f"{rejected[source, side]} of {totals[side]} {side}" for side in ("wrong", "right")
        )
        print(f"With the kind from the {source}, it rejects {' and '.join(counts)} fixes.")
    return int(bool(rejected["diff", "right"]) or rejected["diff", "wrong"] < 0.9 * totals["wrong"])


if __name__ == "__main__":
    sys.exit(main())
