"""Which findings are new after a change."""

from textwrap import indent

import pytest

from tests.baseline.repository import BROKEN_MODEL, MODEL, TRAIN
from tests.cli.programs import CARRIED, CARRIED_RIGHT, SUMMED
from tests.report.building import notebook


def function(name, program):
    return f"import torch\ndef {name}():\n{indent(program, '    ')}{name}()\n"


SPLIT = SUMMED.replace("loss += ", "term = ").replace(
    "loss.backward()", "loss += term.item()\n        term.backward()"
)
SILENCED = SUMMED.replace("(x), y)", "(x), y)  # noqa: AB001")
OTHER = CARRIED.replace("state", "memory")
PROGRAM = {"train.py": TRAIN, "model.py": BROKEN_MODEL}

CHANGES = {
    "lines move": ({"a.py": SUMMED}, {"a.py": "import os\n\n" + SUMMED}, []),
    "line ends": ({"a.py": SUMMED}, {"a.py": SUMMED.replace("\n", "\r\n")}, []),
    "the statement is edited": ({"a.py": SUMMED}, {"a.py": SUMMED.replace("mse_", "l1_")}, []),
    "the statement grows": ({"a.py": SUMMED}, {"a.py": SUMMED.replace("), y)", "), y) / 2")}, []),
    "its variable is renamed": ({"a.py": CARRIED}, {"a.py": OTHER}, []),
    "a script becomes a function": ({"a.py": SUMMED}, {"a.py": function("main", SUMMED)}, []),
    "a script becomes a notebook": (
        {"a.py": SUMMED},
        {"a.py": None, "a.ipynb": notebook(SUMMED)},
        [],
    ),
    "a cell is added": ({"a.ipynb": notebook(SUMMED)}, {"a.ipynb": notebook("%ls", SUMMED)}, []),
    "a file moves, with edits": (
        {"a.py": SUMMED},
        {"a.py": None, "src/b.py": "import os\n" + SUMMED.replace("0.1", "0.2")},
        [],
    ),
    "two files swap names": (
        {"a.py": SUMMED, "b.py": CARRIED},
        {"a.py": CARRIED, "b.py": SUMMED},
        [],
    ),
    "a function moves to another file": (
        {"a.py": function("f", SUMMED) + function("g", CARRIED), "b.py": "x = 1\n"},
        {"a.py": function("g", CARRIED), "b.py": "x = 1\n" + function("f", SUMMED)},
        [],
    ),
    "the script that shows it is renamed": (PROGRAM, {"train.py": None, "main.py": TRAIN}, []),
    "the model is renamed": (
        PROGRAM,
        {"model.py": None, "net.py": BROKEN_MODEL, "train.py": TRAIN.replace("model", "net")},
        [],
    ),
    "a noqa is removed": ({"a.py": SILENCED}, {"a.py": SUMMED}, []),
    "a rule is turned on": (
        {"a.py": SUMMED, "pyproject.toml": "[tool.autofix]\nignore = ['AB001']\nbad = 1\n"},
        {"pyproject.toml": ""},
        [],
    ),
    "a file is copied": ({"b.py": SUMMED}, {"a.py": SUMMED}, ["a.py:11"]),
    "a silenced file is copied": ({"b.py": SILENCED}, {"a.py": SUMMED}, ["a.py:11"]),
    "a file is copied, and then repaired": (
        {"b.py": SUMMED},
        {"a.py": SUMMED, "b.py": SPLIT},
        ["a.py:11"],
    ),
    "a twin comes in a function above": (
        {"a.py": function("f", SUMMED)},
        {"a.py": function("g", SUMMED) + function("f", SUMMED)},
        ["a.py:13"],
    ),
    "a twin comes in a loop above": (
        {"a.py": SUMMED},
        {"a.py": SUMMED.replace("x, y in batches", "x, y in batches[1:]") + SUMMED},
        ["a.py:11"],
    ),
    "one is repaired, and another comes beside it": (
        {"a.py": CARRIED},
        {"a.py": CARRIED_RIGHT + OTHER},
        ["a.py:24"],
    ),
    "a file is deleted, and another has a like mistake": (
        {"a.py": CARRIED},
        {"a.py": None, **PROGRAM},
        ["model.py:10"],
    ),
    "the model is broken": ({**PROGRAM, "model.py": MODEL}, PROGRAM, ["model.py:10"]),
    "another file stops cutting the state": (
        {**PROGRAM, "train.py": TRAIN + "    net.state = net.state.detach()\n"},
        PROGRAM,
        ["model.py:10"],
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change(repository, name):
    before, after, new = CHANGES[name]
    repository.commit(before)
    repository.write(after)
    assert repository.new() == new


def test_with_only_the_changed_file_named(repository):
    repository.commit({"train.py": TRAIN + SUMMED, "model.py": MODEL})
    repository.write({"model.py": BROKEN_MODEL})
    assert repository.new("model.py") == ["model.py:10"]
    repository.commit()
    repository.write({"model.py": "import os\n" + BROKEN_MODEL})
    assert repository.new("model.py") == []
