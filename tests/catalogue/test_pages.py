"""The programs that `autofix explain` shows are true."""

from pathlib import Path

import pytest

from autofix_backward import catalogue
from autofix_backward.catalogue import RULES
from autofix_backward.catalogue.pages import read_page
from autofix_backward.engine.apply import best_fix
from docs import rule_pages
from tests.harness import checked
from tests.running import assert_same_training, run


def each(rules):
    return pytest.mark.parametrize("rule", rules, ids=lambda rule: rule.code)


@each(RULES)
def test_the_repair_of_the_first_program_is_the_second(rule):
    with checked({"train.py": read_page(rule).bad}, extend_select=[rule.code]) as repairs:
        assert [finding.rule for finding in repairs.findings] == [rule]
        # A program that does not fail learns something else afterwards.
        is_silent = rule.severity == "warning" and not rule.only_wastes_memory
        done = repairs.apply_all(lambda finding: best_fix(finding, unsafe=is_silent))
        assert done.project.source(done.project.root / "train.py").text == read_page(rule).good
        assert not done.findings


@each([rule for rule in RULES if rule.family not in ("mmcv", "comments")])
def test_the_first_program_fails_or_wastes_memory_and_the_second_trains(rule):
    bad, good = run(read_page(rule).bad), run(read_page(rule).good)
    if rule.family == "order":
        assert (bad.error, good.error) == (None, None)
        assert good.difference(bad) == "weights"
    elif not rule.only_wastes_memory:
        assert bad.backward_twice == (rule.family == "reuse"), bad.traceback
        assert good.error is None, good.traceback
        assert any(gradient.any() for gradient in good.gradients.values())
    else:
        assert_same_training(good, bad)


def test_each_page_belongs_to_a_listed_rule():
    folder = Path(catalogue.__file__).parent
    assert set(folder.rglob("*.md")) == {folder / rule.page for rule in RULES}


def test_the_manual_has_the_same_pages():
    written = {
        path.relative_to(rule_pages.FOLDER).as_posix(): path.read_text("utf-8")
        for path in rule_pages.FOLDER.rglob("*.md")
    }
    assert written == rule_pages.pages(), "run: python docs/rule_pages.py"
