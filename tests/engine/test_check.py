import pytest

from autofix_backward.engine.check import Checker, task
from autofix_backward.engine.check.survey import PARSE_ALL_SIZE
from autofix_backward.facts.observations import Crash, Line
from autofix_backward.project.discovery import discover
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.project.writing import write
from autofix_backward.rules import dispatch
from tests.project.helpers import notebook, write_tree

FAULTY = """\
import torch

model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loss = 0
for x in torch.randn(4, 3, 2):
    loss += model(x).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(float(loss))
"""
CLEAN = FAULTY.replace("+=", "=")
HOOKS = "custom_hooks = [dict(type='GradientCumulativeOptimizerHook')]\n"
CONFIGS = {"base.py": "optimizer_config = dict()\n", "leaf.py": "_base_ = 'base.py'\n" + HOOKS}


class Run:
    def __init__(self, root, *named, **options):
        settings = Settings(root)
        self.project = Project(root)
        self.checker = Checker(settings, **options)
        self.files = discover([root / name for name in named or ["."]], settings)
        self.result = self.checker.check(self.project, self.files)
        self.found = [finding.span.path.name for finding in self.result.findings]
        self.errors = [(error.path.name, error.message) for error in self.result.errors]


def test_several_processes_give_the_result_of_one(tmp_path):
    files = {f"t{number}.py": FAULTY if number % 2 else CLEAN for number in range(6)}
    write_tree(tmp_path, {**files, **CONFIGS, "broken.py": "def f(:\n"})
    steps = []
    alone, together = (
        Run(tmp_path, jobs=1),
        Run(tmp_path, jobs=3, progress=lambda *s: steps.append(s)),
    )
    assert alone.result == together.result
    assert alone.found == ["leaf.py", "t1.py", "t3.py", "t5.py"]
    assert (len(alone.result.files.paths), alone.result.backward_calls) == (9, 6)
    assert steps == [(done, 7) for done in range(1, 8)]


def test_a_mistake_that_two_entries_reach_is_reported_once(tmp_path):
    whole = "model = dict()\noptimizer = dict()\noptimizer_config = dict()\n" + HOOKS
    variant = "_base_ = 'whole.py'\n"
    run = Run(write_tree(tmp_path, {"whole.py": whole, "a.py": variant, "b.py": variant}))
    assert len(run.result.reports) == 3 and run.found == ["whole.py"]


def test_settings_and_comments_filter_findings(tmp_path):
    files = dict.fromkeys(["kept.py", "ignored.py", "old/a.py"], FAULTY)
    files["noqa.py"] = FAULTY.replace("mean()", "mean()  # noqa: AB001")
    files["pyproject.toml"] = (
        '[tool.autofix]\nexclude = ["old"]\nper-file-ignores = { "ignored.py" = ["AB001"] }\n'
    )
    write_tree(tmp_path, files)
    assert Run(tmp_path).found == ["kept.py"]
    assert Run(tmp_path, "old/a.py").found == ["a.py"]


def test_each_unreadable_file_gets_one_line_and_the_rest_is_checked(tmp_path):
    files = {
        "a.py": FAULTY + "print loss\n",
        "b.py": b"\n\n'\xff'",
        "c.ipynb": notebook("for x in", FAULTY),
        "d.py": FAULTY,
    }
    run = Run(write_tree(tmp_path, files), ".", "missing.py")
    assert [name for name, _ in run.errors] == ["a.py", "b.py", "c.ipynb", "missing.py"]
    assert run.found == ["c.ipynb", "d.py"]


def test_a_large_tree_parses_only_what_is_named_or_needed(tmp_path):
    files = {"big.py": "#" * PARSE_ALL_SIZE, "other.py": "def f(:\n", "entry.py": FAULTY + "(\n"}
    write_tree(tmp_path, files)
    assert [name for name, _ in Run(tmp_path).errors] == ["entry.py"]
    assert [name for name, _ in Run(tmp_path, ".", "other.py").errors] == ["entry.py", "other.py"]


def test_an_internal_error_names_the_file_and_the_run_goes_on(tmp_path, monkeypatch):
    analyse = task.analyse

    def fragile(project, path, **options):
        if path.name == "a.py":
            raise KeyError("two\nlines")
        return analyse(project, path, **options)

    monkeypatch.setattr(task, "analyse", fragile)
    run = Run(write_tree(tmp_path, {"a.py": FAULTY, "b.py": FAULTY}))
    [(name, message)] = run.errors
    assert name == "a.py" and "KeyError" in message and "please report" in message
    assert run.found == ["b.py"]


def test_a_file_that_breaks_the_scan_does_not_end_the_run(tmp_path, monkeypatch):
    def fragile(project, path):
        if path.name == "a.py":
            raise KeyError(path.name)
        return []

    monkeypatch.setattr(dispatch, "text_rules", fragile)
    run = Run(write_tree(tmp_path, {"a.py": "", "b.py": FAULTY}))
    assert [name for name, _ in run.errors] == ["a.py"] and run.found == ["b.py"]


def test_recheck_sees_a_script_whose_import_gains_a_backward(tmp_path):
    run = Run(write_tree(tmp_path, {"main.py": "import loop\nloop.run()\n", "loop.py": ""}))
    project = run.project.with_sources([Source.from_text(tmp_path / "loop.py", FAULTY)])
    again = run.checker.recheck(project, run.result, {tmp_path / "loop.py"})
    assert tmp_path / "main.py" in again.reports
    assert again == run.checker.check(project, run.files)


def test_a_fix_outside_the_project_becomes_advice_unless_its_file_is_named(tmp_path):
    write_tree(tmp_path, {"shared/train.py": FAULTY, "root/setup.py": ""})
    root = tmp_path / "root"
    (root / "train.py").symlink_to(tmp_path / "shared/train.py")
    [finding] = Run(root).result.findings
    assert finding.fixes == () and "outside the project" in finding.advice
    assert Run(root, "train.py").result.findings[0].fixes


def test_recheck_analyses_only_what_read_the_change(tmp_path):
    run = Run(write_tree(tmp_path, {**CONFIGS, "train.py": FAULTY, "new.py": "(\n"}))
    changed = {tmp_path / "base.py": "optimizer_config = None\n", tmp_path / "new.py": FAULTY}
    project = run.project.with_sources(Source.from_text(*item) for item in changed.items())
    again = run.checker.recheck(project, run.result, changed)
    assert again == run.checker.check(project, run.files)
    assert [finding.span.path.name for finding in again.findings] == ["new.py", "train.py"]
    assert again.reports[tmp_path / "train.py"] is run.result.reports[tmp_path / "train.py"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_fix_is_never_applied_to_a_file_that_changed_after_the_check(tmp_path, jobs):
    # The padding pushes the analysed text out of the cache.
    padding = {f"pad{number}.py": "#" * 3_000_000 for number in range(4)}
    run = Run(write_tree(tmp_path, {"a.py": FAULTY, "b.py": FAULTY, **padding}), jobs=jobs)
    for name in padding:
        run.project.source(tmp_path / name)
    write_tree(tmp_path, {"a.py": "# saved meanwhile\n" + FAULTY})
    before = run.project.source(tmp_path / "a.py")
    with pytest.raises(SourceError, match="changed on disk"):
        write([(before, before.edited(run.result.findings[0].fixes[0].edits))])


def test_a_script_that_explains_its_crash_is_the_only_one_analysed(tmp_path):
    write_tree(tmp_path, {"a.py": FAULTY, "b.py": FAULTY})
    run = Run(tmp_path, crash=Crash("freed", (Line(tmp_path / "a.py", 9),)))
    assert run.found == [each.name for each in run.result.reports] == ["a.py"]
