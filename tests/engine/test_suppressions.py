"""What a suppression may not hide, and when it is certain that one hides nothing."""

import pytest

from autofix_backward.engine.apply import Repairs, best_fix
from autofix_backward.facts.observations import Crash, Line
from autofix_backward.interpreter import entry_points
from tests.engine.test_check import CLEAN, CONFIGS, FAULTY, Run
from tests.engine.test_importers import STATEFUL, TRAIN
from tests.project.helpers import notebook, write_tree

ON = '[tool.autofix]\nextend-select = ["AB901"]\n'
STALE = CLEAN.replace("mean()", "mean()  # noqa: AB001")
NEEDED = FAULTY.replace("mean()", "mean()  # noqa: AB001")
MODEL = STATEFUL.replace("(x, self.h)", "(x, self.h)  # noqa: AB002")


def unused(root, files, *named):
    run = Run(write_tree(root, {"pyproject.toml": ON, **files}), *named, jobs=1)
    return [x.span.path.name for x in run.result.findings if x.rule.code == "AB901"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.py": NEEDED}, "noqa"),
        ({"pyproject.toml": "[tool.autofix]\nignore = ['AB001']"}, "ignore"),
        ({"pyproject.toml": "[tool.autofix]\nselect = ['AB002']"}, "select"),
        (
            {"pyproject.toml": "[tool.autofix.per-file-ignores]\n'a.py' = ['AB']"},
            "per-file-ignores",
        ),
        ({"pyproject.toml": "[tool.autofix]\nexclude = ['a.py']"}, "exclude"),
    ],
)
def test_the_cause_of_a_crash_is_shown(tmp_path, files, cause):
    write_tree(tmp_path, {"a.py": FAULTY, **files})
    assert not Run(tmp_path).found
    crash = Crash("freed", (Line(tmp_path / "a.py", 9),))
    [finding] = Run(tmp_path, crash=crash).result.findings
    assert finding.suppressed_by == cause
    assert bool(finding.fixes) == (cause != "exclude")


@pytest.mark.parametrize("setting", ["", "select = ['ALL']", "select = ['AB']"])
def test_the_rule_is_off_unless_it_is_named(tmp_path, setting):
    assert not unused(tmp_path, {"a.py": STALE, "pyproject.toml": f"[tool.autofix]\n{setting}"})


def test_only_the_unused_codes_are_removed(tmp_path):
    mixed = NEEDED.replace("AB001", "AB002, E501, AB001, AB008, AB777 meant")
    files = {"pyproject.toml": ON, "a.py": mixed, "b.ipynb": notebook(STALE)}
    run = Run(write_tree(tmp_path, files))
    done = Repairs.start(run.checker, run.project, run.result).apply_all(best_fix)
    assert not done.findings
    assert done.project.source(tmp_path / "a.py").text == NEEDED.replace(
        "AB001", "E501, AB001, AB777 meant"
    )
    assert done.project.source(tmp_path / "b.ipynb").data.decode() == notebook(CLEAN)


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": NEEDED.replace("+= ", "+= (").replace("mean()", "mean()\n    )")},
        {"a.py": STALE.replace("AB001", "AB001, AB901")},
        {"a.py": STALE, "pyproject.toml": ON + "ignore = ['AB001']"},
        {"a.py": STALE + "(\n"},
        {"a.ipynb": notebook("for x in", STALE)},
        {"a.py": "import b\nb.f()\n" + STALE, "b.py": "def f(:"},
        {"a.py": STALE, "b.py": "import a\nprint a"},
    ],
)
def test_a_code_that_may_be_needed_stays(tmp_path, files):
    assert not unused(tmp_path, files)


def test_so_it_does_where_a_budget_ran_out(tmp_path, monkeypatch):
    assert unused(tmp_path, {"a.py": STALE}) == ["a.py"]
    monkeypatch.setattr(entry_points.EntryPoints, "budget", lambda *_: 5)
    assert not unused(tmp_path, {})


def test_every_program_that_runs_the_file_must_have_been_checked(tmp_path):
    train = TRAIN.replace("from model", "from nets.model")
    files = {"nets/model.py": MODEL, "train.py": train}
    for named in (".", "nets", "nets/model.py"):
        assert not unused(tmp_path, files, named)
    assert not unused(tmp_path, {".gitignore": "train.py"})
    files = {"train.py": train + "    net.h = net.h.detach()\n", ".gitignore": ""}
    assert unused(tmp_path, files) == unused(tmp_path, files, "nets/model.py") == ["model.py"]


def test_a_configuration_is_judged_only_with_the_whole_project(tmp_path):
    files = {**CONFIGS, "other.py": "lr = 1  # noqa: AB010\n"}
    assert unused(tmp_path, files) == ["other.py"]
    assert not unused(tmp_path, files, "other.py")
