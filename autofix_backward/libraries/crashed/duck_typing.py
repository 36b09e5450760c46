"""Takes an object from a registry, a factory or a caller for one of the project's classes.

It goes by a member that the object is asked for: only so many classes have `update_critic`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import ARGUMENT, Unknown
from autofix_backward.facts.observations import Crash
from autofix_backward.facts.values import Call, Value
from autofix_backward.findings import KNOWN, Kind
from autofix_backward.interpreter import names
from autofix_backward.interpreter.choices import Key, UntakenBranch
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries import unread
from autofix_backward.libraries.crashed.counterparts import package_at
from autofix_backward.libraries.crashed.probes import is_in_constructor
from autofix_backward.libraries.frameworks import trainers
from autofix_backward.libraries.torch import modules, optimizers, tensor_methods
from autofix_backward.project.source import SourceError
from autofix_backward.syntax.keepers import FORWARDS
from autofix_backward.syntax.scanning import Definition, definitions

_INSTANCE = ("taken for", "an instance")  # A key of `parts` that no attribute or item has.
_OF_LIBRARIES = frozenset(
    ("train", "eval", "zero_grad", "state_dict", *FORWARDS, *dir(dict), *dir(list))
).union(modules.WALKS, optimizers.STEPS, trainers.METHODS, unread.REPORTING)
_MOST_CLASSES = 4


@dataclass(frozen=True)
class Search(Crash):
    """A crash that no program explains, with the files in which each member is defined."""

    trainers: frozenset[Path] = frozenset()  # Their steps are tried under other options.
    # The methods that lead to a backward; and those without arguments, beside weights.
    steps: Mapping[str, Sequence[Path]] = field(default_factory=dict, compare=False)
    getters: Mapping[str, Sequence[Path]] = field(default_factory=dict, compare=False)


def is_telling(name: str) -> bool:
    """Whether an object with this member is likely to be the project's own."""
    return name not in _OF_LIBRARIES and not tensor_methods.is_method(name)


def member(
    m: Machine, owner: Value, name: str, site: Syntax, search: Search, use: Callable[[Value], Value]
) -> Value | None:
    """What comes of using the instance that `owner` is taken for. None if there is none."""
    if not isinstance(owner, Unknown) or owner.is_plain:
        return None
    instance = owner.parts.get(_INSTANCE) or _instance(m, owner, name, site, search)
    if instance is None:
        return None
    with m.assuming(m.picks.get(instance, KNOWN)):
        return use(instance)


def _instance(m: Machine, owner: Unknown, name: str, site: Syntax, search: Search) -> Value | None:
    """The nearest class comes first, and each of the others gets a path of its own."""
    trains = name in search.steps
    if not (
        trains or (name in search.getters and owner.origin is ARGUMENT and is_in_constructor(m))
    ):
        return None
    paths = (search.steps if trains else search.getters)[name]
    keys = list(islice(_classes(m, paths, name, trains), _MOST_CLASSES))
    if not keys:
        return None
    forced = next(filter(m.choices.scenario.outcomes.get, keys), None)
    for key in () if forced else keys[1:]:
        m.choices.untaken[key, True] = UntakenBranch((key, True), {key: True}, True, trains)
    cls, path = forced or keys[0]
    package = package_at(m, Path(path))
    assert package
    text = f"`{owner.name}` is a `{cls}`" if owner.name else f"`{name}` is that of a `{cls}`"
    basis = m.assume(Kind.CALLER, site, text, is_weak=True)
    with m.assuming(basis):
        instance = m.call(names.member(m, package, cls), Call.unseen(site))
    if isinstance(instance, Unknown):
        return None
    owner.parts[_INSTANCE], m.picks[instance] = instance, basis
    return instance


def _classes(m: Machine, paths: Sequence[Path], name: str, trains: bool) -> Iterator[Key]:
    """Each one's name and file. A method that is running is not the one that it calls."""
    here = set(m.frame.module.source.path.parents)
    for path in sorted(paths, key=lambda each: -len(here.intersection(each.parents))):
        with suppress(SourceError):
            for code, cls in definitions(m.project.source(path).tree.body):
                if cls and code.name == name and code not in m.active:
                    if trains or _computes(code):
                        yield cls.name, str(path)


def _computes(code: Definition) -> bool:
    """`return self.weight` hands out a leaf, which may be kept."""
    last = code.body[-1]
    return isinstance(last, ast.Return) and not isinstance(last.value, ast.Attribute | ast.Constant)
