import gc
import weakref

import pytest

from autofix_backward.project.layout import find_root
from autofix_backward.project.source import Source
from autofix_backward.project.workspace import Project

from .helpers import replacing, write_tree

TREE = """
    top.py both.py both/__init__.py plain.py plain/data.txt random.py
    src/lib/__init__.py src/lib/core.py src/lib/yaml.py src/lib/logging.py src/lib/torch.py
    src/lib/sub/__init__.py src/lib/sub/deep.py
    models/net.py torch/nn.py examples/lightning/__init__.py examples/lightning/train.py
    examples/common.py examples/gan/train.py examples/gan/top.py examples/gan/models/gan.py
    examples/other/helper.py tools/run.py
    env/pyvenv.cfg env/inside.py env/lib/site-packages/installed.py
"""


@pytest.fixture
def project(tmp_path):
    return Project(write_tree(tmp_path / "root", dict.fromkeys(TREE.split(), "")))


@pytest.mark.parametrize(
    ("importer", "statement", "expected"),
    [
        ("tools/run.py", "top", "top.py"),
        ("tools/run.py", "lib.sub.deep", "src/lib/sub/deep.py"),
        ("tools/run.py", "lib", "src/lib/__init__.py"),
        ("tools/run.py", "both", "both/__init__.py"),
        ("tools/run.py", "plain", "plain.py"),
        ("tools/run.py", "models", "models"),
        ("tools/run.py", "Top", None),
        ("tools/run.py", "top.attribute", None),
        ("tools/run.py", "random", "random.py"),
        ("examples/gan/train.py", "top", "examples/gan/top.py"),
        ("examples/gan/train.py", "common", "examples/common.py"),
        ("examples/gan/train.py", "models.gan", "examples/gan/models/gan.py"),
        ("examples/gan/train.py", "models.net", "models/net.py"),
        ("examples/gan/train.py", "helper", None),
        ("src/lib/sub/deep.py", "lib.core", "src/lib/core.py"),
        ("src/lib/sub/deep.py", ".", "src/lib/sub/__init__.py"),
        ("src/lib/sub/deep.py", "..core", "src/lib/core.py"),
        ("src/lib/sub/deep.py", "." * 99 + "core", None),
        ("src/lib/core.py", ".torch", "src/lib/torch.py"),
        ("src/lib/core.py", "torch", None),
        ("src/lib/core.py", "logging", None),
        ("src/lib/yaml.py", "yaml", None),
        ("top.py", "torch.nn", None),
        ("examples/lightning/train.py", "lightning", None),
        ("top.py", "env.inside", None),
        ("top.py", "installed", None),
    ],
)
def test_resolve(project, importer, statement, expected):
    module = statement.lstrip(".")
    found = project.resolve(project.root / importer, module, len(statement) - len(module))
    assert found == (expected and project.root / expected)


@pytest.mark.parametrize(
    "line",
    [
        "sys.path.append('../other')",
        'sys.path.insert(0, "examples/other/")',
        "sys.path.append(os.path.join(os.path.dirname(__file__), '..', 'other'))",
        "sys.path.insert(0, str(Path(__file__).parent.parent / 'other'))",
    ],
)
def test_a_folder_added_to_sys_path_is_searched(project, line):
    write_tree(project.root, {"examples/gan/train.py": f"{line}\nimport helper\n"})
    found = project.resolve(project.root / "examples/gan/train.py", "helper")
    assert found == project.root / "examples/other/helper.py"


def test_a_package_finds_itself_when_it_is_the_root(project):
    inner = Project(project.root / "src/lib")
    assert inner.resolve(inner.root / "sub/deep.py", "lib.core") == inner.root / "core.py"


def test_contains(project, tmp_path):
    write_tree(tmp_path, {"outside.py": ""})
    (project.root / "link.py").symlink_to(tmp_path / "outside.py")
    names = ["top.py", "src/lib/core.py", "env/inside.py", "link.py", "../outside.py"]
    assert [name for name in names if project.contains(project.root / name)] == names[:2]


def test_root(tmp_path, monkeypatch):
    write_tree(tmp_path, dict.fromkeys(["a/setup.py", "a/b/c.py", "d/e/f.py", "g/h.py"], ""))
    monkeypatch.chdir(tmp_path / "d")
    assert find_root([tmp_path / "a/b/c.py"]) == tmp_path / "a"
    assert find_root([tmp_path / "d/e/f.py"]) == find_root([]) == tmp_path / "d"
    assert find_root([tmp_path / "g/h.py"]) == tmp_path / "g"
    assert find_root([tmp_path / "g", tmp_path / "a/b"]) == tmp_path


def test_overlays_leave_the_disk_and_the_original_project_alone(project):
    path, other = project.root / "top.py", project.root / "both.py"
    typed = project.with_sources([Source.from_text(path, "x = 1\n")])
    fixed = typed.with_edits([replacing(typed.source(path), "1", "2")])
    assert [p.source(path).text for p in (project, typed, fixed)] == ["", "x = 1\n", "x = 2\n"]
    assert fixed.source(other) is project.source(other)


def test_refresh_sees_changed_and_new_files(project):
    path = project.root / "top.py"
    project.source(path)
    unchanged = project.source(project.root / "both.py")
    assert project.resolve(path, "new") is None
    write_tree(project.root, {"top.py": "x = 1\n", "new.py": ""})
    assert project.refresh() == {path}
    assert project.source(path).text == "x = 1\n"
    assert project.source(unchanged.path) is unchanged
    assert project.resolve(path, "new") == project.root / "new.py"


def test_many_trees_are_kept_only_while_analyses_need_them(tmp_path):
    files = {f"m{number}.py": "#" * 400_000 + "\n" for number in range(40)}
    project = Project(write_tree(tmp_path, files))
    trees = [weakref.ref(project.source(tmp_path / name).tree) for name in list(files)[:20]]
    assert project.source(tmp_path / "m0.py").tree is trees[0]()
    project.trim()
    assert all(tree() for tree in trees)
    for name in list(files)[20:]:
        trees.append(weakref.ref(project.source(tmp_path / name).tree))
        project.trim()
    gc.collect()
    assert 0 < sum(tree() is not None for tree in trees) < 10


def test_scripts_that_take_turns_with_parts_of_a_library_come_to_keep_them(tmp_path):
    files = {f"m{number}.py": "#" * 400_000 + "\n" for number in range(12)}
    project, names = Project(write_tree(tmp_path, files)), list(files)

    def parses(needed):
        sources = [project.source(tmp_path / name) for name in needed]
        count = sum(not each.is_parsed for each in sources)
        assert all(each.tree for each in sources)
        project.trim()
        return count

    counts = [parses(needed) for needed in [names[:10], names[2:]] * 4]
    assert counts[:3] == [10, 2, 2]
    assert counts[-2:] == [0, 0]
