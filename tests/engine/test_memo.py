"""Scripts that share a trainer share the work on it."""

from collections import Counter

import pytest

from autofix_backward.engine import elsewhere, memo
from autofix_backward.queries.run import Explorer
from tests.harness import checked
from tests.settings import MODEL

TRAINER = """\
def fit(model, opt, batches):
    total = 0
    for x, y in batches:
        loss = (model(x) - y).pow(2).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        total += loss
    return total
"""
SCRIPT = MODEL.set_up + "from trainer import fit\nprint(fit(model, opt, batches))\n"


@pytest.fixture
def runs(monkeypatch):
    """How often each file has been run."""
    counts, run = Counter(), Explorer.run

    def counted(*args, **options):
        made = run(*args, **options)
        counts[made.modules[0].source.path.name] += 1
        return made

    monkeypatch.setattr(Explorer, "run", counted)
    return counts


def test_a_script_runs_no_more_often_for_having_more_neighbours(runs):
    most = []
    for count in (2, 8):
        runs.clear()
        with checked({"trainer.py": TRAINER} | {f"s{n}.py": SCRIPT for n in range(count)}) as done:
            (finding,) = done.findings
            assert finding.fixes[0].safe
            # Each result rests on all the callers, whichever entry has run them.
            assert all(len(each.reads) > count for each in done.result.reports.values())
        most.append(max(runs.values()))
    assert most[0] == most[1]


def test_a_shared_fix_is_verified_once_though_no_run_is_kept(monkeypatch):
    held, outcome = [], elsewhere.outcome
    monkeypatch.setattr(elsewhere, "outcome", lambda *given: held.append(1) or outcome(*given))
    monkeypatch.setattr(memo, "_MOST_KEPT", 0)
    with checked({"trainer.py": TRAINER} | {f"s{n}.py": SCRIPT for n in range(3)}) as done:
        assert done.findings[0].fixes[0].safe
        assert len(held) == 1


def test_a_safe_fix_is_held_against_every_script(runs, monkeypatch):
    monkeypatch.setattr(elsewhere, "_MOST_REPLAYED_IN_VAIN", 0)
    with checked({"trainer.py": TRAINER} | {f"s{n}.py": SCRIPT for n in range(3)}) as done:
        assert done.findings[0].fixes[0].safe
    assert all(runs[f"s{n}.py"] > 1 for n in range(3))


def test_a_script_runs_once_though_its_trainer_asks_for_its_callers(runs):
    """By itself the trainer seems to leak. The script shows that it takes only one step."""
    script = SCRIPT.replace("batches))", "[(torch.ones(1), torch.ones(1))]))")
    with checked({"a.py": script, "trainer.py": TRAINER}) as done:
        assert not done.findings
    assert runs["a.py"] == 1
