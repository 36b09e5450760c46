"""What it takes for a write to raise, or to make a backward raise."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.facts.events import GradientRead, Write, WriteKind
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Leaf, MaybeCopy, Node, Tensor, Unknown
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries import gaps
from autofix_backward.queries.assumptions import need_several_options, options_combine
from autofix_backward.queries.inplace import copies
from autofix_backward.queries.inplace.overwrites import Overwrite
from autofix_backward.queries.inplace.writers import written
from autofix_backward.queries.places import frames, locate
from autofix_backward.queries.premises import assume, least
from autofix_backward.queries.run import Run
from autofix_backward.syntax.names import names_in, writes


def of_overwrite(run: Run, found: Overwrite) -> Basis:
    node, saved, write, backward = found
    premises = run.premises
    ways = premises.arrivals(backward, node).items()
    basis = least([way | premises.has_graph(tensor, node) for tensor, way in ways] or [KNOWN])
    saver = locate(node.execution, node.site)
    if not saved.is_sure or copies.may_save_a_copy(run, found):
        basis |= assume(Kind.TYPE, saver, f"{saver.quoted} saves that very tensor", True)
    if _may_be_a_number(found):
        basis |= assume(Kind.TYPE, saver, f"{written(write).quoted} is a tensor", True)
    if saved.may_copy != write.may_copy:
        basis = basis.union(*(_no_copy(run, x) for x in (saved.may_copy, write.may_copy)))
    return basis | _path(run, write, node.time, [node.execution, backward.execution])


def of_leaf_write(run: Run, write: Write, leaf: Leaf) -> Basis:
    place = written(write)
    basis = write.basis | _path(run, write, write.time, []) | _grad_is_on(run, write)
    if step := write.may_copy:
        copy = locate(step.execution, step.site)
        basis |= assume(Kind.TYPE, copy, f"{copy.quoted} makes no copy", True)
    has_gradient = any(
        each.leaf is leaf and not each.only_tests
        for each in run.history.events(GradientRead, until=write.time)
    )
    if not has_gradient and (leaf.model or _may_be_frozen(run, write, leaf)):
        basis |= assume(Kind.MAKES_GRAPH, place, f"{place.quoted} requires grad", True)
    return basis


def of_part_write(run: Run, write: Write, split: Node) -> Basis:
    basis = write.basis | _grad_is_on(run, write) | _path(run, write, split.time, [])
    if write.may_copy and write.may_copy.execution.start > split.time:
        basis |= assume(Kind.TYPE, written(write), f"{written(write).quoted} is no copy", True)
    return basis | run.premises.has_graph(Tensor(split), split)


def _grad_is_on(run: Run, write: Write) -> Basis:
    """A caller that is out of sight may switch it off, unless the function needs it."""
    is_building = any(each.is_constructor for each in frames(write.execution))
    if run.start == MAIN or is_building or run.lifetimes.backwards:
        return KNOWN
    return assume(Kind.CALLER, written(write), "it runs with gradients on", True)


def _may_be_frozen(run: Run, write: Write, leaf: Leaf) -> bool:
    unread = (each for each in run.trace.gaps if each.time < write.time and each.is_for_effect)
    return any(leaf in gaps.leaves_within(run, each.values, each.time) for each in unread)


def _may_be_a_number(found: Overwrite) -> bool:
    """`scale *= 0.9` makes a new number, and arithmetic takes a number as well as a tensor."""
    target = found.write.target
    is_unread = isinstance(target, Unknown) and found.write.kind is WriteKind.AUGMENTED
    is_arithmetic = isinstance(found.node.site, ast.BinOp | ast.AugAssign)
    is_arithmetic = is_arithmetic or found.node.operation in ("mul", "div", "pow", "where")
    return is_unread and is_arithmetic and found.node.operation != "matmul"


def _no_copy(run: Run, step: MaybeCopy | None) -> Basis:
    if step is None or copies.gives_a_view(run, step):
        return KNOWN
    place = locate(step.execution, step.site)
    return assume(Kind.TYPE, place, f"{place.quoted} makes no copy", True)


def _path(run: Run, write: Write, since: int, needed: list[Execution]) -> Basis:
    built = [write.layer.execution] if write.layer else []
    needed = [write.execution, *needed, *built, *_rebinding(run, write, since)]
    if need_several_options(needed) or any(map(_is_picked_from_a_list, built)):
        return options_combine(written(write))
    return KNOWN


def _is_picked_from_a_list(built: Execution) -> bool:
    """`for kind in order: if kind == "relu": ...` is guessed anew for each layer."""
    loops = (each.syntax for each in built.passes() if isinstance(each.syntax, ast.For))
    items = names_in(*(each.target for each in loops))
    tests = (getattr(each.syntax, "test", None) for each in built.outwards() if each.guessed)
    return not items.isdisjoint(names_in(*filter(None, tests)))


def _rebinding(run: Run, write: Write, since: int) -> Iterator[Execution]:
    """The open branches whose other side could have given the name another tensor."""
    names = names_in(written(write).syntax)
    for each in run.history.started(since, write.time):
        is_open = each.guessed and each.frame is write.execution.frame and each.end < write.time
        if is_open and not names.isdisjoint(writes(each.syntax)):
            yield each
