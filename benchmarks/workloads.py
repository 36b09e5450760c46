"""Inputs for the speed benchmark. One that grows gives the texts of its files for a size."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, islice

from benchmarks.programs import IMPORTS, generate
from benchmarks.programs.draft import block

SETUP = "model = nn.Linear(3, 3)\noptimizer = torch.optim.SGD(model.parameters(), lr=0.1)"
UPDATE = "optimizer.zero_grad()\nloss.backward()\noptimizer.step()"


def _correct_programs() -> Iterator[str]:
    return (program.code for program in map(generate, count()) if not program.faults)


def clean_script(lines: int) -> str:
    """Correct generated programs, one after the other, up to exactly this many lines."""
    text = ""
    for code in islice(_correct_programs(), lines):
        if (text + code).count("\n") <= lines:
            text += code
    return text + "\n" * (lines - text.count("\n"))


def _file(*parts: str) -> list[str]:
    return ["\n".join([IMPORTS, *parts, ""])]


def _loop(*body: str) -> str:
    return block("for x, y in batches", *body, UPDATE)


def _functions(size: int, body: str) -> list[str]:
    return _file(*(block(f"def train_{index}(batches)", SETUP, body) for index in range(size)))


def files(size: int) -> list[str]:
    return list(islice(_correct_programs(), size))


def functions_in_a_file(size: int) -> list[str]:
    return _functions(size, _loop("loss = F.mse_loss(model(x), y)"))


def lines_in_a_loop(size: int) -> list[str]:
    stages = (f"x{index + 1} = torch.tanh(model(x{index})) + x" for index in range(size))
    return _file(SETUP, _loop("x0 = x", *stages, f"loss = F.mse_loss(x{size}, y)"))


def findings_in_a_file(size: int) -> list[str]:
    return _functions(size, "loss = 0\n" + _loop("loss += F.mse_loss(model(x), y)"))


def branches_in_a_row(size: int) -> list[str]:
    branches = (
        block(f"if options.use_{index}", "x = model(x)") + "\n" + block("else", "y = y + x")
        for index in range(size)
    )
    loop = _loop(*branches, "loss = F.mse_loss(model(x), y)")
    return _file(block("def train(batches, options)", SETUP, loop))


def depth_of_calls(size: int) -> list[str]:
    """Each helper calls the next twice, so following every call takes 2 ** size steps."""
    helpers = (
        block(f"def level_{index}(x)", f"return level_{index + 1}(level_{index + 1}(x))")
        for index in range(size)
    )
    last = block(f"def level_{size}(x)", "return model(x)")
    return _file(SETUP, *helpers, last, _loop("loss = F.mse_loss(level_0(x), y)"))


SCALING = (
    (files, 100),
    (functions_in_a_file, 300),
    (lines_in_a_loop, 200),
    (findings_in_a_file, 20),
    (branches_in_a_row, 50),
    (depth_of_calls, 20),
)
