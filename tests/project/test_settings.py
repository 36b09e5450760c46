import pytest

from autofix_backward.catalogue import RULES
from autofix_backward.project.settings import Settings, SettingsError

from .helpers import write_tree

ALL = {rule.code for rule in RULES} - {"AB901"}
TABLE = '# é\n[tool.autofix]\nignore = ["AB008"]\n'


def enabled(root, name="a.py", **flags):
    settings = Settings(root, **flags)
    return {rule.code for rule in RULES if settings.reports(rule, root / name)}


@pytest.mark.parametrize(
    ("table", "flags", "expected"),
    [
        ("", {}, ALL),
        ("select = []", {}, set()),
        ('select = ["AB001", "carried-state"]', {}, {"AB001", "AB002"}),
        ('select = ["ALL"]\nignore = ["ab00"]', {}, ALL - {f"AB00{n}" for n in range(10)}),
        ('select = ["AB001"]', {"select": ["AB002, AB003"]}, {"AB002", "AB003"}),
        ('ignore = ["AB008"]', {"select": ["AB008"]}, {"AB008"}),
        ('ignore = ["AB008"]', {"ignore": ["AB009"]}, ALL - {"AB008", "AB009"}),
        ('per-file-ignores = { "a.py" = ["AB001"], "b.py" = ["AB002"] }', {}, ALL - {"AB001"}),
        ("", {"per_file_ignores": ["*.py:AB001,AB002"]}, ALL - {"AB001", "AB002"}),
    ],
)
def test_choice_of_rules(tmp_path, table, flags, expected):
    write_tree(tmp_path, {"pyproject.toml": f"[tool.autofix]\n{table}\n"})
    assert enabled(tmp_path, **flags) == expected


def test_each_file_follows_the_nearest_table(tmp_path):
    write_tree(
        tmp_path,
        {
            "pyproject.toml": TABLE,
            "own/pyproject.toml": '[tool.autofix.per-file-ignores]\n"tests/" = ["AB001"]\n',
            "other/pyproject.toml": "[tool.ruff\n",
            "clone/.git/HEAD": "",
        },
    )
    assert enabled(tmp_path, "own/tests/deep/a.py") == ALL - {"AB001"}
    assert enabled(tmp_path, "other/a.py") == ALL - {"AB008"}
    assert enabled(tmp_path, "clone/a.py") == ALL


@pytest.mark.parametrize(
    "data", [TABLE.encode("utf-8-sig"), TABLE.replace("\n", "\r\n"), TABLE.rstrip()]
)
def test_however_it_was_saved(tmp_path, data):
    assert enabled(write_tree(tmp_path, {"pyproject.toml": data})) == ALL - {"AB008"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TABLE.replace("ignore", "ignroe"), "did you mean 'ignore'?"),
        (TABLE.replace("ignore", "per_file_ignores"), "did you mean 'per-file-ignores'?"),
        (TABLE.replace("ignore", "zzz"), "expected one of select, extend-select"),
        (TABLE.replace("AB008", "AB08"), "did you mean 'AB008'?"),
        (TABLE.replace("AB008", "graph-leek"), "did you mean 'graph-leak'?"),
        (TABLE.replace('["AB008"]', '"AB008"'), "ignore must be a list of strings"),
        (TABLE.replace("ignore", "per-file-ignores"), "must be a table"),
        (TABLE.replace("ignore", "exclude").replace("AB008", "!"), "exclude"),
        (TABLE.replace('"]', '"'), "not valid TOML"),
        (TABLE.replace("tool.", "tools."), "[tool.autofix]"),
        (TABLE.replace("autofix", "autofix-backward"), "[tool.autofix]"),
        (TABLE.encode("utf-16"), "saved as UTF-16"),
        (TABLE.encode("latin-1"), "line 1 is not valid UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, data, cause):
    with pytest.raises(SettingsError) as raised:
        Settings(write_tree(tmp_path, {"pyproject.toml": data}))
    assert str(raised.value).startswith(f"{tmp_path / 'pyproject.toml'}: ")
    assert cause in str(raised.value)


def test_a_mistake_in_a_flag_names_the_flag(tmp_path):
    with pytest.raises(
        SettingsError, match="--select: unknown rule 'AB0001'; did you mean 'AB001'"
    ):
        Settings(tmp_path, select=["AB0001"])
    with pytest.raises(SettingsError, match="--per-file-ignores: expected PATTERN:CODES"):
        Settings(tmp_path, per_file_ignores=["AB001"])
