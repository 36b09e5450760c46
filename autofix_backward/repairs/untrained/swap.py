"""Gives an optimizer the parameters of the model that computes its loss."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.libraries.torch.module_tree import is_module
from autofix_backward.queries import gaps
from autofix_backward.queries.places import Location
from autofix_backward.queries.untrained.optimizers import Mismatch
from autofix_backward.queries.untrained.strays import Strays
from autofix_backward.repairs.repair import Repair, replacing, unproved


def repairs(strays: Strays, found: Mismatch) -> Iterator[Repair]:
    """Only where one model has all the weights that are left over."""
    run, group = strays.run, found.group
    for execution in (each for each in group.execution.outwards() if each.is_statement):
        names = run.history.names(execution.frame, execution.start)
        trainable = {
            value: {
                x for x in gaps.leaves_within(run, [value], found.backward.time) if x.requires_grad
            }
            for value in names
            if is_module(value) or getattr(value, "is_model", False)
        }
        texts = {names[x].text: leaves for x, leaves in trainable.items() if not names[x].each}
        taken = set().union(*strays.held.values())
        models = [
            text for text, leaves in texts.items() if found.reached <= leaves and not leaves & taken
        ]
        if not isinstance(execution.syntax, ast.Assign | ast.Return) or not models:
            continue
        held = strays.held[group.optimizer]
        given: list[ast.expr] = [
            x
            for x in ast.walk(execution.syntax)
            if isinstance(x, ast.Name | ast.Attribute) and texts.get(ast.unparse(x)) == held
        ]
        walks = (x for x in ast.walk(execution.syntax) if isinstance(x, ast.Attribute))
        given = given or [
            x.value for x in walks if x.attr == "parameters" and isinstance(x.value, ast.Call)
        ]
        if len(given) == 1:
            model = min(models, key=lambda text: len(texts[text]))
            old = Location(execution.source, given[0])
            yield Repair(
                f"give the optimizer the parameters of `{model}`",
                f"`{model}` starts to learn",
                [replacing(old, model)],
                [unproved(f"this optimizer is meant for `{model}`, and not for {old.quoted}")],
                remakes_leaves=True,
            )
            return
