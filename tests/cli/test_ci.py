import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.baseline.repository import BROKEN_MODEL, MODEL, TRAIN, Repository
from tests.cli.programs import SUMMED
from tests.running import run

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
HOOKS = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
EXAMPLES = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)


def examples(word):
    found = [example for example in EXAMPLES if word in example]
    assert found
    return found


@pytest.mark.parametrize(
    "schema, texts",
    [
        ("github-actions", [(ROOT / "action.yml").read_text()]),
        ("github-workflows", examples("runs-on")),
        ("gitlab-ci", examples("codequality")),
    ],
)
def test_the_official_schemas(autofix, schema, texts):
    paths = [autofix.write(f"{index}.yml", text) for index, text in enumerate(texts)]
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}"]
    subprocess.run([*command, *paths], check=True)


def test_no_input_is_pasted_into_the_actions_shell():
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


def action(checkout, scratch, **inputs):
    """Runs its script as GitHub does."""
    step = ACTION["runs"]["steps"][-1]
    values = {f"inputs.{name}": each["default"] for name, each in ACTION["inputs"].items()}
    values |= {f"inputs.{name.replace('_', '-')}": value for name, value in inputs.items()}
    values["steps.python.outputs.python-path"] = sys.executable
    env = {
        **os.environ,
        **{name: values[value.strip("${ }")] for name, value in step["env"].items()},
        "RUNNER_TEMP": str(scratch),
        "GITHUB_STEP_SUMMARY": str(scratch / "summary"),
        "GITHUB_OUTPUT": str(scratch / "outputs"),
    }
    if not (scratch / "autofix").exists():  # Where the step before installs it.
        (scratch / "autofix").mkdir()
        for package in (ROOT / "autofix_backward", ROOT / "codemods/autofix_codemods"):
            (scratch / "autofix" / package.name).symlink_to(package)
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)


@pytest.fixture
def team(tmp_path):
    """A code base with an old finding."""
    repository = Repository(tmp_path / "team")
    repository.commit({"old.py": SUMMED, "train.py": TRAIN, "model.py": MODEL})
    repository.git("branch", "base")
    return repository


def shallow_clone(team, name):
    path = team.path.with_name(name)
    team.git("clone", "--depth=1", team.path.as_uri(), path)
    return path


@pytest.mark.parametrize("since", ["HEAD^", "HEAD~1", "origin/base", "a commit"])
def test_the_action_passes_an_innocent_commit_in_a_shallow_clone(team, tmp_path, since):
    since = team.git("rev-parse", "HEAD").stdout.strip() if since == "a commit" else since
    team.commit({"old.py": None, "legacy/moved.py": "import os\n" + SUMMED})
    done = action(shallow_clone(team, "checkout"), tmp_path, new_since=since)
    assert done.returncode == 0
    assert "no new findings. Not shown: 1 old finding." in done.stdout


def test_the_action_stops_a_commit_that_breaks_a_model(team, tmp_path):
    team.commit({"model.py": BROKEN_MODEL})
    checkout = shallow_clone(team, "checkout")
    for exit_zero, status in [("false", 1), ("true", 0)]:
        done = action(checkout, tmp_path, new_since="HEAD^", exit_zero=exit_zero)
        assert done.returncode == status
        assert re.findall(r"(?m)^::error .*?,file=(.*?),", done.stdout) == ["model.py"]
    assert "old.py" not in (tmp_path / "summary").read_text()


@pytest.mark.parametrize("since", ["nowhere", "base:refs/heads/made", "--upload-pack=touch made"])
def test_the_action_fails_on_a_bad_revision(team, tmp_path, since):
    checkout = shallow_clone(team, "checkout")
    done = action(checkout, tmp_path, new_since=since, exit_zero="true")
    assert done.returncode == 2 and "error: --new-since: " in done.stdout
    assert not list(checkout.rglob("made"))


def test_a_git_hook_passes_an_innocent_commit_and_stops_a_bad_one(team, autofix):
    [recipe] = yaml.safe_load(examples("hooks:")[0])["repos"][0]["hooks"]
    command = shlex.join([*autofix.command, "check", *recipe["args"]])
    team.write({".git/hooks/pre-commit": f"#!/bin/sh\nexec {command}\n"})
    (team.path / ".git/hooks/pre-commit").chmod(0o755)
    for files, status in [({"old.py": "\n" + SUMMED}, 0), ({"model.py": BROKEN_MODEL}, 1)]:
        team.write(files)
        done = team.git("commit", "-am", "Edit", check=False, PYTHONPATH=autofix.env["PYTHONPATH"])
        assert done.returncode == status
    hint = shlex.split(done.stderr.splitlines()[-1].split("`")[1])
    assert autofix(*hint[1:], "--yes", "--unsafe-fixes", cwd="team").returncode == 0
    assert (team.path / "old.py").read_text() == "\n" + SUMMED
    assert run(team.path).error is None


def test_the_action_annotates_and_summarises(autofix):
    name = "$(touch x) *.py"
    autofix.write(name, SUMMED.replace("loss = 0", "loss = 0  # ```"))
    autofix.write("unnamed.py", SUMMED)
    autofix.write("tokenize.py", "raise SystemExit('the repository was imported')")
    summary, outputs = autofix.folder / "summary", autofix.folder / "outputs"
    done = action(autofix.folder, autofix.folder, paths=f"{name}\n")
    assert done.returncode == 1
    assert re.findall(r"(?m)^::error .*?,file=(.*?),", done.stdout) == [name]
    patch = Path(outputs.read_text().strip().removeprefix("patch=")).read_text()
    assert patch.startswith("diff --git")
    assert f"\n````diff\n{patch}````\n" in summary.read_text()


def test_the_gitlab_job_leaves_its_artifacts(autofix):
    job = yaml.safe_load(examples("codequality")[0])["autofix"]
    autofix.write("train.py", SUMMED)
    line = job["script"][-1].replace("autofix", shlex.join(autofix.command), 1)
    assert subprocess.run(line, shell=True, cwd=autofix.folder, env=autofix.env).returncode == 1
    report, [patch] = job["artifacts"]["reports"]["codequality"], job["artifacts"]["paths"]
    assert '"path": "train.py"' in (autofix.folder / report).read_text()
    assert (autofix.folder / patch).read_text().startswith("diff --git")


def test_the_checking_hook_fails_and_the_fixing_hook_cures_it(autofix):
    autofix.write("train.py", SUMMED)
    check, fix = (shlex.split(hook["entry"])[1:] for hook in HOOKS)
    assert [autofix(*words, "train.py").returncode for words in (check, fix, check)] == [1, 0, 0]
