"""Moves an optimizer hook from an mmcv configuration's `custom_hooks` into `optimizer_config`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import libcst as cst

from autofix_codemods.codemod import Codemod, changes_of, transformed
from autofix_codemods.config_literals import RemoveHook, SetEntries, Style, has_names
from autofix_codemods.expressions import ReplaceExpression
from autofix_codemods.plans import Change, Declined
from autofix_codemods.source import Source
from autofix_codemods.statements import DeleteStatement, Entry, InsertStatements


@dataclass(frozen=True)
class HookMove:
    """Values are plain data, with `Code` at any depth."""

    index: int  # Of the hook in `custom_hooks`.
    entries: Mapping[str, object]  # To set in `optimizer_config`.
    inherited_hooks: Sequence[object] = ()  # Those that stay, if the file has no list of its own.
    unset_fp16: bool = False
    fp16_inherited: bool = False


class _Assignment(NamedTuple):
    statement: ast.stmt
    value: ast.expr


def move_hook(code: str, tree: ast.Module, plan: HookMove) -> list[Change]:
    """The sorted changes to the file's text."""
    source = Source(code, tree)
    return changes_of(source, _codemods(source, plan))


def _codemods(source: Source, plan: HookMove) -> Iterator[Codemod]:
    names = ("custom_hooks", "optimizer_config", "fp16", "_base_")
    hooks, config, fp16, _ = found = [_assignment(source, name) for name in names]
    last = max(filter(None, found), key=lambda each: source.range(each.statement))
    style = Style.of(source, source.range((hooks or config or last).value))
    added: list[Entry] = []
    about: list[str] = []

    if hooks:
        # A trial run collects the hook's comments, which the other edits need.
        transformed(source, [RemoveHook(source, hooks.value, plan.index, about)])
        yield RemoveHook(source, hooks.value, plan.index, [])
    else:
        added += style.assignment("custom_hooks", list(plan.inherited_hooks))
    comments = [cst.EmptyLine(comment=cst.Comment(text)) for text in about]

    if plan.entries and config:
        entries = SetEntries(source, config.value, plan.entries, style)
        if config is not last and has_names(plan.entries):
            # `cumulative_iters=steps` cannot move up, past `steps = 4`.
            if len(source.row(config.statement)) > 1:
                raise Declined("`optimizer_config` shares its line with another statement")
            excerpt = transformed(source, [entries], config.statement)
            line = excerpt.final(excerpt.line(config.statement))
            assert isinstance(line, cst.SimpleStatementLine)
            added += [*comments, line.with_changes(leading_lines=())]
            yield DeleteStatement(source, config.statement)
        else:
            yield entries
            first = source.row(config.statement)[0]
            yield InsertStatements(source, first, "before", comments, takes_over=True)
    elif plan.entries:
        added += [*comments, *style.assignment("optimizer_config", dict(plan.entries))]

    if plan.unset_fp16 and fp16 is None:
        added += style.assignment("fp16", None)
    elif plan.unset_fp16 and fp16:
        text = source.line(source.range(fp16.statement).end)["content"].rstrip()
        alone = source.starts_line(fp16.statement) and source.text(fp16.statement).endswith(text)
        if plan.fp16_inherited or fp16 is last or not alone:
            yield ReplaceExpression(source, fp16.value, "None")
        else:
            yield DeleteStatement(source, fp16.statement)
    yield InsertStatements(source, source.row(last.statement)[-1], "after", added)


def _assignment(source: Source, name: str) -> _Assignment | None:
    """The one statement that sets this name, which nothing else in the file may depend on."""
    statements = [
        statement
        for statement in source.tree.body
        for node in ast.walk(statement)
        # `{{_base_.lr}}` reads a base's value, and not the name.
        if isinstance(node, ast.Name) and node.id == name
        if name != "_base_" or isinstance(node.ctx, ast.Store)
    ]
    match statements:
        case []:
            return None
        case [ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value) as statement]:
            source.children(source.statement(source.range(statement)))
            return _Assignment(statement, value)
    raise Declined(f"`{name}` is used in several statements")
