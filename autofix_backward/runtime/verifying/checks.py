"""Chooses the checks that suit a fix, and has those for a fault that is no reuse."""

from __future__ import annotations

from autofix_backward.runtime.verifying import alone, comparing
from autofix_backward.runtime.verifying.kinds import Intent
from autofix_backward.runtime.verifying.mistakes import Mistake
from autofix_backward.runtime.verifying.records import Setup
from autofix_backward.runtime.verifying.reuse import ReuseTrial
from autofix_backward.runtime.verifying.trial import Objection, Runner, Trial, Verdict, compare


def judge(
    intent: Intent,
    original: Runner,
    repaired: Runner,
    steps: int | None = None,
    *,
    is_last: bool = True,
) -> Verdict:
    """Without `steps`, the original has crashed. After the last fix, no fault should be left."""
    setup = Setup(steps, "kept")
    runs = intent, original, repaired, setup
    mistake = Mistake.find(original(setup))
    trial = ReuseTrial(*runs, mistake) if mistake else _PlainTrial(*runs)
    try:
        trial.check(is_last)
    except Objection as objection:
        trial.verdict.objection = str(objection)
    return trial.verdict


class _PlainTrial(Trial):
    """The original has a silent fault, or an error that no copy or kept graph gets it past."""

    def _compare(self, is_last: bool) -> None:
        before, after = self._before, self._after
        if is_last and (objection := next(alone.leftover_faults(before, after), None)):
            raise Objection(objection)
        if self._setup.steps is None and not before.error and not before.faults:
            self._skip("the crash", "the original showed none in this run")
        difference = compare(before, after)
        if difference is None and before.steps:
            self._same(len(before.steps))
            self._say_trained()
            self._check_output(before, "kept")
            if not before.error:
                return
        elif difference and not self._intent.reorders and not before.error:
            if not (reason := self._unrepeatable(difference.step)):
                raise Objection(f"step {difference.step + 1} gets other gradients")
            self._skip("the gradients", reason)
            return
        else:
            self._check_first_loss()
            reason = "the fix is meant to change them"
            self._skip(
                "the gradients",
                "the original cannot be taken past its error" if before.error else reason,
            )
        if is_last:
            self._check_all_train()

    def _check_first_loss(self) -> None:
        before, after = self._before, self._after
        if (
            not before.backwards
            or not after.backwards
            or before.backwards[0].step != after.backwards[0].step
        ):
            return
        if self._is_same_loss(0):
            self._say_same_first_loss()
        elif before.steps[:1] and after.steps[:1] and before.steps[0].draws != after.steps[0].draws:
            self._skip("the first loss", "the repaired program draws other random numbers")
        else:
            again = self._reference("kept", again=True).backwards
            old, new = before.backwards[0].loss, after.backwards[0].loss
            if again and comparing.is_same_loss(old, again[0].loss):
                raise Objection(f"the first loss is {new:.6g}, and was {old:.6g}")
            self._skip("the first loss", "it differs between two runs of the original")
