"""Measures what one keystroke costs the language server.

    python benchmarks/editor_latency.py            a generated 1,000-line script among 2,000 modules
    python benchmarks/editor_latency.py SCRIPT...  your own scripts, each within its project

A keystroke lengthens a statement at the top of the script, so every position below it moves.
The time runs until the diagnostics for that text arrive: the median, and the 90th percentile.
CPU time is that of the server and its workers. Go by it on a busy machine.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from autofix_backward.project.layout import absolute, find_root
from autofix_backward.project.reading import read_source

SAMPLES = 15
WORD, PAUSE = 4, 0.15  # Keys, and the seconds between them: 80 words a minute.
PACKAGES, MODULES = 40, 50
SCRIPT_LINES = 1000

NETWORK = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x):
        return x + self.layers(self.norm(x))


class Net{n}(nn.Module):
    def __init__(self, width, depth=4):
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.cell = nn.GRUCell(width, width)
        self.head = nn.Linear(width, 10)

    def forward(self, x, state):
        for block in self.blocks:
            x = block(x)
        state = self.cell(x, state)
        return self.head(state), state
"""

STAGE = """
from package{n}.module0 import Net{n}


def evaluate{n}(model, batches):
    model.eval()
    correct, seen, state = 0, 0, None
    with torch.no_grad():
        for x, labels in batches:
            logits, state = model(x, state)
            correct += (logits.argmax(dim=1) == labels).sum().item()
            seen += len(labels)
    return correct / seen


def train{n}(model, batches, optimizer, options):
    model.train()
    total, state = 0.0, None
    for step, (x, labels) in enumerate(batches):
        if options["noise"]:
            x = x + options["noise"] * torch.randn_like(x)
        logits, state = model(x, state)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        if options["penalty"]:
            loss = loss + options["penalty"] * state.square().mean()
        loss.backward()
        {cut}
        if step % options["accumulate"] == 0:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        total += loss.item()
        if step % 100 == 0:
            print(f"step {{step}}: {{loss.item():.3f}}")
    return total / len(batches)


def stage{n}(data, options):
    model = Net{n}(options["width"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=options["rate"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options["epochs"])
    best = 0.0
    for epoch in range(options["epochs"]):
        loss = train{n}(model, data["train"], optimizer, options)
        accuracy = evaluate{n}(model, data["test"])
        schedule.step()
        print(epoch, loss, accuracy)
        if accuracy > best:
            best = accuracy
            torch.save(model.state_dict(), "stage{n}.pt")
"""


class Sample(NamedTuple):
    wall: float
    cpu: float
    findings: int


def generate(root: Path) -> Path:
    """The script trains twenty imported networks in turn, and the last loop has a mistake."""
    (root / "pyproject.toml").touch()
    for n in range(PACKAGES):
        (root / f"package{n}").mkdir()
        (root / f"package{n}" / "__init__.py").touch()
        for module in range(MODULES):
            (root / f"package{n}" / f"module{module}.py").write_text(NETWORK.format(n=n))
    stages = range(SCRIPT_LINES // STAGE.count("\n"))
    cuts = ["state = state.detach()" if n != stages[-1] else "pass" for n in stages]
    script = root / "train.py"
    script.write_text(
        "import torch\n"
        + "".join(STAGE.format(n=n, cut=cuts[n]) for n in stages)
        + '\n\ndata, options = torch.load("data.pt"), torch.load("options.pt")\n'
        + "".join(f"stage{n}(data, options)\n" for n in stages)
    )
    return script


class Editor:
    """Types into one script, and waits for the real server's diagnostics."""

    def __init__(self, script: Path) -> None:
        self._uri, self._text = script.as_uri(), read_source(script).text
        self._version = 0
        self._published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
        self._client = LanguageClient("benchmark", "1")
        self._client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self._published.put_nowait(params)
        )

    async def start(self, root: Path) -> None:
        await self._client.start_io(sys.executable, "-P", "-m", "autofix_backward", "lsp")
        await self._client.initialize_async(
            types.InitializeParams(types.ClientCapabilities(), root_uri=root.as_uri())
        )
        self._client.initialized(types.InitializedParams())

    async def stop(self) -> None:
        await self._client.shutdown_async(None)
        self._client.exit(None)
        await self._client.stop()  # type: ignore[no-untyped-call]

    def open(self) -> None:
        item = types.TextDocumentItem(self._uri, "python", 0, self._text)
        self._client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def type(self) -> None:
        self._version += 1
        text = f"typed = '{'x' * self._version}'\n{self._text}"
        self._client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(self._version, self._uri),
                [types.TextDocumentContentChangeWholeDocument(text)],
            )
        )

    async def measure(self, change: Callable[[], None]) -> Sample:
        cpu, wall = cpu_below(os.getpid()), time.perf_counter()
        change()
        params = await self._published.get()
        while (params.uri, params.version) != (self._uri, self._version):
            params = await self._published.get()
        wall = time.perf_counter() - wall
        return Sample(wall, cpu_below(os.getpid()) - cpu, len(params.diagnostics))


def cpu_below(pid: int) -> float:
    """The CPU seconds of all the processes that this one has started, which only Linux tells."""
    threads = Path(f"/proc/{pid}/task")
    children = [int(x) for each in threads.glob("*/children") for x in each.read_text().split()]
    times = (each for child in children for each in Path(f"/proc/{child}/task").glob("*/schedstat"))
    return sum(int(x.read_text().split()[0]) for x in times) / 1e9 + sum(map(cpu_below, children))


async def idle() -> None:
    """Waits for the work that follows the diagnostics, such as the analysis of closed files."""
    before = -1.0
    while (now := cpu_below(os.getpid())) - before > PAUSE / 50:
        before = now
        await asyncio.sleep(PAUSE)


def show(name: str, samples: Sequence[Sample]) -> None:
    columns = (sorted(x.wall for x in samples), sorted(x.cpu for x in samples))
    cells = (f"{1000 * x[len(x) // 2]:9.0f}{1000 * x[len(x) * 9 // 10]:6.0f}" for x in columns)
    print(f"  {name:<28}{''.join(cells)}")


async def measure(script: Path, root: Path) -> None:
    editor = Editor(script)
    await editor.start(root)
    opening = await editor.measure(editor.open)
    print(f"  {f'findings: {opening.findings}':<28}{'wall ms':>9}{'90%':>6}{'CPU ms':>9}{'90%':>6}")
    show("opening", [opening])
    for name, earlier in (("a keystroke", 0), ("the last of a word's keys", WORD - 1)):
        samples = []
        for _ in range(SAMPLES):
            await idle()
            for _ in range(earlier):
                editor.type()
                await asyncio.sleep(PAUSE)
            samples.append(await editor.measure(editor.type))
        show(name, samples)
    await editor.stop()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scripts", nargs="*", type=absolute, metavar="SCRIPT")
    given = parser.parse_args().scripts
    with tempfile.TemporaryDirectory() as scratch:
        scripts = given or [generate(Path(scratch))]
        for script, root in [(script, find_root([script])) for script in scripts]:
            source = read_source(script)
            files = sum(1 for _ in root.rglob("*.py"))
            print(f"{script.relative_to(root)}: {len(source.lines)} lines, among {files} files")
            asyncio.run(measure(script, root))


if __name__ == "__main__":
    main()
