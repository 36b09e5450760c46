"""Answers the editor's requests: code actions and hover."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from autofix_backward.engine.apply import certain_fix
from autofix_backward.lsp import messages
from autofix_backward.lsp.connection import Server
from autofix_backward.lsp.records import EditorEdit, Marker

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.autofix"
FIX_NOTEBOOK = f"notebook.{FIX_ALL}"
KINDS = [QUICK_FIX, FIX_ALL, FIX_NOTEBOOK]
APPLY = "autofix.applyEdit"

# A hover that comes late is worse than one that does not name the repairs.
HOVER_WAIT = 2.0


async def code_actions(
    ls: Server, params: types.CodeActionParams
) -> Sequence[types.CodeAction | types.Command]:
    state = ls.session.documents.state
    actions = await _actions(ls, params)
    if ls.session.documents.state != state:
        return []
    if ls.editor.takes_actions:
        return actions
    return [types.Command(x.title, APPLY, arguments=[x.edit, state]) for x in actions if x.edit]


async def apply(ls: Server, edit: types.WorkspaceEdit, state: str) -> None:
    """Runs a command that stands for a code action."""
    if not ls.editor.applies_edits:
        raise _failure("this editor takes no edits from a server: run `autofix apply`")
    if ls.session.documents.state != state:
        raise _failure("the text has changed since this repair was offered")
    result = await ls.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit))
    if not result.applied:
        raise _failure(result.failure_reason or "the editor did not apply the repair")


def _failure(cause: str) -> JsonRpcException:
    return JsonRpcException(cause, types.LSPErrorCodes.RequestFailed)


async def _actions(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, only = params.text_document.uri, params.context.only
    actions: list[types.CodeAction] = []
    markers = []
    if not only or _includes(only, QUICK_FIX):
        markers = await _with_fixes(ls, await _markers_at(ls, uri, params.range))
        for marker in markers:
            actions += await _quick_fixes(ls, marker)
    if not only and any(certain_fix(marker.finding) for marker in markers):
        action = types.CodeAction(messages.FIX_ALL, FIX_ALL, data=uri)
        actions.append(action if ls.editor.resolves_edits else await resolve(ls, action))
    for kind in (FIX_ALL, FIX_NOTEBOOK):
        if only and _includes(only, kind):
            action = await resolve(ls, types.CodeAction(messages.FIX_ALL, kind, data=uri))
            actions += [action] if action.edit else []
    return actions


async def resolve(ls: Server, action: types.CodeAction) -> types.CodeAction:
    """Builds fix-all's edit, from the text as it is now."""
    if action.edit or not isinstance(action.data, str):
        return action
    markers = await ls.session.markers()
    document = ls.session.documents.get(action.data)
    if document is None:
        return action
    cell = None if action.kind == FIX_NOTEBOOK else document.cell
    places = (marker.place for marker in markers)
    if any(place.path == document.path and cell in (None, place.cell) for place in places):
        changes = await ls.session.fix_all(document.path, cell)
        action.edit = _edit(ls, changes) if changes else None
    return action


async def hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    cursor = types.Range(params.position, params.position)
    markers = await _markers_at(ls, params.text_document.uri, cursor, whole_lines=False)
    if not markers:
        return None
    where = ls.session.documents.location(markers[0].place).range
    with suppress(TimeoutError):
        markers = await asyncio.wait_for(_with_fixes(ls, markers), HOVER_WAIT)
    kind = types.MarkupKind.Markdown if ls.editor.markdown else types.MarkupKind.PlainText
    pages = (messages.hover(marker, markdown=ls.editor.markdown) for marker in markers)
    return types.Hover(types.MarkupContent(kind, "\n\n---\n\n".join(pages)), where)


async def _markers_at(
    ls: Server, uri: str, where: types.Range, *, whole_lines: bool = True
) -> list[Marker]:
    """With `whole_lines`, a cursor in the indent is near enough."""
    markers = await ls.session.markers()
    documents = ls.session.documents
    document = documents.get(uri)

    def touches(marker: Marker) -> bool:
        own = documents.location(marker.place).range
        if whole_lines:
            return own.start.line <= where.end.line and where.start.line <= own.end.line
        return own.start <= where.end and where.start <= own.end

    return [
        marker
        for marker in markers
        if document
        and (marker.place.path, marker.place.cell) == (document.path, document.cell)
        and touches(marker)
    ]


async def _with_fixes(ls: Server, markers: Sequence[Marker]) -> list[Marker]:
    """Markers of one file. Where building the fixes fails, they come back as they were."""
    outcome = await ls.session.with_fixes(markers[0].place.path) if markers else None
    repaired = {marker.key: marker for marker in outcome.markers} if outcome else {}
    return [repaired.get(marker.key, marker) for marker in markers]


async def _quick_fixes(ls: Server, marker: Marker) -> list[types.CodeAction]:
    finding = marker.finding
    choices = [
        (messages.fix_title(finding, fix), changes, fix == finding.fixes[0])
        for fix, changes in marker.repairs
    ]
    if suppression := await ls.session.suppression(finding):
        choices.append((f"Suppress {finding.rule.code} on this line", suppression, False))
    return [
        types.CodeAction(
            title,
            QUICK_FIX,
            diagnostics=[ls.publisher.diagnostic(marker)],
            is_preferred=is_best,
            edit=_edit(ls, changes),
        )
        for title, changes, is_best in choices
    ]


def _edit(ls: Server, changes: Iterable[EditorEdit]) -> types.WorkspaceEdit:
    return ls.session.documents.edit(changes, versioned=ls.editor.versioned_edits)


def _includes(only: Sequence[str], kind: str) -> bool:
    """Kinds nest: `source` and `source.fixAll` both ask for `source.fixAll.autofix`."""
    return any(f"{kind}.".startswith(f"{asked}.") for asked in only)
