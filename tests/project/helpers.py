import json
import subprocess

from autofix_backward.findings import Edit


def write_tree(root, files):
    """Writes text exactly, without translating line ends."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def git(folder, *words, env=None):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words]
    done = subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True)
    return done.stdout


def replacing(source, old, new):
    start = source.text.index(old)
    return Edit(source.path, start, start + len(old), new)


def notebook(*cells, split=lambda text: text.splitlines(keepends=True), **dump):
    """A cell that starts with `## ` is Markdown."""
    document = {
        "cells": [
            {"cell_type": "markdown", "metadata": {}, "source": split(text)}
            if text.startswith("## ")
            else {
                "cell_type": "code",
                "metadata": {"source": ["a decoy"]},
                "outputs": [{"text": ['é "source": [\n'], "rate": 1e-07}],
                "source": split(text),
            }
            for text in cells
        ],
        "metadata": {"kernelspec": {"language": "python"}},
        "nbformat": 4,
    }
    return json.dumps(document, **{"indent": 1, "ensure_ascii": False, **dump}) + "\n"
