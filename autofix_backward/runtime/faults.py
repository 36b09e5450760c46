"""The silent faults that the first steps of a run have shown."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from autofix_backward.catalogue import RULES
from autofix_backward.facts.observations import Line
from autofix_backward.findings import Finding, Rule, Step
from autofix_backward.project.workspace import Project
from autofix_backward.runtime.story import span_of
from autofix_backward.runtime.watcher.sitecustomize.steps import SUFFIX


class _Cause(NamedTuple):
    codes: str  # The rules that may explain it. The first stands for it if none does.
    label: str
    advice: str
    reason: str = ""


_CAUSES = {
    "growth": _Cause(
        "AB008 AB001 AB002 AB006",
        "the graph of each of these calls is kept",
        "store `.item()` of the value, or `.detach()` where a tensor is needed",
    ),
    "uncleared": _Cause(
        "AB201 AB202 AB206",
        "applies the earlier steps' gradients again",
        "call this optimizer's `zero_grad()` once for each step",
    ),
    "unregistered": _Cause(
        "AB401",
        "leaves them out",
        "keep them in an `nn.ModuleList`, `nn.ModuleDict` or `nn.ParameterList`",
        "a plain list, tuple or dict does not register it",
    ),
    "replaced": _Cause(
        "AB403 AB404",
        "leaves them out",
        "replace the layer before the optimizer is built",
        "the optimizer has weights that the model no longer has",
    ),
    "other": _Cause(
        "AB405 AB403 AB404 AB401",
        "changes nothing",
        "build the optimizer from the parameters of the model that is trained",
        "the optimizer has only weights that get none",
    ),
}


class Fault(NamedTuple):
    kind: Literal["growth", "uncleared", "unheld"]
    stack: Sequence[Line]  # Of the backward for growth, and otherwise of the step.
    names: Sequence[str]  # Of the weights; for growth, of the variables that keep the graphs.
    cause: str = ""

    @property
    def _cause(self) -> _Cause:
        return _CAUSES[self.cause or self.kind]

    @property
    def rules(self) -> list[Rule]:
        by_code = {rule.code: rule for rule in RULES}
        return [by_code[code] for code in self._cause.codes.split()]

    def finding(self, project: Project) -> Finding | None:
        """For where the analysis has none."""
        span = span_of(project, self.stack[-1]) if self.stack else None
        if span is None:
            return None
        _, label, advice, _ = self._cause
        return Finding(
            self.rules[0],
            span,
            self.message,
            label,
            (Step(span, label),),
            advice=advice,
            raises=False,
        )

    @property
    def message(self) -> str:
        if self.kind == "growth":
            keeper = f"`{self.names[0]}`" if self.names else "something"
            return f"{keeper} keeps every step's graph alive, so memory grows"
        first = f"a {self.names[0]}" if " " in self.names[0] else f"`{self.names[0]}`"
        more = f" (and {len(self.names) - 1:,} more)" if self.names[1:] else ""
        if self.kind == "uncleared":
            return f"the gradient of {first}{more} is not cleared between steps"
        return f"{first}{more} gets a gradient, but no optimizer holds it: {self._cause.reason}"


class FirstSteps(NamedTuple):
    main: str
    steps: int
    checked: int
    rounds: int  # The checked steps of the busiest optimizer.
    leaves_out: bool  # A weight has a gradient and no optimizer. It may be meant so.
    distributed: bool
    broken: str | None
    faults: Sequence[Fault]


def read_fault(data: dict[str, Any]) -> Fault:
    stack = [Line(Path(path), number) for path, number in data["stack"]]
    return Fault(**{**data, "stack": stack})


def take_first_steps(evidence: Path, project: Project) -> FirstSteps | None:
    """Of several processes, the lowest rank's. None if no optimizer made a step."""
    folder = Path(f"{evidence}{SUFFIX}")
    path = min(folder.glob("*.json"), default=None)
    if path is None:
        return None
    data = json.loads(path.read_bytes())
    shutil.rmtree(folder, ignore_errors=True)
    faults = list(map(read_fault, data["faults"]))
    for fault in faults:  # This reads their files, before a crash's fix can move the lines.
        fault.finding(project)
    return FirstSteps(**{**data, "faults": faults})
