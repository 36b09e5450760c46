"""Which candidate becomes the fix, and what that fix then owes."""

from collections import Counter

import pytest

from autofix_backward.findings import Assumption, Kind
from autofix_backward.queries.run import Explorer
from autofix_backward.repairs.repair import Obligation
from autofix_backward.rules import dispatch
from autofix_codemods.plans import Anchor, Insert, Range
from tests.harness import checked
from tests.settings import CELL, DATA

CARRIED = f"""{CELL.set_up}
h = torch.zeros(6, 3)
for x, y in batches:
    h = cell(x, h)
    opt.zero_grad()
    mse_loss(h, y).backward()
    opt.step()
"""
DOUBT = Obligation(False, "it is so")


@pytest.fixture
def best(monkeypatch):
    """The best fix, where the rules' diagnoses are changed on their way to verification."""
    diagnoses = dispatch.diagnoses

    def find(program, change=lambda found: found):
        monkeypatch.setattr(dispatch, "diagnoses", lambda *given: change(diagnoses(*given)))
        with checked({"train.py": program}) as repairs:
            return repairs.findings[0].fixes[0]

    return find


def written(fix):
    return [(edit.start, edit.text) for edit in fix.edits]


def doubting(count):
    def change(diagnosis):
        def meanings():
            for repairs in diagnosis.meanings():
                yield (each.owing(DOUBT) if n < count else each for n, each in enumerate(repairs))

        return diagnosis._replace(meanings=meanings)

    return lambda found: list(map(change, found))


def assuming(diagnosis):
    assumption = Assumption(Kind.PATH, diagnosis.where.span, DOUBT.claim)
    return diagnosis._replace(basis=frozenset({assumption}))


def test_a_proved_candidate_is_preferred_to_an_earlier_one(best):
    usual, later = best(CARRIED), best(CARRIED, doubting(1))
    assert later.safe
    assert written(later) != written(usual)


def test_the_first_candidate_is_offered_if_none_is_proved(best):
    usual, doubted = best(CARRIED), best(CARRIED, doubting(1000))
    assert (written(doubted), doubted.unsafe_because) == (written(usual), "check that it is so")


def test_a_path_that_runs_today_makes_the_fix_unsafe(best):
    program = CARRIED.replace("h = cell(x, h)", "h = cell(x if wide else -x, h)")
    program = f"import sys\nwide = len(sys.argv) > 1\n{program}if wide:\n    h = h + 1\n"

    def change(found):
        return [
            each if each.run is each.paths[0] else each._replace(raises=False, obligations=[DOUBT])
            for each in found
        ]

    assert best(program).safe
    assert best(program, change).unsafe_because == "check that it is so"


def test_a_follow_up_is_named_and_its_assumptions_count(best):
    program = f"""{CELL.set_up}
position, speed = torch.zeros(6, 3), torch.zeros(6, 3)
for x, y in batches:
    force = cell(x, position)
    speed = speed + 0.1 * force
    position = position + 0.1 * speed
    opt.zero_grad()
    mse_loss(position, y).backward()
    opt.step()
"""

    def one_by_one(found):
        def single(diagnosis):
            repair = next(iter(next(iter(diagnosis.meanings()))))
            parts = [repair._replace(title=f"cut `{x[1].target}`", plans=[x]) for x in repair.plans]
            return lambda: [parts]

        return [each._replace(meanings=single(each)) for each in found]

    def change(found):
        return [assuming(x) if "detach" in x.where.source.text else x for x in one_by_one(found)]

    fix = best(program, one_by_one)
    assert fix.title == "cut `position`, and cut `speed`"
    assert fix.safe
    assert best(program, change).unsafe_because == "check that it is so"


@pytest.mark.parametrize("use, stays", [("print", False), ("probes.measure", True)])
def test_a_flag_stays_if_unread_code_can_reach_the_graph(best, use, stays):
    program = "import probes\n" + CARRIED.replace(
        "mse_loss(h, y).backward()",
        f"loss = mse_loss(h, y)\n    loss.backward(retain_graph=True)\n    {use}(loss)",
    )
    assert ("retain_graph" not in best(program).title) == stays


def test_a_cut_must_suit_the_path_that_was_not_taken_first(best):
    program = f"""{DATA.set_up}import sys
if len(sys.argv) > 1:
    rnn = nn.GRU(3, 3)
else:
    rnn = nn.LSTM(3, 3)
opt = torch.optim.SGD(rnn.parameters(), lr=0.1)
h = None
for x, y in batches:
    out, h = rnn(x, h)
    opt.zero_grad()
    mse_loss(out, y).backward()
    opt.step()
"""
    assert "h = h.detach()" not in [edit.text.strip() for edit in best(program).edits]


def test_a_candidate_that_fails_on_the_first_path_is_tried_on_no_other(best, monkeypatch):
    either = "if wide:\n        h.sum().backward()\n    else:\n        mse_loss"
    program = CARRIED.replace("    mse_loss", f"    {either}")
    program = f"import config\nwide = config.wide\n{program}"
    replays, run = Counter(), Explorer.run

    def counted(*args, **options):
        made = run(*args, **options)
        text = made.modules[0].source.text
        replays["idle" if "idle" in text else "cut" if "detach" in text else "none"] += 1
        return made

    def with_idle_first(diagnosis):
        repair = next(iter(next(iter(diagnosis.meanings()))))
        source, start = diagnosis.where.source, program.index("opt.step()")
        anchor = Anchor(Range(start, start + len("opt.step()")), "after")
        idle = repair._replace(plans=[(source, Insert(anchor, "idle = 0"))])
        return diagnosis._replace(meanings=lambda: [[idle, repair]])

    monkeypatch.setattr(Explorer, "run", counted)
    assert "detach" in best(program, lambda found: list(map(with_idle_first, found))).edits[0].text
    assert (replays["idle"], replays["cut"]) == (1, 2)
