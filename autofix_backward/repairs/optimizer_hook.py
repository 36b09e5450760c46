"""One mmcv hook in `optimizer_config` that does what the two were meant to do."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from autofix_backward.findings import Assumption, Edit, Fix
from autofix_backward.project.source import SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.queries.mmcv.config import UNKNOWN, Config, Setting, hooks_in, read_config
from autofix_backward.queries.mmcv.hooks import (
    HOOK_KEYS,
    OPTIMIZER_HOOKS,
    DuplicateHooks,
    HookKind,
    find_clash,
    hook_kind,
    hook_type,
    optimizer_hooks,
)
from autofix_backward.queries.places import Location
from autofix_backward.repairs.obligations import make_fix
from autofix_backward.repairs.repair import Obligation
from autofix_codemods.config_literals import Code
from autofix_codemods.optimizer_hook import HookMove, move_hook
from autofix_codemods.plans import Declined


def repairs(
    project: Project,
    config: Config,
    clash: DuplicateHooks,
    heirs: Sequence[Config],
    assumes: Sequence[Assumption],
) -> tuple[Fix, ...]:
    """Raises Declined, whose text completes "There is no automatic fix, because ..."."""
    if len(optimizer_hooks(config)) > 1:
        raise Declined("`custom_hooks` holds several optimizer hooks")
    name, fp16 = _single_hook(config, clash)
    current = {**(fp16 or {}), **_arguments(clash.first)}
    moved = _arguments(clash.second)
    if OPTIMIZER_HOOKS[name].scales_loss and "detect_anomalous_params" in current | moved:
        raise Declined(f"`{name}` does not take `detect_anomalous_params`")

    what = "the hook" if fp16 is None else "the hook and `fp16`"

    def fix(arguments: Mapping[str, Setting], variant: str) -> Fix:
        plan = _plan(config, clash, name, arguments, unset_fp16=fp16 is not None)
        return make_fix(
            f"move {what} into `optimizer_config`{variant}",
            f"one `{name}` calls backward, once per iteration{variant}",
            _edits(project, config, plan, arguments),
            assumes,
            _obligations(config, clash, heirs),
        )

    conflicts = ", ".join(
        f"`{key}`" for key in moved if not _same(moved[key], current.get(key, moved[key]))
    )
    if not conflicts:
        return (fix(moved | current, ""),)
    return (
        fix(current | moved, f", with the custom hook's {conflicts}"),
        fix(moved | current, f", with the default hook's {conflicts}"),
    )


def _single_hook(config: Config, clash: DuplicateHooks) -> tuple[str, Mapping[str, Setting] | None]:
    """The hook that can do it all, and the top-level `fp16` if it has to take that in."""
    first = hook_kind((clash.first and hook_type(clash.first)) or "OptimizerHook")
    second = hook_kind(hook_type(clash.second))
    if first is None or second is None:
        raise Declined("`optimizer_config` has a type of its own")
    wanted = HookKind(
        first.accumulates or second.accumulates, first.scales_loss or second.scales_loss
    )
    fp16 = config.merged.get("fp16")
    if fp16 and fp16.content is UNKNOWN:
        raise Declined("`fp16` is computed")
    # Beside a plain hook, the training script makes the right one from `fp16` by itself.
    folded = fp16.entries if fp16 and wanted != OPTIMIZER_HOOKS["OptimizerHook"] else None
    if folded is not None:
        wanted = HookKind(wanted.accumulates, scales_loss=True)
    return next(name for name, can in OPTIMIZER_HOOKS.items() if can == wanted), folded


def _arguments(hook: Setting | None) -> dict[str, Setting]:
    """`grad_clip=None` only spells out the default, and must not undo the other hook's."""
    return {
        key: value
        for key, value in ((hook and hook.entries) or {}).items()
        if key not in ("type", "priority") and value.content is not None
    }


def _comparable(value: Setting) -> object:
    """Equal for values that are equal, or computed alike."""
    if value.entries is not None:
        return {key: _comparable(entry) for key, entry in value.entries.items()}
    try:
        return value.literal()
    except ValueError:
        return ast.dump(value.node)


def _same(one: Setting, other: Setting) -> bool:
    return _comparable(one) == _comparable(other)


def _plan(
    config: Config,
    clash: DuplicateHooks,
    name: str,
    arguments: Mapping[str, Setting],
    unset_fp16: bool,
) -> HookMove:
    present = (clash.first and clash.first.entries) or {}
    inherited = config.inherited.get("optimizer_config")
    below = (inherited and inherited.entries) or {}
    entries: dict[str, object] = {}
    if name != ((clash.first and hook_type(clash.first)) or "OptimizerHook"):
        entries["type"] = name
    for key, value in arguments.items():
        if key in present and _same(value, present[key]):
            continue
        if key in below and value.entries is not None and _needs_delete(below[key], value, config):
            entries[key] = {"_delete_": True} | {
                k: _copy(v, config) for k, v in value.entries.items()
            }
        else:
            entries[key] = _copy(value, config)

    hooks = hooks_in(config.merged)
    index = next(index for index, hook in enumerate(hooks) if hook is clash.second)
    others = [] if "custom_hooks" in config.local else hooks[:index] + hooks[index + 1 :]
    return HookMove(
        index=index,
        inherited_hooks=[_copy(hook, config) for hook in others],
        entries=entries,
        unset_fp16=unset_fp16,
        fp16_inherited="fp16" in config.inherited or bool(config.unreadable),
    )


def _needs_delete(inherited: Setting, value: Setting, config: Config) -> bool:
    """Whether mmcv would refuse this dict over the inherited value, or mix the two."""
    own = config.local.get("optimizer_config")
    if own and own.entries and "_delete_" in own.entries and own.entries["_delete_"].content:
        return False
    return inherited.entries is None or not inherited.entries.keys() <= (value.entries or {}).keys()


def _copy(value: Setting, config: Config) -> object:
    """The author's own spelling, unless it comes from another file."""
    if value.entries is not None and not isinstance(value.node, ast.Name):
        return {key: _copy(entry, config) for key, entry in value.entries.items()}
    if value.source.path == config.source.path:
        return Code(Location(config.source, value.node).text)
    try:
        return value.literal()
    except ValueError as error:
        raise Declined(f"{error} in {value.source.path.name}") from None


def _edits(
    project: Project, config: Config, plan: HookMove, arguments: Mapping[str, Setting]
) -> tuple[Edit, ...]:
    path = config.source.path
    changes = move_hook(config.source.code, config.source.tree, plan)
    edits = tuple(Edit(path, *change) for change in changes)
    try:
        after = read_config(project.with_edits(edits), path)
    except SourceError as error:
        raise Declined(str(error)) from None
    if find_clash(after) or len(hooks_in(after.merged)) != len(hooks_in(config.merged)) - 1:
        raise Declined("the edited configuration would not have exactly one optimizer hook")
    # A name can have another value where it has moved to.
    result = _arguments(after.merged.get("optimizer_config"))
    for key in plan.entries.keys() & arguments.keys():
        if key not in result or not _same(result[key], arguments[key]):
            raise Declined(f"`{key}` would have another value in `optimizer_config`")
    return edits


def _obligations(
    config: Config, clash: DuplicateHooks, heirs: Sequence[Config]
) -> list[Obligation]:
    """That the edited file has one hook, with these arguments, is checked as it is written."""
    unread = "the rest of the configuration, which is out of sight,"
    if config.unreadable:
        unread = f"{config.unreadable[0]}, which cannot be read,"
    is_whole = not config.unreadable and clash.first is not None
    return [
        Obligation(is_whole, f"{unread} sets no `fp16`, and no `optimizer_config` that is needed"),
        *(
            Obligation(
                key not in heir.local and (key not in heir.merged or key in config.merged),
                f"{heir.source.path.name}, which inherits from this file and has its own "
                f"`{key}`, still gets the hook that it needs",
            )
            for heir in heirs
            for key in HOOK_KEYS
        ),
    ]
