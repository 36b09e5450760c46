"""Checks the fix of a graph that is used twice, against what the original would have learned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autofix_backward.findings import count
from autofix_backward.runtime.verifying import comparing
from autofix_backward.runtime.verifying.comparing import Difference, first_difference, trained
from autofix_backward.runtime.verifying.kinds import Intent
from autofix_backward.runtime.verifying.mistakes import Mistake
from autofix_backward.runtime.verifying.records import Reading, Record, Setup, Update
from autofix_backward.runtime.verifying.trial import Objection, Runner, Trial, compare
from autofix_backward.runtime.watcher.sitecustomize.recorder import STEPS_PAST

_RESET = "a reset is meant to change them"
_AS_IF: dict[Reading, str] = {
    "kept": "had kept its graph",
    "cut": "had let no gradient into the old graph",
    "targets": "had let no gradient into the loss's target",
    "derived": "had given its derivatives a graph",
    "cleared": "had kept its graph and cleared the other network's gradients",
}


class ReuseTrial(Trial):
    def __init__(
        self, intent: Intent, original: Runner, repaired: Runner, setup: Setup, mistake: Mistake
    ) -> None:
        super().__init__(intent, original, repaired, setup)
        self._mistake, self._first_faulty_step = mistake, mistake.steps_before
        self._targets = mistake.targets

    def _compare(self, is_last: bool) -> None:
        before, after, mistake = self._before, self._after, self._mistake
        self._check_sum(mistake)
        differences = []
        for reading, still in self._readings(mistake):
            expected = self._reference(reading, still)
            found = self._repaired(Setup(self._limit, still=True)) if still else after
            # From the second step on, a forward that follows the weights may already differ.
            early = first_difference(*self._up_to(min(mistake.steps_before, 1))) if still else None
            difference = early or compare(expected, found)
            if difference and reading == "targets" and _is_in_last_round(difference, expected):
                difference = None  # The run ended before a later backward could show the target.
            if difference is None and len(expected.steps) > mistake.steps_before:
                self._report_match(mistake, reading, still, expected)
                return
            differences.append((difference, expected, found))
        if len(before.steps) <= mistake.steps_before and not differences[0][0]:
            self._same(len(before.steps))
            self._skip(
                "the gradients from the crash on",
                f"the original {before.error or 'makes no step'} there",
            )
            self._check_all_train()
            return
        difference, expected, found = max(
            differences, key=lambda each: each[0].step if each[0] else -1
        )
        assert difference
        self._check_trained(mistake)
        if difference.key is None:
            made = count(len(found.steps), "step")
            raise Objection(f"it makes {made}, and the original {len(expected.steps):,}")
        excuse = self._excuse(mistake, difference, expected, found)
        if excuse is None:
            when = ", before the crash" if difference.step < mistake.steps_before else ""
            where = f"in step {difference.step + 1}{when}"
            raise Objection(f"{self._name(difference.key)} gets another gradient {where}")
        self._same(difference.step)
        self._skip(f"the gradients from step {difference.step + 1} on", excuse)
        self._say_trained()

    def _readings(self, mistake: Mistake) -> Iterator[tuple[Reading, bool]]:
        """What a right fix of this kind may equal, the likeliest first."""
        intent = self._intent
        is_cut = intent.cuts and (mistake.behind_targets is not None or mistake.is_probe)
        twice = any(node.counts_twice for node in mistake.backward.reused)
        if mistake.is_carried or twice or is_cut:
            yield "cut", False
        if intent.cuts and mistake.targets:
            yield "targets", False
        readings: list[Reading] = ["kept"]
        if any(each.leftovers for each in self._before.backwards):
            readings.append("cleared")
        earlier = (self._before.backwards[node.first] for node in mistake.backward.reused)
        if intent.retains and not all(each.accumulates for each in earlier):
            readings.append("derived")
        yield from ((reading, False) for reading in readings)
        if intent.reorders and not (intent.resets and mistake.is_carried):
            yield from ((reading, True) for reading in readings)

    def _up_to(self, steps: int) -> tuple[Sequence[Update], Sequence[Update]]:
        return self._before.steps[:steps], self._after.steps[:steps]

    def _report_match(
        self, mistake: Mistake, reading: Reading, still: bool, expected: Record
    ) -> None:
        steps = min(len(expected.steps), len(self._after.steps))
        early = first_difference(*self._up_to(mistake.steps_before))
        before = early.step if early else mistake.steps_before
        if self._after.updates[before:] and not trained(self._after.updates[before:]):
            raise Objection("every gradient is zero")
        if difference := compare(expected, self._after) if reading == "targets" else None:
            steps = difference.step
        as_if = _AS_IF[reading] if mistake.backward.reused else "had saved a copy of each tensor"
        self._same(before, " before the crash")
        self.verdict.compared.append(
            f"for {count(steps - before, 'step')}{' more' if before else ''}, the gradients "
            f"that the original would get if it {as_if}"
            f"{', with the weights held still' if still else ''}"
        )
        if still:
            self._check_trained(mistake)
        self._say_trained()
        self._check_output(expected, reading, list(_averages(expected)) if mistake.is_sum else ())

    def _excuse(
        self, mistake: Mistake, difference: Difference, expected: Record, found: Record
    ) -> str | None:
        """Why a right fix of this kind may differ there."""
        intent, is_past = self._intent, difference.step >= mistake.steps_before
        if not self._before.updates and self._is_same_loss(0) and self._makes_leaves():
            self._say_same_first_loss()
            return "the fix makes other tensors the leaves"
        behind = mistake.behind_targets
        if intent.cuts and behind is not None and not mistake.reuses_only_targets:
            first = _optimizers(self._before)
            if self._is_same_loss(0) and not first_difference(*self._up_to(first), but=behind):
                self._say_same_first_loss()
                return "the fix is meant to stop the gradient into a target of the loss"
        if is_past and intent.reorders and mistake.is_within_a_step and self._is_same_loss(0):
            self._say_same_first_loss()
            return "the optimizer moves the weights within its step, and the forward now follows"
        if is_past and intent.resets and mistake.is_sum and mistake.recurs:
            # With the gradients of a cut, a term that was built once has only been dropped.
            if mistake.is_carried or compare(self._reference("cut"), self._after):
                return _RESET
        if is_past and mistake.is_carried:
            if not mistake.is_sum and intent.cuts and self._is_same_loss(mistake.number):
                self.verdict.compared.append("the same loss at the crash")
                return "the fix cuts the graph at another place than where it was freed"
            if intent.resets and not mistake.is_sum and mistake.continues_a_sequence:
                raise Objection(
                    "it forgets the state, though each batch continues the sequence of the last"
                )
            if intent.resets:
                return _RESET
        if intent.reorders and (is_past or not mistake.is_carried):
            old, new = (run.steps[difference.step] for run in (expected, found))
            if old.draws != new.draws:
                return "the code that now runs again draws other random numbers"
            if is_past and not comparing.is_same_loss(old.buffers, new.buffers):
                return "the forward that now runs again changes a buffer"
            if is_past and old.by_hand and not mistake.is_carried:
                return "the forward now sees newer weights, which the program updates by hand"
        return self._unrepeatable(difference.step)

    def _makes_leaves(self) -> bool:
        old, new = (
            run.loose[0].gradients.keys() if run.loose else set()
            for run in (self._before, self._after)
        )
        return len(new) == len(old) and new != old and any(e.by_hand for e in self._after.loose)

    def _check_sum(self, mistake: Mistake) -> None:
        """Detached terms train nothing, so the gradients do not show that they are still there."""
        if not (mistake.is_carried and mistake.is_sum and self._is_same_loss(mistake.number)):
            return
        if mistake.is_list:
            raise Objection("the earlier steps' losses are still terms of each new loss")
        losses = [each.loss for each in self._after.backwards[mistake.number :][:STEPS_PAST]]
        if len(losses) > 1 and all(comparing.prints(self._after.output, each) for each in losses):
            raise Objection("the loss that each step prints still includes the earlier steps'")

    def _check_trained(self, mistake: Mistake) -> None:
        """What only the old graph leads to, such as a learned first state, may rest."""
        expected = self._reference("cut") if mistake.is_carried else self._before
        start = mistake.steps_before
        count = min(len(expected.steps), len(self._after.steps))
        lost = trained(expected.steps[start:count]) - trained(self._after.steps[start:count])
        self._object_to_idle(lost & {*expected.held})


def _optimizers(run: Record) -> int:
    return len({frozenset(step.gradients) for step in run.steps})


def _is_in_last_round(difference: Difference, run: Record) -> bool:
    return (
        run.stopped
        and bool(difference.key)
        and difference.step >= len(run.steps) - _optimizers(run)
    )


def _averages(run: Record) -> Iterator[float]:
    """Each running total, divided by the number of steps in it."""
    terms = 0
    for each in run.backwards:
        terms = terms + 1 if each.reused else 1
        if terms > 1:
            yield each.loss / terms
