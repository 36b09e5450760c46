import pytest

from autofix_backward.project import ruff

from .helpers import write_tree

SET = 'set `external = ["AB"]` under '


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"pyproject.toml": "[tool.black]"}, None),
        ({"pyproject.toml": "tool = 1"}, None),
        ({"ruff.toml": "[lint"}, None),
        ({"pyproject.toml": "[tool.ruff]"}, ("pyproject.toml", SET + "[tool.ruff.lint]")),
        ({"pyproject.toml": "[tool.ruff.lint]\nexternal = ['V', 'AB']"}, None),
        ({"ruff.toml": "external = ['AB']"}, None),
        ({"ruff.toml": "extend = 'ruff.toml'"}, ("ruff.toml", SET + "[lint]")),
        (
            {"ruff.toml": "lint.external = ['AB', 'V']", "src/.ruff.toml": ""},
            ("src/.ruff.toml", SET + "[lint]"),
        ),
        ({"ruff.toml": "lint.external = ['AB']", "src/ruff.toml": "extend = '../ruff.toml'"}, None),
        (
            {"ruff.toml": "lint.external = ['V']"},
            ("ruff.toml", 'add "AB" to `external` under [lint]'),
        ),
        (
            {".pre-commit-config.yaml": "- id: ruff-check"},
            ("pyproject.toml", SET + "[tool.ruff.lint]"),
        ),
    ],
)
def test_advice(tmp_path, files, expected):
    write_tree(tmp_path, {".git/HEAD": "", **files})
    assert ruff.advice(tmp_path / "src/a.py") == (
        expected and (tmp_path / expected[0], expected[1])
    )
