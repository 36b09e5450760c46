import pytest

from autofix_backward.lsp.importers import MAX_PROGRAMS, Importers
from autofix_backward.project.workspace import Project
from tests.project.helpers import write_tree

BACKWARD = "\nloss.backward()\noptimizer.step()\n"


def programs(root, files, target):
    write_tree(root, files)
    found = Importers().programs(Project(root), [root / name for name in files], root / target)
    return [path.relative_to(root).as_posix() for path in found]


@pytest.mark.parametrize(
    "statement",
    [
        "import pkg.model",
        "import os, pkg.model as m",
        "from pkg.model import *",
        "from pkg import (\r\n    other,  # not this\r\n    model as m,\r\n)",
        "from pkg import other, \\\n    model",
        "from . import model",
        "def main():\n    from .model import Net",
    ],
)
def test_each_form_of_import_is_followed(tmp_path, statement):
    files = {"pkg/__init__.py": "", "pkg/model.py": "", "pkg/train.py": statement + BACKWARD}
    assert programs(tmp_path, files, "pkg/model.py") == ["pkg/train.py"]


def test_imports_are_followed_through_packages_and_cycles(tmp_path):
    files = {
        "pkg/__init__.py": "from .model import Net",
        "pkg/model.py": "import pkg",
        "pkg/tools/fit.py": "from .. import Net" + BACKWARD,
        "train.py": "from pkg import Net" + BACKWARD,
        "other/model.py": "",
        "other/train.py": "import model" + BACKWARD,
    }
    assert programs(tmp_path, files, "pkg/model.py") == ["pkg/tools/fit.py", "train.py"]


def test_the_nearest_programs_are_taken(tmp_path):
    far = {f"a/b/{n}.py": "import model" + BACKWARD for n in range(MAX_PROGRAMS)}
    found = programs(
        tmp_path, {"model.py": "", **far, "z.py": "import model" + BACKWARD}, "model.py"
    )
    assert (found[0], len(found)) == ("z.py", MAX_PROGRAMS)
