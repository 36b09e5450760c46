"""Builds findings from the text that they point at, so that no test depends on the engine."""

import json
from contextlib import chdir
from dataclasses import replace
from importlib.resources import files

from autofix_backward.findings import Edit, Finding, Fix, Rule, Span, Step
from autofix_backward.project.workspace import Project
from autofix_backward.report.contents import Contents
from autofix_backward.report.places import Places
from autofix_backward.report.records import json_record

SCHEMA = json.loads((files("autofix_backward.report") / "schema.json").read_text())


def read_report(text):
    """Every test reads `--format json` through this."""
    from jsonschema import Draft202012Validator  # Each run of tests/cli/marked.py would import it.

    report = json.loads(text)
    Draft202012Validator(SCHEMA).validate(report)
    return report


def notebook(*cells, **options):
    """Code cells, after one Markdown cell: the first is cell 2."""
    code = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": []}
    title = {"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}
    body = [title, *({**code, "source": cell.splitlines(keepends=True)} for cell in cells)]
    document = {"cells": body, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(document, **{"indent": 1, "ensure_ascii": False, **options}) + "\n"


class File:
    def __init__(self, folder, name, text):
        self.path = folder / name
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(text.encode())
        self.project = Project(folder)
        self.places = Places(self.project, folder)
        self.source = self.project.source(self.path)

    def report(self, findings, errors=()):
        with chdir(self.project.root):
            return read_report(json.dumps(json_record(Contents(self.project, findings, errors))))

    def edit(self, old, new, after=""):
        start = self.source.text.index(after + old) + len(after)
        return Edit(self.path, start, start + len(old), new)

    def span(self, text, after=""):
        edit = self.edit(text, "", after)
        return Span(self.path, *self.source.position(edit.start), *self.source.position(edit.end))

    def step(self, text, message, after=""):
        return Step(self.span(text, after), message)


RULE = Rule("AB001", "accumulated-loss", "error", "A summary.", "reuse", "has_reuse")
LOOP = """\
def train(loader):
    loss = 0
    seen = 0
    correct = 0
    for x, y in loader:
        loss += criterion(model(x), y)
        seen += len(x)
        loss.backward()
"""


def summed_loss(file, **changes):
    finding = Finding(
        RULE,
        file.span("loss", after="loader:\n        "),
        "`loss` still holds the last graph",
        "adds to the old sum",
        (
            file.step("criterion(model(x), y)", "makes the graph"),
            file.step("loss.backward()", "frees it"),
        ),
        (
            Fix(
                "start afresh",
                "Each batch stands alone.",
                (file.edit("+=", "=", after="loss "),),
                None,
            ),
        ),
    )
    return replace(finding, **changes)
