"""`torch.set_grad_enabled(False)` is still in force when the training goes on."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from autofix_backward.facts.events import ModeSwitch
from autofix_backward.findings import Rule
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.losses import Severed
from autofix_backward.queries.places import locate
from autofix_backward.repairs.reconnect import switches
from autofix_backward.repairs.repair import Repair
from autofix_backward.rules.cut import description
from autofix_backward.rules.diagnosis import Diagnosis, Program


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for found, basis in description.cut_failures(program):
        switch = modes.left_off(found.run, found.culprit)
        if switch and (program.tries_weak or not _may_be_undone(found, switch)):
            yield Diagnosis(
                rule,
                found.run,
                program.paths,
                locate(switch.execution, switch.site),
                "gradients are turned off here, and are still off in the next training step",
                "holds for the whole thread, until it is undone",
                description.story(found, description.raising(found.backward)),
                "use `with torch.no_grad():` around the code that needs no gradients",
                partial(_meanings, found, switch, program),
                basis,
                backwards=[found.backward],
                raises=True,
                error="no_graph",
            )


def _meanings(found: Severed, switch: ModeSwitch, program: Program) -> list[Iterator[Repair]]:
    return [switches.repairs(found, switch, program.paths)]


def _may_be_undone(found: Severed, switch: ModeSwitch) -> bool:
    """By a framework that runs the step, or by a call that cannot be read."""
    calls = (x for x in found.run.trace.gaps if switch.time < x.time < found.culprit.time)
    around = [x for x in found.culprit.execution.outwards() if x.start > switch.time]
    is_driven = any(x.is_pass and x.syntax is y.frame.call for x in around for y in around)
    return is_driven or any(each.is_for_effect for each in calls)
