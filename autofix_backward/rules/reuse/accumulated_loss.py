"""A sum or a list of losses grows across backward calls."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain

from autofix_backward.facts.containers import Seq
from autofix_backward.facts.graph import Node
from autofix_backward.findings import Rule, Step
from autofix_backward.queries.history import Hop
from autofix_backward.queries.mistakes import handover
from autofix_backward.queries.mistakes.sums import addition, is_summed_as_loss, is_used_whole
from autofix_backward.queries.places import locate
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.starts import first_store
from autofix_backward.repairs.repair import Obligation, Repair
from autofix_backward.repairs.resets import (
    carried,
    intent,
    records,
    split_sum,
    sums,
    term_lists,
)
from autofix_backward.rules.diagnosis import Diagnosis, Program
from autofix_backward.rules.reuse.classifier import ReuseKind
from autofix_backward.rules.reuse.description import Description, diagnoses_of


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    kinds = {ReuseKind.SUM: _sum, ReuseKind.LIST_OF_TERMS: _list_of_terms}
    return diagnoses_of(rule, program, kinds)


def _sum(evidence: ReuseEvidence) -> Description:
    found = addition(evidence)
    if found is None:  # The reuse that showed the sum is not the first of those that are like it.
        alone = partial(ReuseEvidence, evidence.run, evidence.paths)
        reuse = next(each for each in evidence.reuses if addition(alone([each])))
        return _sum(alone([reuse], evidence.raises))
    node, hop = found
    total = hop.location
    start = first_store(evidence.history, hop)
    label = "adds a new term to all the earlier ones"
    story = evidence.story(None, None)
    story.insert(-1, Step(total.span, label))
    story = [step for step in story if step.span.line != total.span.line or step.span == total.span]
    if start and start.target:
        story.insert(0, Step(locate(start.execution, start.target).span, "the sum starts here"))
    return Description(
        total,
        f"{total.quoted} still holds the graphs of earlier terms, "
        + (evidence.fate if evidence.is_freed else "so they are differentiated again"),
        label,
        story,
        intent.advice_on_weights(evidence)
        or "call backward on this step's terms alone, "
        f"and add `.detach()` of them to {total.quoted}",
        lambda: _meanings(evidence, node, hop),
    )


def _meanings(evidence: ReuseEvidence, node: Node, hop: Hop) -> Iterator[Iterator[Repair]]:
    total = hop.location.quoted
    is_a_sum = is_summed_as_loss(evidence, node)
    is_whole = is_used_whole(evidence, node)
    # Unless it is a sum, it may be a position, or a multiplier. The source does not tell.
    goes_on = intent.keeps_its_value(total)
    carried_on = (each.owing(goes_on) for each in carried.detaches(evidence))
    if not is_a_sum and not is_whole:
        yield carried_on
    claim = "meant to sum one step's terms" if is_whole else "a sum of losses"
    as_sum = Obligation(is_a_sum, f"{total} is {claim}")
    is_total, is_proved = sums.purpose(evidence, node, hop)
    of_all = Obligation(is_proved, f"{total} is meant to report all steps, and not the last")
    of_one = Obligation(
        is_proved and not is_total, f"{total} need not report a total over all steps"
    )
    restarts = (each.owing(of_one, as_sum) for each in sums.restarts(evidence, node, hop))
    splitting = split_sum.repairs(evidence, node, hop, carried.older_than_the_step(evidence))
    splits = (each.owing(of_all, as_sum) for each in splitting)
    if is_total:
        first = next(splits, None)
        if first:
            yield chain([first], splits)
        if not (first and is_proved):
            yield restarts
    else:
        yield restarts
        if not is_proved:
            yield splits
    if not is_a_sum and is_whole:
        yield carried_on


def _list_of_terms(evidence: ReuseEvidence) -> Description:
    name, hops = evidence.name, handover.collected(evidence)
    lists = (hop.load.value for hop in hops if isinstance(hop.load.value, Seq))
    is_record = any(records.is_meant_to_grow(evidence, each) for each in lists)
    label = "adds to a list that is never emptied"
    return Description(
        evidence.stored_at,
        f"{name} still holds the terms of the previous update, "
        + (evidence.fate.replace("which", "whose graphs") if evidence.is_freed else evidence.fate),
        label,
        evidence.story(label, "reads the old terms with the new"),
        f"detach what {name} keeps from earlier updates"
        if is_record
        else f"empty {name} after each update",
        lambda: [term_lists.clears(evidence, hops)],
    )
