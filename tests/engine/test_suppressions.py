"""What a suppression may not hide, and when it is certain that one hides nothing."""

import pytest

from autofix_backward.cli.inputs import Inputs
from autofix_backward.engine.apply import Repairs, best_fix
from autofix_backward.facts.observations import Crash, Line
from autofix_backward.interpreter.starts import entry_points
from tests.engine.test_check import CLEAN, CONFIGS, FAULTY, HOOKS, Run
from tests.engine.test_importers import BY_NAME, GLUED, NESTED_TRAIN, STATEFUL
from tests.project.helpers import git, notebook, write_tree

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
        {"a.py": NEEDED, "pyproject.toml": ON + "ignore = ['AB001']"},
        {"a.py": NEEDED, "pyproject.toml": "[tool.autofix]\nselect = ['AB901']"},
        {"a.py": STALE + "def later(loss):\n    return\n    loss.backward()\n"},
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
    files = {"nets/model.py": MODEL, "train.py": NESTED_TRAIN}
    for named in (".", "nets", "nets/model.py"):
        assert not unused(tmp_path, files, named)
    assert not unused(tmp_path, {".gitignore": "train.py"})
    files = {"train.py": NESTED_TRAIN + "    net.h = net.h.detach()\n", ".gitignore": ""}
    assert unused(tmp_path, files) == unused(tmp_path, files, "nets/model.py") == ["model.py"]


@pytest.mark.parametrize(
    "files",
    [
        GLUED,
        BY_NAME,
        {".ci/train.py": NESTED_TRAIN},
        {"other/.git/HEAD": "", "other/train.py": NESTED_TRAIN},
        {"nets/setup.py": "", "train.py": NESTED_TRAIN},
    ],
)
@pytest.mark.parametrize("named", ["nets", "nets/model.py"])
def test_a_part_of_the_repository_is_judged_by_the_whole(tmp_path, files, named):
    def codes(model, name):
        write_tree(tmp_path, {**files, "pyproject.toml": ON, "nets/model.py": model})
        return [x.rule.code for x in Inputs([tmp_path / name]).analyse(fixes=False).result.findings]

    git(tmp_path, "init")
    assert codes(STATEFUL, ".") == ["AB002"]
    assert codes(MODEL, named) == []


def test_a_configuration_is_judged_too(tmp_path):
    whole = "model = dict()\noptimizer = dict()\n" + CONFIGS["base.py"] + HOOKS
    files = {"a.py": whole.replace("')]", "')]  # noqa: AB010"), "b.py": "lr = 1  # noqa: AB010\n"}
    assert unused(tmp_path, files) == unused(tmp_path, files, "a.py", "b.py") == ["b.py"]


def test_the_rule_works_by_itself(tmp_path):
    files = {"a.py": STALE, "pyproject.toml": "[tool.autofix]\nselect = ['AB901']"}
    assert unused(tmp_path, files) == unused(tmp_path, files, "a.py") == ["a.py"]


def test_a_comment_is_removed_only_after_the_other_fixes(tmp_path):
    run = Run(write_tree(tmp_path, {"pyproject.toml": ON, "a.py": STALE, "b.py": FAULTY}))
    steps = []
    Repairs.start(run.checker, run.project, run.result).apply_all(
        best_fix, lambda _, after: steps.append([x.finding.rule.code for x in after.applied])
    )
    assert steps == [["AB001"], ["AB001", "AB901"]]


def test_only_a_comment_that_has_become_unused_is_new(tmp_path):
    other = STALE.replace("model", "net")
    files = {"a.py": other, "b.py": NEEDED, "nets/model.py": MODEL, "train.py": NESTED_TRAIN}
    write_tree(tmp_path, {"pyproject.toml": ON, **files})
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"], ["mv", "a.py", "c.py"]):
        git(tmp_path, *words)
    write_tree(tmp_path, {"b.py": STALE, "train.py": NESTED_TRAIN + "    net.h = net.h.detach()\n"})
    found = Inputs([tmp_path], new_since="HEAD").analyse().result.findings
    assert [x.span.path.name for x in found if x.fixes] == ["b.py", "model.py"]
