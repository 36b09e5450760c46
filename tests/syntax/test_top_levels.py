"""An imported module's statement waits only if nothing can tell when it ran."""

from pathlib import Path

import pytest

from autofix_backward.project.source import Source
from autofix_backward.syntax.top_levels import TopLevel


@pytest.mark.parametrize(
    ("text", "waiting"),
    [
        ("def f(): pass\nclass C: pass\nNAMES = ['a', 'b']", {"f", "C", "NAMES"}),
        ("log = logging.getLogger(__name__)", {"log"}),
        ("net = nn.Linear(2, 2)\nweights = [torch.ones(2)]", set()),
        ("def f(): pass\nif old:\n    def f(): pass", set()),
        ("def register(f): pass\n@register\ndef f(): pass", {"register"}),
        ("class C(metaclass=Registry): pass", set()),
        ("class B:\n    def __init_subclass__(cls): pass\nclass C(B): pass", {"B"}),
    ],
)
def test_what_waits_until_it_is_used(text, waiting):
    assert set(TopLevel(Source.from_text(Path("module.py"), text)).deferred) == waiting
