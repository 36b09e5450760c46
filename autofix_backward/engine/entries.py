"""Which files start a program that may differentiate. This reads text, and parses nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from autofix_backward.project.source import Source, SourceError, is_notebook
from autofix_backward.project.workspace import Project
from autofix_backward.rules import dispatch
from autofix_backward.syntax.backwards import is_other_framework, may_call_backward
from autofix_backward.syntax.overwrites import suspect_classes
from autofix_backward.syntax.scanning import calls

_TRANSFORMERS = re.compile(r"^\s*(?:lazy )?(?:import|from) (?:transformers|trl)\b", re.M)
_NEW_TRAINER = re.compile(r"^[^#>\n]*= *[\w.]*Trainer\(", re.M)
_IMPORT = re.compile(
    r"\n[ \t]*+(?=[fil])(?:lazy[ \t]+)?(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?"
    r"import\b[ \t]*(\([^)]*|(?:[^\n#;\\]++|\\\r?\n)*)"
)
_NAME = re.compile(r"#.*|\bas\s+\w+|([\w.]+)")
_RUNS_SOMETHING = re.compile(r"\n(?=\w)(?:if __name__|for |while |with |[\w.]++\()")
_KEEPS_A_RESULT = re.compile(r"\n\w[\w, ]* = [\w.]+\(")
_MOST_HOPS = 3


def differentiates(text: str) -> bool:
    """Whether the text calls for a PyTorch backward, itself or through a framework's loop."""
    found = (
        may_call_backward(text)
        or "def training_step" in text
        or ("def compute_loss" in text and "Trainer)" in text)
        or ("(BaseModel)" in text and "mmengine" in text)
        or ("ignite" in text and calls(text, "create_supervised_trainer"))
        or ("Trainer(" in text and _TRANSFORMERS.search(text) and _NEW_TRAINER.search(text))
    )
    return bool(found) and not is_other_framework(text)


def imported_names(text: str) -> Iterator[tuple[str, int]]:
    """Each name that may be a module, with the number of dots before it."""
    for dots, origin, names in _IMPORT.findall(f"\n{text}"):  # Quicker to find than `^`.
        if dots or origin:
            yield origin, len(dots)
        for name in filter(None, _NAME.findall(names)):
            yield f"{origin}.{name}".removeprefix("."), len(dots)


def imported_files(project: Project, path: Path) -> list[Path]:
    names = project.source(path).derived(_imported_names)
    found = dict.fromkeys(project.resolve(path, *name) for name in names)
    return [each for each in found if each and each.suffix == ".py"]


def _imported_names(source: Source) -> list[tuple[str, int]]:
    return list(dict.fromkeys(imported_names(source.text)))


def _differentiates(source: Source) -> bool:
    return differentiates(source.text)


class Reach:
    """Remembers which files lead to a backward."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._own: dict[Path, bool] = {}
        self._imports: dict[Path, list[Path]] = {}

    def has_backward(self, path: Path) -> bool:
        if path not in self._own:
            try:
                self._own[path] = self._project.source(path).derived(_differentiates)
            except SourceError:
                self._own[path], self._imports[path] = False, []
        return self._own[path]

    def imported_backwards(self, path: Path, until: Path | None = None) -> list[Path]:
        """The modules with a backward that it imports, or failing that, the nearest beyond."""
        seen, level = {path}, [path]
        found: list[Path] = []
        for _ in range(_MOST_HOPS):
            level = [each for importer in level for each in self._of(importer) if each not in seen]
            level = list(dict.fromkeys(level))
            seen.update(level)
            found += filter(self.has_backward, level)
            if found and until in (None, *found):
                break
        return found

    def _of(self, path: Path) -> list[Path]:
        if path not in self._imports:
            self._imports[path] = imported_files(self._project, path)
        return self._imports[path]


def is_script(project: Project, path: Path) -> bool:
    text = f"\n{project.source(path).text}"
    if is_notebook(path) or _RUNS_SOMETHING.search(text):
        return True
    # `history = fit(net)`. In a package, such a line only makes a logger or a constant.
    return not project.is_in_package(path) and bool(_KEEPS_A_RESULT.search(text))


def _runs_a_backward(project: Project, path: Path, reach: Reach) -> bool:
    return is_script(project, path) and bool(reach.imported_backwards(path))


def classes_to_try(project: Project, path: Path, reach: Reach) -> frozenset[str]:
    """The modules of a file that trains nothing, whose `forward` may write where it must not."""
    text = project.source(path).text
    found = suspect_classes(text)
    trains = found and (reach.has_backward(path) or _runs_a_backward(project, path, reach))
    return frozenset() if trains or not found or "torch" not in text else found


def find_entries(project: Project, paths: Sequence[Path]) -> list[Path]:
    reach = Reach(project)

    def starts_a_program(path: Path) -> bool:
        if reach.has_backward(path) or dispatch.text_rules(project, path):
            return True
        return _runs_a_backward(project, path, reach) or bool(classes_to_try(project, path, reach))

    return list(filter(starts_a_program, paths))
