"""Runs the interpreter alone, below the rules."""

import textwrap
from pathlib import Path

from autofix_backward.interpreter.outline import Outline
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.libraries.dispatch import DIFFERENTIATING, Torch
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.project.source import Source
from autofix_backward.project.workspace import Project
from autofix_backward.queries.run import Explorer

SET_UP = """\
import sys
import torch
from torch import nn

x = torch.randn(2, 2)
a, b = nn.Linear(2, 2), nn.Linear(2, 2)
a_opt, b_opt = torch.optim.SGD(a.parameters(), lr=0.1), torch.optim.SGD(b.parameters(), lr=0.1)
"""


def program(text):
    return SET_UP + textwrap.dedent(text)


def explorer(text):
    root = Path(__file__).parent
    source = Source.from_text(root / "imagined.py", text)
    project = Project(root).with_sources([source])
    return Explorer(project, source, Torch(), Outline(DIFFERENTIATING, REPORTING))


def runs(text):
    """Each path that is explored."""
    return explorer(program(text)).paths(MAIN)


def statement(event):
    return event.execution.source.lines[event.site.lineno - 1].strip()
