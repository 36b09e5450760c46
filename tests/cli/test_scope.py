"""Named files and suppressions, from the command line."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.cli.crashes import MESSAGE, log
from tests.cli.programs import CARRIED, CARRIED_RIGHT, SUMMED
from tests.cli.test_ci import HOOKS
from tests.engine.test_importers import BROKEN, MODEL, TRAIN
from tests.project.helpers import git, write_tree
from tests.report.building import read_report

PROJECT = {
    "model.py": MODEL,
    "helper.py": "",
    "train.py": TRAIN,
    "old.py": "import model\n" + SUMMED,
}
SILENCED = CARRIED.replace("], state)", "], state)  # noqa: AB002")


@pytest.mark.skipif(not shutil.which("pre-commit"), reason="pre-commit is not installed")
def test_pre_commit_stops_only_the_commit_that_breaks_a_model(autofix, tmp_path):
    folder = tmp_path / "team"
    entry = HOOKS[0]["entry"].replace("autofix", shlex.join(autofix.command))
    hooks = [{**HOOKS[0], "language": "system", "entry": entry}]
    config = yaml.safe_dump({"repos": [{"repo": "local", "hooks": hooks}]})
    write_tree(folder, {**PROJECT, ".pre-commit-config.yaml": config})
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    autofix.env["PRE_COMMIT_HOME"] = str(tmp_path / "cache")
    subprocess.run(["pre-commit", "install"], cwd=folder, env=autofix.env, check=True)

    write_tree(folder, {"model.py": MODEL + "# A remark.\n"})
    git(folder, "commit", "-am", "Explain", env=autofix.env)
    write_tree(folder, {"model.py": BROKEN})
    with pytest.raises(subprocess.CalledProcessError) as stopped:
        git(folder, "commit", "-am", "Break", env=autofix.env)
    assert "AB002" in stopped.value.stderr and "old.py" not in stopped.value.stderr


def test_standard_input_stands_for_the_file_in_its_importers(autofix):
    write_tree(autofix.folder, PROJECT)
    clean, broken = (
        autofix("check", "--stdin-filename", "model.py", "-", input=text)
        for text in (MODEL, BROKEN)
    )
    assert "1 file, 2 importers and 2 backward calls: no findings" in clean.stdout
    assert (clean.returncode, clean.stderr, broken.returncode) == (0, "", 1)


@pytest.mark.parametrize("text", [log("train.py", 12, "error.backward()"), MESSAGE])
def test_a_traceback_shows_and_repairs_a_suppressed_cause(autofix, text):
    path = autofix.write("train.py", SILENCED + "optimizer.step  # noqa: AB206\n")
    autofix.write("crash.log", text)
    assert autofix("check").returncode == 0
    report = read_report(autofix("check", "--traceback", "crash.log", "--format", "json").stdout)
    assert [(x["code"], x["suppressed_by"]) for x in report["findings"]] == [("AB002", "noqa")]
    concise = autofix("check", "--traceback", "crash.log", "--format", "concise")
    assert "(suppressed by a `# noqa` comment" in concise.stdout
    assert autofix("apply", "--traceback", "crash.log", "--yes").returncode == 0
    assert "state.detach()" in path.read_text()


@pytest.mark.parametrize(("settings", "is_told"), [("", True), ("lint.external = ['AB']\n", False)])
def test_a_suppression_outlives_ruff(autofix, settings, is_told):
    pytest.importorskip("ruff")
    path = autofix.write("train.py", SUMMED)
    autofix.write("ruff.toml", f"line-length = 40\n{settings}")
    told = " ".join(autofix("check", "--add-noqa").stdout.split())
    assert ('in ruff.toml, set `external = ["AB"]` under [lint]' in told) is is_told
    subprocess.run([sys.executable, "-m", "ruff", "format"], cwd=autofix.folder, check=True)
    assert ")  # noqa: AB001" in map(str.strip, path.read_text().splitlines())
    assert autofix("check", "--extend-select", "AB901").returncode == 0


def test_an_unused_suppression_is_reported_and_removed(autofix):
    stale = CARRIED_RIGHT.replace("detach())", "detach())  # noqa: AB002")
    path = autofix.write("train.py", stale)
    flags = ["--extend-select", "unused-noqa"]
    assert autofix("check").returncode == 0
    [finding] = read_report(autofix("check", *flags, "--format", "json").stdout)["findings"]
    assert (finding["code"], finding["line"]) == ("AB901", 10)
    assert autofix("check", *flags, "--add-noqa").returncode == 0 and path.read_text() == stale
    assert autofix("apply", *flags, "--only", finding["id"]).returncode == 0
    assert path.read_text() == CARRIED_RIGHT


def test_an_unused_suppression_is_new_only_once(autofix):
    remark = "x = 1  # noqa: AB001\n"
    write_tree(autofix.folder, {**PROJECT, "model.py": MODEL + remark, "train.py": TRAIN + remark})
    git(autofix.folder, "init")
    git(autofix.folder, "add", ".")
    git(autofix.folder, "commit", "-m", "Start")
    autofix.write("helper.py", remark)
    done = autofix("check", "--extend-select", "AB901", "--new-since", "HEAD", "--format", "json")
    assert [each["path"] for each in json.loads(done.stdout)["findings"]] == ["helper.py"]
