"""CPU time and peak memory of `autofix check`, beside ruff, pyflakes and torch-preflight.

    python -m benchmarks.speed --corpus WHEELS --libraries WHEELS --scripts REPOSITORY...
    python -m benchmarks.speed --repositories REPOSITORY... [--record FOLDER]

WHEELS holds one folder for each unpacked wheel. The corpus is mostly code that trains nothing; the
libraries have much that does. Each REPOSITORY gets a row for its scripts; with --repositories, one
for all its code, without start-up.
Exits with 1 if a "must reach" or a scaling check fails.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from benchmarks import workloads

MOST_MEGABYTES = 250
GROWTH_ALLOWED = 15  # At ten times the size. Quadratic growth would give 100.
NOISE = 0.2  # Of the start-up time. A smaller difference from it cannot be measured.
PREFLIGHT_SAMPLE = 10  # Files.
CPU_LIMIT = 300  # Seconds for any one process.

# A child's peak memory starts at its parent's, so the parent that measures must be a small one.
MEASURE = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ, file_actions=quiet), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""  # noqa: E501


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float  # CPU time, of worker processes too.
    megabytes: float  # Of the largest process.

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


@dataclass(frozen=True)
class Row:
    name: str
    paths: Sequence[Path]
    must: float  # Times pyflakes's CPU time.
    aim: float
    aim_beside: str = "pyflakes"
    repeats: int = 3
    limits_memory: bool = False


def find(tool: str) -> str:
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return shutil.which(tool, path=folders) or sys.exit(f"{tool}: not found; install it")


def measure(command: Sequence[str], paths: Sequence[Path], repeats: int) -> Cost:
    """The cheapest of several runs: other work on the machine only ever adds time."""
    argv = [sys.executable, "-S", "-c", MEASURE, str(CPU_LIMIT), *command, *map(str, paths)]
    costs = []
    for _ in range(repeats):
        done = subprocess.run(argv, capture_output=True, text=True, check=True)
        code, seconds, megabytes = done.stdout.split()
        # Exit code 2 is for files in Python 2. A run that broke down must not pass for a fast one.
        if code not in ("0", "1", "2") or "Traceback (most recent call last)" in done.stderr:
            sys.exit(f"{command[0]} ended with {code} on {paths[0]}\n{done.stderr[-2000:]}")
        costs.append(Cost(float(seconds), float(megabytes)))
    return min(costs)


def in_turns(jobs: Sequence[tuple[Sequence[str], Sequence[Path]]], repeats: int) -> list[Cost]:
    """The cheapest run of each. They take turns, as a shared machine's speed drifts."""
    rounds = [[measure(*job, 1) for job in jobs] for _ in range(repeats)]
    return list(map(min, zip(*rounds, strict=True)))


def _mark(value: float, limit: float) -> str:
    return f"{limit:.3g}: {'met' if value <= limit else 'NOT MET'}"


def compare(row: Row, autofix: Sequence[str], preflight: str | None) -> bool:
    commands = autofix, [find("ruff"), "check", "--no-cache", "--isolated"], [find("pyflakes")]
    ours, ruff, pyflakes = in_turns([(each, row.paths) for each in commands], row.repeats)
    others = {"ruff": ruff, "pyflakes": pyflakes}
    print(f"{row.name}: autofix {ours}")
    for name, cost in others.items():
        _print_ratios(name, ours, cost)
    if preflight:
        files = sorted(file for path in row.paths for file in (*path.rglob("*.py"), path))
        files = [file for file in files if file.is_file()]
        sample = Random(0).sample(files, min(PREFLIGHT_SAMPLE, len(files)))
        theirs = measure([find(preflight), "check"], sample, 1)
        _print_ratios(f"torch-preflight ({len(sample)} files)", measure(autofix, sample, 3), theirs)

    must = ours.seconds / others["pyflakes"].seconds
    aim = ours.seconds / others[row.aim_beside].seconds
    print(f"  CPU: must reach pyflakes x {_mark(must, row.must)}; ", end="")
    print(f"aim for {row.aim_beside} x {_mark(aim, row.aim)}")
    if row.limits_memory:
        print(f"  MB: must reach {_mark(ours.megabytes, MOST_MEGABYTES)}")
    return must <= row.must and not (row.limits_memory and ours.megabytes > MOST_MEGABYTES)


def _print_ratios(name: str, ours: Cost, theirs: Cost) -> None:
    cpu, memory = ours.seconds / theirs.seconds, ours.megabytes / theirs.megabytes
    print(f"  {name:28} {theirs!s:20} autofix takes {cpu:.2f} x the CPU, {memory:.2f} x the memory")


def scales(
    workload: Callable[[int], list[str]], size: int, autofix: Sequence[str], scratch: Path
) -> bool:
    """Compares what `size` and ten times `size` cost beyond size 1, which is mostly start-up."""
    folders = {count: scratch / f"{workload.__name__}_{count}" for count in (1, size, 10 * size)}
    for count, folder in folders.items():
        folder.mkdir()
        for number, text in enumerate(workload(count)):
            (folder / f"train_{number}.py").write_text(text, "utf-8")
    command = [*autofix, "--jobs", "1"]
    base, small, large = in_turns([(command, [each]) for each in folders.values()], 3)
    time = (large.seconds - base.seconds) / max(small.seconds - base.seconds, NOISE * base.seconds)
    memory = (large.megabytes - base.megabytes) / max(small.megabytes - base.megabytes, 2)
    print(f"{workload.__name__.replace('_', ' '):24} {size}: {small}; {10 * size}: {large}", end="")
    print(f"; CPU x {time:.1f}, memory x {memory:.1f}; {_mark(max(time, memory), GROWTH_ALLOWED)}")
    return max(time, memory) <= GROWTH_ALLOWED


def rows(
    corpus: Path | None, libraries: Path | None, scripts: Sequence[Path], scratch: Path
) -> Iterator[Row]:
    if corpus:
        yield Row("corpus", [corpus], 0.25, 1, "ruff", repeats=2, limits_memory=True)
    if libraries:
        yield Row("libraries", [libraries], 1, 0.5, repeats=2)
    for repository in scripts:  # pyflakes passes over notebooks, so neither is given any.
        files = sorted(repository.rglob("*.py"))
        yield Row(f"{repository.name}, {len(files)} scripts", files, 3, 1.5, repeats=5)
    script = scratch / "train.py"
    script.write_text(workloads.clean_script(300), "utf-8")
    yield Row("one clean 300-line script", [script], 4, 2.5, repeats=9)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--corpus", type=Path, metavar="WHEELS")
    parser.add_argument("--libraries", type=Path, metavar="WHEELS")
    parser.add_argument("--scripts", type=Path, nargs="+", default=[], metavar="REPOSITORY")
    parser.add_argument("--preflight", metavar="COMMAND", help="the torch-preflight to run")
    parser.add_argument("--repositories", type=Path, nargs="+", default=[], metavar="REPOSITORY")
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="for each repository's JSON")
    options = parser.parse_args()
    for folder in options.repositories:
        if not any(folder.rglob("*.py")) and not any(folder.rglob("*.ipynb")):
            parser.error(f"{folder}: not a folder with scripts or notebooks")
    for folder in filter(None, (options.corpus, options.libraries, *options.scripts)):
        if not any(folder.rglob("*.py")):
            parser.error(f"{folder}: not a folder with scripts")
    autofix = [find("autofix"), "check"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.repositories:
            from benchmarks import repositories

            record = options.record or scratch
            return 0 if repositories.compare(options.repositories, record, scratch) else 1
        table = rows(options.corpus, options.libraries, options.scripts, scratch)
        met = [compare(row, autofix, options.preflight) for row in table]
        print("\nAt ten times the size:")
        met += [scales(*workload, autofix, scratch) for workload in workloads.SCALING]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
