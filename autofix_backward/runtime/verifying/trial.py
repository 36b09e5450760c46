"""What the checks of every kind of fix have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from autofix_backward.findings import count
from autofix_backward.runtime.verifying import alone, comparing
from autofix_backward.runtime.verifying.comparing import Difference, first_difference, trained
from autofix_backward.runtime.verifying.kinds import Intent
from autofix_backward.runtime.verifying.records import Reading, Record, Setup
from autofix_backward.runtime.watcher.sitecustomize.recorder import STEPS_PAST

Runner = Callable[[Setup], Record]  # It is asked for one setup several times, so it remembers.


@dataclass
class Verdict:
    run: Record  # Of the repaired program.
    objection: str | None = None
    compared: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # Each with its reason.


class Objection(Exception):
    pass


class Trial(ABC):
    """The runs of one fix. A check raises `Objection`, or adds to the verdict."""

    def __init__(self, intent: Intent, original: Runner, repaired: Runner, setup: Setup) -> None:
        self._intent, self._original, self._repaired = intent, original, repaired
        self._setup = setup
        self._before = before = original(self._setup)
        self._limit = before.progress + (0 if before.stopped else 2 * STEPS_PAST)
        self._after = repaired(Setup(self._limit))
        self._first_faulty_step = 0
        self._targets: tuple[tuple[int, int], ...] = ()  # As in `Setup`.
        self.verdict = Verdict(self._after)

    def check(self, is_last: bool) -> None:
        before, after = self._before, self._after
        if after.error:
            raise Objection(f"the repaired program {after.error}")
        if broken := before.broken or after.broken:
            self._skip("every comparison", f"the runs could not be recorded ({broken})")
            return
        if not (before.backwards or after.backwards):
            self._skip("every comparison", "no backward call was seen in either run")
            return
        if objection := next(alone.objections(before, after, self._intent), None):
            raise Objection(objection)
        self._compare(is_last)
        if not any(each.repeated for each in after.backwards):
            self.verdict.compared.append("no step runs through an earlier step's graph")

    @abstractmethod
    def _compare(self, is_last: bool) -> None: ...

    def _reference(self, reading: Reading, still: bool = False, *, again: bool = False) -> Record:
        targets = self._targets if reading == "targets" else ()
        setup = self._setup._replace(reading=reading, still=still, targets=targets, again=again)
        return self._original(setup)

    def _unrepeatable(self, step: int) -> str | None:
        again = self._reference("kept", again=True)
        if first_difference(self._before.steps[: step + 1], again.steps[: step + 1]):
            return (
                "two runs of the original differ there, even with torch, NumPy and `random` seeded"
            )
        return None

    def _is_same_loss(self, number: int) -> bool:
        old, new = (run.backwards[number : number + 1] for run in (self._before, self._after))
        return bool(old and new) and comparing.is_same_loss(old[0].loss, new[0].loss)

    def _check_output(
        self, expected: Record, reading: Reading, averages: Sequence[float] = ()
    ) -> None:
        """A fix that reorders may change the printed numbers, but for these averages."""
        changed = list(comparing.changed_lines(expected, self._after))
        if not changed:
            if expected.output.strip() and expected.output == self._after.output:
                self.verdict.compared.append("the same output")
            return
        if self._intent.reorders:
            changed = [
                pair for pair in changed if any(comparing.prints(pair[0], a) for a in averages)
            ]
        if not changed:
            self._skip("the printed numbers", "the fix is meant to change what they are made of")
            return
        again = self._reference(reading, again=True)
        if next(comparing.changed_lines(expected, again), None):
            self._skip("the printed numbers", "they differ between two runs of the original")
            return
        raise Objection(f"it prints `{changed[0][1]}` in place of `{changed[0][0]}`")

    def _check_all_train(self) -> None:
        after = self._after
        if (
            after.held
            and not after.updates
            and not self._before.updates
            and self._before.error is None
        ):
            raise Objection("no optimizer makes a step")
        if after.updates:
            stepped = {key for step in after.updates for key in step.gradients}
            self._object_to_idle(
                stepped - trained(after.updates[len(after.updates) // 2 :]) - {*after.unused}
            )
            self._say_trained()

    def _object_to_idle(self, keys: set[str]) -> None:
        if keys:
            first = min(map(self._name, keys))
            others = f" and {len(keys) - 1:,} more get" if len(keys) > 1 else " gets"
            raise Objection(f"{first}{others} no gradient")

    def _say_trained(self) -> None:
        held = {*self._after.held}
        number = len(trained(self._after.updates[self._first_faulty_step :]) & held)
        share = f"all {number:,}" if number == len(held) else f"{number:,} of {len(held):,}"
        said = "the one parameter trains" if len(held) == 1 else f"{share} parameters train"
        if number and said not in self.verdict.compared:
            self.verdict.compared.append(said)

    def _say_same_first_loss(self) -> None:
        self.verdict.compared.append("the same first loss")

    def _same(self, steps: int, when: str = "") -> None:
        if steps:
            self.verdict.compared.append(f"the same gradients for {count(steps, 'step')}{when}")

    def _skip(self, what: str, why: str) -> None:
        self.verdict.skipped.append(f"{what}: {why}")

    def _name(self, key: str) -> str:
        name = self._before.names.get(key) or self._after.names[key]
        return f"the {name}" if " " in name else f"`{name}`"


def compare(expected: Record, found: Record) -> Difference | None:
    """An original that stops at another error has only so many steps to show."""
    steps = found.steps[: len(expected.steps)] if expected.error else found.steps
    return first_difference(expected.steps, steps)
