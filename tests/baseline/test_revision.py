"""Reading the revision, in each state that a repository may be in."""

import shutil

import pytest

from autofix_backward.cli.terminal import Failure
from autofix_backward.engine.check import task
from tests.baseline.repository import BROKEN_MODEL, MODEL, TRAIN, Repository
from tests.cli.programs import CARRIED, CARRIED_RIGHT, SUMMED


def snapshot(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def test_a_rename_in_the_work_tree_the_index_or_a_commit_and_nothing_is_touched(repository):
    repository.commit({"a.py": SUMMED, "same.py": "x = 1\n"})
    repository.git("tag", "v1")
    repository.write({"a.py": None, "é\n/b.py": SUMMED, "c.py": CARRIED, "same.py": "x = 1\n"})
    for words in (["--version"], ["add", "-A"], ["commit", "-m", "Move"]):
        repository.git(*words)
        before = snapshot(repository.path)
        assert repository.new(since="v1") == ["c.py:10"]
        assert snapshot(repository.path) == before


def test_a_project_in_a_folder_may_move_with_its_files(repository):
    program = {"pyproject.toml": "", "run/train.py": TRAIN, "src/model.py": BROKEN_MODEL}
    repository.commit({f"one/{name}": text for name, text in program.items()})
    assert repository.new("one") == []
    (repository.path / "one").rename(repository.path / "two")
    repository.write({"two/new.py": SUMMED})
    assert repository.new("two") == ["two/new.py:11"]


def test_attributes_hide_and_change_nothing(repository):
    attributes = "*.py export-ignore text eol=crlf filter=trap\n"
    repository.commit({".gitattributes": attributes, "a.py": SUMMED.replace("\n", "\r\n")})
    repository.git("config", "filter.trap.smudge", "touch ran")
    assert repository.new() == []
    assert not (repository.path / "ran").exists()


def test_a_link_leads_to_the_old_file(repository, tmp_path):
    for name, target in [("one", "../lib/net.py"), ("two", repository.path / "lib/net.py")]:
        repository.write({f"{name}/train.py": TRAIN, f"{name}/pyproject.toml": ""})
        (repository.path / name / "model.py").symlink_to(target)
    repository.commit({"lib/net.py": MODEL})
    repository.write({"lib/net.py": BROKEN_MODEL})
    assert repository.new("one") == ["one/model.py:10"]
    assert repository.new("two") == ["two/model.py:10"]
    repository.commit()
    assert repository.new("one") == repository.new("two") == []
    (tmp_path / "alias").symlink_to(repository.path)
    repository.path = tmp_path / "alias"
    assert repository.new() == []


def test_a_submodule_is_read_at_its_old_commit(repository, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit({"model.py": MODEL, "old.py": SUMMED})
    repository.git("submodule", "add", library.path, "lib")
    repository.commit({"train.py": TRAIN.replace("from model", "from lib.model")})
    repository.write({"lib/model.py": BROKEN_MODEL})
    assert repository.new("train.py", "lib/old.py") == ["lib/model.py:10"]

    shutil.rmtree(repository.path / ".git/modules/lib/objects/pack")
    for folder in (repository.path / ".git/modules/lib/objects").glob("??"):
        shutil.rmtree(folder)
    [warning] = repository.analyse("train.py").result.warnings
    assert (warning.path.name, "count as new" in warning.message) == ("lib", True)


def test_an_ignored_module_is_taken_as_it_is_today(repository):
    repository.commit({".gitignore": "model.py\n", "train.py": TRAIN, "model.py": BROKEN_MODEL})
    assert repository.new() == []


def test_the_findings_of_a_file_that_did_not_parse_are_new_and_it_says_why(repository):
    repository.commit({"a.py": SUMMED + "print 1\n", "unrelated.py": "print 1\n"})
    repository.write({"a.py": SUMMED, "unrelated.py": None})
    assert repository.new() == ["a.py:11"]
    [warning] = repository.analyse().result.warnings
    assert warning.path.name == "a.py" and "count as new: cannot be parsed" in warning.message


def test_before_the_first_commit_everything_is_new(repository):
    repository.write({"a.py": SUMMED})
    assert repository.new() == ["a.py:11"]


def test_a_hooks_variables_do_not_mislead_it(repository, monkeypatch):
    repository.commit({"sub/a.py": SUMMED, "sub/pyproject.toml": ""})
    monkeypatch.chdir(repository.path / "sub")
    for name, value in {"GIT_DIR": ".git", "GIT_INDEX_FILE": ".git/next-index.lock"}.items():
        monkeypatch.setenv(name, value)
    assert repository.new("sub") == []


@pytest.mark.parametrize(
    "name, cause",
    [
        ("mian", "has no commit 'mian'$"),
        ("HEAD:a.py", "has no commit"),
        ("^HEAD", "has no commit"),
        ("main...HEAD", "merge-base"),
        ("--all", "is not a revision"),
        ("", "is not a revision"),
    ],
)
def test_a_bad_revision_is_an_error_even_without_findings(repository, name, cause):
    repository.commit({"a.py": ""})
    with pytest.raises(Failure, match=cause):
        repository.analyse(since=name)


@pytest.mark.parametrize(
    "option, advice",
    [("--depth=1", "fetch-depth: 0"), ("--filter=blob:none", "without `--filter`")],
)
def test_an_incomplete_clone_says_what_to_do(repository, tmp_path, option, advice):
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.commit({"a.py": SUMMED})
    repository.commit({"a.py": CARRIED})
    repository.git("clone", option, repository.path.as_uri(), tmp_path / "clone")
    repository.path = tmp_path / "clone"
    with pytest.raises(Failure, match=advice):
        repository.analyse(since="HEAD^")


def test_only_what_is_needed_is_analysed(repository, monkeypatch):
    analysed, analyse = [], task.analyse

    def counting(project, path, *, fixes, **options):
        analysed.append(("now" if path.parent == repository.path else "then", path.name, fixes))
        return analyse(project, path, fixes=fixes, **options)

    monkeypatch.setattr(task, "analyse", counting)
    repository.commit({"clean.py": CARRIED_RIGHT, "old.py": SUMMED})
    repository.analyse("clean.py")
    assert analysed == [("now", "clean.py", False)]
    repository.write({"new.py": CARRIED})
    [finding] = repository.analyse().result.findings
    assert finding.fixes
    assert [each for each in analysed if each[0] == "then" or each[2]] == [
        ("then", "old.py", False),
        ("now", "new.py", True),
    ]
