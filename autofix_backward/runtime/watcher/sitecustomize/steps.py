"""`--steps`: checks the first steps, and stops the program after the last."""

from __future__ import annotations

import atexit
import os
import sys

from .faults import FaultFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .files import UserFiles

STEPS = "AUTOFIX_STEPS"
SUFFIX = "-steps"  # What was seen goes beside the folder for evidence, which stands for a crash.
_CHECKED_ROUNDS = 4


class StepLimit(FaultFinder):
    def __init__(self, torch: Any, files: UserFiles, limit: int, evidence: str) -> None:
        super().__init__(torch, files)
        self._limit, self._folder = limit, evidence + SUFFIX
        self._main = files.main()
        self._checked = 0
        self._is_saved = False
        atexit.register(self._save)

    def after_step(self, optimizer: Any) -> None:
        super().after_step(optimizer)
        self._checked = self.steps
        self.listens = self.rounds < _CHECKED_ROUNDS

    def may_stop(self) -> None:
        if self.steps == self._limit:
            self._save()
            raise SystemExit(0)
        if self.steps > self._limit:  # A bare `except:` has swallowed that.
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(0)

    def _save(self) -> None:
        if self.steps and not self._is_saved:
            self._is_saved, self.listens = True, not self.broken
            self.tell(self.look_at_weights)
            faults = self.tell(self.faults) or []
            self.listens = False
            seen = {
                "main": self._main,
                "steps": self.steps,
                "checked": self._checked,
                "rounds": self.rounds,
                "leaves_out": self.leaves_out,
                "distributed": "LOCAL_RANK" in os.environ,
                "faults": faults,
            }
            self.write(self._folder, seen)
