"""A scratch git repository."""

import os
import subprocess

from autofix_backward.cli.inputs import Inputs

_SETTINGS = ["user.name=A", "user.email=a@example.com", "protocol.file.allow=always"]

MODEL = """\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(3, 3)
        self.state = torch.zeros(2, 3)

    def forward(self, x):
        self.state = self.cell(x, self.state.detach())
        return self.state
"""
BROKEN_MODEL = MODEL.replace(".detach()", "")
TRAIN = """\
import torch
from model import Net

net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 2, 3):
    optimizer.zero_grad()
    net(x).sum().backward()
    optimizer.step()
"""


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *words, check=True, **env):
        command = ["git", *(word for each in _SETTINGS for word in ("-c", each)), *map(str, words)]
        own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env = {**own, "GIT_CONFIG_GLOBAL": os.devnull, **env}
        options = {"capture_output": True, "text": True, "check": check}
        return subprocess.run(command, cwd=self.path, env=env, **options)

    def write(self, files):
        """None deletes a file."""
        for name, text in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_bytes(text.encode())

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "A change")

    def analyse(self, *names, since="HEAD"):
        return Inputs([self.path / name for name in names or ["."]], new_since=since).analyse()

    def new(self, *names, since="HEAD"):
        """The file and line of each new finding. There must be some finding."""
        analysis = self.analyse(*names, since=since)
        assert not analysis.result.errors and (analysis.old or analysis.result.findings)
        spans = (finding.span for finding in analysis.result.findings)
        return [f"{span.path.relative_to(self.path).as_posix()}:{span.line}" for span in spans]
