import os

import pytest

from autofix_backward.project.discovery import discover
from autofix_backward.project.settings import Settings

from .helpers import git, write_tree


def found(root, *named, **flags):
    files = discover([root / name for name in named or ["."]], Settings(root, **flags))
    return [path.relative_to(root).as_posix() for path in files.paths]


def empty(names):
    return dict.fromkeys(names.split(), "")


def test_only_the_projects_own_code_is_found(tmp_path):
    write_tree(
        tmp_path,
        empty(
            "b.py a.ipynb notes.txt .hidden/c.py env/gym.py ._b.py my[1]/d.py "
            ".ipynb_checkpoints/a-checkpoint.ipynb py311/pyvenv.cfg py311/bin/x.py "
            "conda/conda-meta/history conda/x.py lib/site-packages/x.py"
        ),
    )
    assert found(tmp_path) == [".hidden/c.py", "a.ipynb", "b.py", "env/gym.py", "my[1]/d.py"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_nested_gitignores(tmp_path, newline):
    files = empty(
        "a.py x_gen.py runs/a.py top.py sub/top.py sub/x_gen.py sub/y_gen.py sub/own.py own.py"
    )
    files[".gitignore"] = "\ufeff*_gen.py\n# note\nruns/\n!\n/top.py\n".replace("\n", newline)
    files["sub/.gitignore"] = "!x_gen.py\nown.py\n".replace("\n", newline)
    write_tree(tmp_path, files)
    assert found(tmp_path) == ["a.py", "own.py", "sub/top.py", "sub/x_gen.py"]


def test_a_named_path_is_always_checked(tmp_path):
    files = empty(".git/HEAD runs/1/a.py runs/1/old.py sub/a.py sub/old.py old/a.py script")
    files[".gitignore"] = "runs/\nold.py\n"
    files["pyproject.toml"] = '[tool.autofix]\nexclude = ["old"]\n'
    write_tree(tmp_path, files)
    assert found(tmp_path) == found(tmp_path, "sub") == ["sub/a.py"]
    assert found(tmp_path, "sub/old.py", "script") == ["script", "sub/old.py"]
    assert found(tmp_path, "old") == ["old/a.py"]
    assert found(tmp_path, "runs") == ["runs/1/a.py"]


@pytest.mark.parametrize("pattern", ["old", "old/", "./old", "old/*", "{}/old", "x.py,old"])
def test_exclude_flag(tmp_path, pattern):
    write_tree(tmp_path, empty("a.py old/deep/b.py"))
    assert found(tmp_path, exclude=[pattern.format(tmp_path)]) == ["a.py"]


def test_symlinks_end_and_a_file_counts_once(tmp_path):
    write_tree(tmp_path, empty("sub/z.py"))
    (tmp_path / "sub/up").symlink_to(tmp_path)
    (tmp_path / "alias.py").symlink_to("sub/z.py")
    (tmp_path / "folder.py").symlink_to("sub")
    assert found(tmp_path) == found(tmp_path, ".", "sub", "sub/../sub/z.py") == ["sub/z.py"]
    assert found(tmp_path, "alias.py", ".") == ["alias.py"]


def test_a_missing_path_is_an_error(tmp_path):
    files = discover([tmp_path / "nope.py"], Settings(tmp_path))
    assert [(error.path.name, error.message) for error in files.errors] == [
        ("nope.py", "no such file or folder")
    ]


NAMES = [
    *"a.py B.py a1.py #h.py [x].py -.py lib/a.py n.ipynb".split(),
    *"src/a.py src/keep.py src/deep/a.py data/a.py data/keep.py data/sub/keep.py".split(),
    "x y.py",
]
PATTERN_SETS = [
    *("*\n!*/\n!*.py", "*\n!*.py", "/*\n!/src", "/*\n!/src/\n/src/*\n!/src/keep.py"),
    *("data/\n!data/keep.py", "data/*\n!data/keep.py", "data/**\n!data/keep.py"),
    *("data/**\n!data/**/\n!keep.py", "data/**/\n", "**/a.py", "src/**/a.py", "a.py/"),
    *("*.py\n!src/", "*.py\n!src", "*.py\n!src/**", "*\n!src/\n!src/*", "*/", "*/*", "src/*/"),
    *("x y.py  ", "x\\ y.py", "\\#h.py", "\\[x\\].py", " a.py", "a.py\r\nlib\r", "b.py"),
    *("[[:upper:]].py", "[[:big:]].py", "a[0-9].py", "[!a].py", "[^a].py", "[a-].py", "[]a].py"),
    *("[c-B].py", "src[/]a.py", "src?a.py", "a\\", "[", "**", "***.py", "*e*p*.py"),
    *("./a.py", "src//a.py", "a.py # note", "!", "/", "**/", "/**/deep"),
]


@pytest.mark.parametrize("has_git", [True, False])
def test_the_files_are_those_that_git_does_not_ignore(tmp_path, monkeypatch, has_git):
    for number, patterns in enumerate(PATTERN_SETS):
        files = {**dict.fromkeys(NAMES, ""), ".gitignore": f"{patterns}\n"}
        write_tree(tmp_path / f"set{number}", files)
    git(tmp_path, "init")
    listed = git(tmp_path, "ls-files", "-zco", "--exclude-standard").split("\0")
    if not has_git:
        monkeypatch.setenv("PATH", "")
    assert set(found(tmp_path)) == {name for name in listed if name.endswith((".py", ".ipynb"))}


@pytest.fixture
def repository(tmp_path):
    """`lib` is ignored, but one of its files is tracked."""
    root = write_tree(tmp_path / "root", empty("a.py lib/tracked.py lib/built.py lib/x_old.py"))
    write_tree(root, {".gitignore": "lib/\n*_old.py\n"})
    git(root, "init")
    git(root, "add", "-f", ".gitignore", "a.py", "lib/tracked.py")
    git(root, "commit", "-m", "Start")
    return root


def test_a_tracked_file_is_checked_and_so_is_a_named_folder(repository):
    assert found(repository) == ["a.py", "lib/tracked.py"]
    assert found(repository, "lib") == ["lib/built.py", "lib/tracked.py"]


def test_a_named_folder_follows_a_whitelist(repository):
    write_tree(repository, {".gitignore": "*\n!*/\n!*.py\n", **empty("src/a.py src/b.ipynb")})
    assert found(repository, "src") == ["src/a.py"]


@pytest.mark.parametrize("pattern", ["*", "work/", "/work/*", "work/**"])
def test_a_project_inside_an_ignored_folder(repository, pattern):
    write_tree(repository, {".gitignore": pattern})
    files = {".gitignore": "runs/\n", **empty("a.py src/b.py runs/c.py")}
    assert found(write_tree(repository / "work/mine", files)) == ["a.py", "src/b.py"]


def test_the_other_files_of_patterns_count_also_in_a_worktree(repository, tmp_path, monkeypatch):
    write_tree(tmp_path, {"config": f"[core]\nexcludesFile = {tmp_path}/mine\n", "mine": "g.py\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    write_tree(repository, {".git/info/exclude": "i.py\n"})
    git(repository, "worktree", "add", tmp_path / "linked")
    for root in (repository, tmp_path / "linked"):
        write_tree(root, empty("g.py i.py new/g.py new/i.py new/b.py"))
        assert found(root) == ["a.py", "lib/tracked.py", "new/b.py"]
        assert found(root, "new") == ["new/b.py"]


def test_an_inner_repository_has_its_own_rules(repository):
    for name in ("module", "deep/nested", "lib/ignored"):
        inner = write_tree(repository / name, {".gitignore": "own.py", **empty("own.py x_old.py")})
        git(inner, "init")
        git(inner, "commit", "--allow-empty", "-m", "Start")
    git(repository, "submodule", "add", "./module")
    git(repository, "submodule", "absorbgitdirs")
    assert found(repository) == [
        "a.py",
        "deep/nested/x_old.py",
        "lib/tracked.py",
        "module/x_old.py",
    ]


def test_the_variables_of_a_hook_do_not_mislead(repository, monkeypatch):
    write_tree(repository, empty("src/b.py src/b_old.py src/c_old.py"))
    git(repository, "add", "-f", "src/b_old.py")
    monkeypatch.setenv("GIT_DIR", ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    assert found(repository, "src") == ["src/b.py", "src/b_old.py"]


def test_git_runs_no_program_and_leaves_the_index(repository):
    git(repository, "config", "core.fsmonitor", "touch ran; false")
    os.utime(repository / "a.py", (0, 0))
    index = (repository / ".git/index").read_bytes()
    assert found(repository) == ["a.py", "lib/tracked.py"]
    assert found(repository, "lib")
    assert not (repository / "ran").exists()
    assert (repository / ".git/index").read_bytes() == index
