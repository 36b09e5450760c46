"""Removes one of two backwards of a loss, and sees to the code that used its gradients."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property

from autofix_backward.facts.events import Update, Zeroing
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Backward, Tensor
from autofix_backward.queries.effects import blocks, duplicates, gradients, surroundings
from autofix_backward.queries.effects.gradients import GradientAccess, value_of
from autofix_backward.queries.gaps import leaves_within
from autofix_backward.queries.places import (
    Location,
    flow_in,
    frames,
    is_variable,
    locate,
    torch_name,
    unused_name,
    walk,
)
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import (
    Obligation,
    Plans,
    Repair,
    deleting,
    replacing,
    unproved,
    with_keyword,
)
from autofix_backward.syntax.calls import arguments, callee

_RETAINS, _CREATES, _CLIP = "retain_graph=True", "create_graph=True", "gradient_clip_val"
_ONLY_HERE = "make this call only where nothing else differentiates the loss: some runs may need it"


def is_automatic(backward: Backward) -> bool:
    return backward.framework is not None and not isinstance(backward.site, ast.Call)


class Deletion:
    def __init__(self, evidence: ReuseEvidence, needless: Backward, kept: Backward) -> None:
        self._evidence = evidence
        self._run, self._paths, self._lifetimes = evidence.run, evidence.paths, evidence.lifetimes
        self.statement = duplicates.statement_for(needless)
        self._source = self.statement.source
        self.needless = needless
        self.kept = kept

    @property
    def place(self) -> Location:
        if self.statement is self.needless.execution:
            return backward_location(self.needless)
        return locate(self.statement, self.statement.expression)

    @property
    def is_proved(self) -> bool:
        return any(each.is_proved for each in self.repairs())

    @property
    def advice(self) -> str:
        if not self._users:
            callers = duplicates.unseen_callers(self._paths, self.needless, self.kept)
            return _ONLY_HERE if self.is_needed or any(callers) else "remove this call"
        what = self._users[0].place.quoted
        if self.kept.framework == "Lightning" and is_automatic(self.kept):
            return (
                f"remove this call, and move {what} to `on_before_optimizer_step`, where the "
                "gradients exist; for one that the loss needs, use `torch.autograd.grad(..., "
                "retain_graph=True)`"
            )
        return (
            f"remove this call, and let {what} come after the other backward; for a gradient "
            "that the loss needs, use `torch.autograd.grad(..., retain_graph=True)`"
        )

    def repairs(self) -> Iterator[Repair]:
        if not blocks.stands_alone(self.needless) or self.is_needed:
            return
        users = self._users
        if not users:
            yield self._repair("", [], [])
        elif all(isinstance(each.syntax, ast.Attribute) for each in users):
            yield from self._as_derivative(users, _RETAINS)
        elif all(gradients.is_clip(self._paths, each.syntax) for each in users):
            yield from self._with_clipping(users)
        if users and not any(map(self._is_known_use, users)):
            unread = f"{users[0].place.quoted} does not need the gradients of this call"
            yield self._repair("", [], [unproved(unread)])

    @cached_property
    def _others(self) -> list[Backward | None]:
        return [other for _, _, other in duplicates.pairs(self._paths, self.needless)]

    @property
    def is_needed(self) -> bool:
        """On some path, or for some caller, it is the only backward of its loss."""
        return None in self._others

    @cached_property
    def _optimizer_calls(self) -> list[Execution]:
        """The author's own steps and zeroings of the optimizer that the framework steps."""
        history, frame = self._run.history, self.statement.frame
        if not is_automatic(self.kept):
            return []
        steps = history.events(Update, self.kept.time)
        optimizer = next((each.optimizer for each in steps if each.optimizer), None)
        times = [each.time for each in history.events(Update) if each.optimizer is optimizer]
        times += [each.time for each in history.events(Zeroing) if each.by is optimizer]
        return [
            each
            for each in self._run.trace.executions
            if optimizer and each.frame is frame and any(map(each.covers, times))
            if isinstance(each.syntax, ast.Expr)
            and callee(each.expression) in ("step", "zero_grad")
        ]

    @cached_property
    def _users(self) -> list[GradientAccess]:
        """What may depend on the needless call's gradients, on any path."""
        removed = set(walk([each.syntax for each in self._optimizer_calls]))
        found: dict[ast.expr, GradientAccess] = {}
        pairs = duplicates.pairs(self._paths, self.needless)
        for run, own, other in [(self._run, self.needless, self.kept), *pairs]:
            first, last = sorted((own, other or own), key=lambda each: each.time)
            for access in gradients.between(run, first, last):
                # What comes before a later duplicate keeps the gradients that it had.
                only_reads = isinstance(access.syntax, ast.Attribute) and not _is_written(access)
                is_spared = only_reads or gradients.is_clip(self._paths, access.syntax)
                depends = callee(access.syntax) != "zero_grad" if own is first else not is_spared
                if depends and access.syntax not in removed:
                    found.setdefault(access.syntax, access)
        return list(found.values())

    def _is_known_use(self, access: GradientAccess) -> bool:
        steps = {each.site for run in self._paths for each in run.history.events(Update)}
        is_clip = gradients.is_clip(self._paths, access.syntax)
        return not callee(access.syntax) or is_clip or access.syntax in steps

    def _repair(self, extra: str, plans: Plans, owed: Sequence[Obligation]) -> Repair:
        needless, kept, paths = self.needless, self.kept, self._paths
        removed = [self.statement, *self._optimizer_calls, *self._left_unused()]
        names = sorted({f"`{callee(each.expression)}()`" for each in self._optimizer_calls})
        title = "remove this call" + (f", with its {' and '.join(names)}" if names else "")
        others = [kept, *filter(None, self._others)]
        caller = next(duplicates.unseen_callers(paths, needless, kept), None)
        line = ""
        if caller:
            line = (
                f" on {caller.source.line_name(caller.syntax.lineno)} of {caller.source.path.name}"
            )
        hooks = gradients.hooks(paths) if needless.time < kept.time else []
        who = kept.framework or "the other call"
        return Repair(
            title + extra,
            f"the loss is differentiated once, by {who}",
            [*map(deleting, removed), *plans],
            [
                *owed,
                Obligation(
                    duplicates.run_together(needless, others)
                    and not duplicates.may_be_called_off(self._run, needless, kept),
                    f"{who} is meant to differentiate every loss that this call does",
                ),
                Obligation(
                    self._keeps_its_weight(), f"the loss is meant to count only as {who} weights it"
                ),
                Obligation(not caller, f"the caller{line} does not rely on this backward"),
                Obligation(not hooks, "nothing needs what a hook records during this call"),
                *(
                    unproved(f"{x.quoted} does not need the gradients of this call")
                    for x in self._wrappers_between()
                ),
            ],
            # Without the author's own step, the steps are counted differently.
            lambda x, _: duplicates.is_same_call(x, needless) or bool(self._optimizer_calls),
        )

    def _wrappers_between(self) -> Iterator[Location]:
        """What a decorator does once its function returns comes before the other backward."""
        needless, kept = self.needless, self.kept
        still_running = () if is_automatic(kept) else frames(kept.execution)
        for frame in frames(needless.execution) if needless.time < kept.time else ():
            if frame.function and frame not in still_running:
                lookup = self._evidence.actions.lookup
                yield from surroundings.unfollowed_wrappers(lookup, needless.execution, frame)

    def _keeps_its_weight(self) -> bool:
        """The other call takes the loss as it is; or this one's gradient is thrown away."""
        evidence = self._evidence
        is_dropped = not evidence.ownership.is_used(self.needless, evidence.leaves)
        is_whole = all(node.operation in ("add", "scale") for node in evidence.path)
        return is_whole or is_dropped or is_automatic(self.kept)

    def _left_unused(self) -> Iterator[Execution]:
        """`optimizer = self.optimizers()`, once its step is gone."""
        frame, removed = (
            self.statement.frame,
            {each.syntax for each in self._optimizer_calls},
        )
        for execution in self._run.trace.executions if removed else ():
            match execution.syntax:
                case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "optimizers"))):
                    if execution.frame is frame:
                        reads = flow_in(frame).reads_after(execution.syntax, name)
                        if reads and all(statement in removed for statement, _ in reads):
                            yield execution

    def _is_beside(self, access: GradientAccess) -> bool:
        return access.execution.frame is self.statement.frame

    def as_derivative(self, is_term: bool) -> Iterator[Repair]:
        """For a call that is made only for an input's gradient."""
        reads = [each for each in self._users if isinstance(each.syntax, ast.Attribute)]
        if reads and blocks.stands_alone(self.needless):
            call = self.place.quoted
            alone = unproved(f"{call} is meant only for that gradient, and not to train")
            meaning = (
                "the loss trains through the derivative" if is_term else "only the loss trains"
            )
            for repair in self._as_derivative(reads, _CREATES if is_term else _RETAINS):
                yield repair._replace(meaning=meaning, obligations=[alone])

    def _as_derivative(self, reads: Sequence[GradientAccess], flag: str) -> Iterator[Repair]:
        """`x.grad` becomes the result of `autograd.grad`, which leaves the weights' alone."""
        needless, statement, torch = self.needless, self.statement, torch_name(self.statement)
        targets = [getattr(each.syntax, "value", each.syntax) for each in reads]
        if len({ast.unparse(each) for each in targets}) > 1 or not torch:
            return
        if not all(self._is_beside(each) and not _is_written(each) for each in reads):
            return
        root, value = _written_loss(needless), value_of(self._run, statement, targets[0])
        if root is None or not isinstance(value, Tensor) or needless.time > self.kept.time:
            return
        loss, target = (locate(statement, x) for x in (root, targets[0]))
        name = unused_name(self._source, f"{target.text.rpartition('.')[2]}_grad")
        derivative = f"({name},) = {torch}.autograd.grad({loss.text}, {target.text}, {flag})"
        plans = [InsertionPoint(statement, "before").inserting(derivative)]
        plans += [replacing(each.place, name) for each in reads]
        lifetimes = self._lifetimes
        earlier = (each for each in lifetimes.backwards if each.time < needless.time)
        is_first = value.leaf not in self._evidence.lifetimes.leaves_of(*earlier)
        is_same = all(value_of(self._run, x.execution, targets[0]) is value for x in reads)
        is_input = is_first and is_same and value.leaf not in lifetimes.ownership.updates
        is_dropped = is_automatic(self.kept)
        owed = [
            Obligation(is_input, f"`{target.text}.grad` is meant to hold this gradient alone"),
            Obligation(is_dropped, f"{loss.quoted} is meant to train the weights once, not twice"),
        ]
        title = f"get the gradient of {target.quoted} from `torch.autograd.grad`"
        yield self._repair("", plans, owed)._replace(title=title)

    def _with_clipping(self, clips: Sequence[GradientAccess]) -> Iterator[Repair]:
        """Left where it is, it would clip nothing of this step."""
        clip, kept = clips[0], self.kept
        if clips[1:] or clip.execution.expression is not clip.syntax:
            return
        if not self._is_beside(clip) or not isinstance(clip.execution.syntax, ast.Expr):
            return
        if not is_automatic(kept):
            if blocks.statements_from(clip.execution, kept.execution) and blocks.stands_alone(kept):
                move = InsertionPoint(kept.execution, "after").repeating(clip.execution, move=True)
                unscaled = unproved("the gradients are unscaled before they are clipped")
                yield self._repair(", and clip after the other", [move], [unscaled])
        elif kept.framework == "Lightning":
            yield from self._clipping_by_the_trainer(clip)

    def _clipping_by_the_trainer(self, clip: GradientAccess) -> Iterator[Repair]:
        trainers = {call: x for x, call, _ in self._run.trace.calls if callee(call) == "Trainer"}
        match clip.syntax, list(trainers.items()):
            case ast.Call(_, [ast.Call(ast.Attribute(model, "parameters")), *rest], named), [
                (call, execution)
            ]:
                limits = [*rest, *(x.value if x.arg == "max_norm" else x for x in named)]
                is_set = any(not x.arg or x.arg.startswith("gradient_clip") for x in call.keywords)
                if is_set or len(limits) != 1:
                    return
                norms = [each.site for each in self._run.trace.clippings if each.by_norm]
                if isinstance(limits[0], ast.Constant) and clip.syntax in norms:
                    limit = locate(clip.execution, limits[0]).text
                    setting = with_keyword(locate(execution, call), _CLIP, limit)
                    plans = [deleting(clip.execution), setting]
                    claim = "the Trainer trains nothing but the weights that were clipped"
                    is_all = self._holds_all_weights(clip, model) and self._is_only_fit()
                    owed = [Obligation(is_all, claim)]
                    yield self._repair(", and let the Trainer clip", plans, owed)

    def _holds_all_weights(self, clip: GradientAccess, model: ast.expr) -> bool:
        value, lifetimes = value_of(self._run, clip.execution, model), self._lifetimes
        clipped = leaves_within(self._run, filter(None, [value]), clip.execution.end)
        reached = lifetimes.leaves(lifetimes.executed[self.kept])
        return reached <= clipped and reached <= lifetimes.ownership.updates.keys()

    def _is_only_fit(self) -> bool:
        return sum(callee(call) == "fit" for call in self._run.history.callees) == 1


def _written_loss(backward: Backward) -> ast.expr | None:
    """Of `loss.backward()`, `autograd.backward(loss)` or a helper's `differentiate(loss)`."""
    if backward.is_weighted or len(backward.outputs) != 1:
        return None
    call = duplicates.statement_for(backward).expression
    match backward.site:
        case ast.Call(ast.Attribute(loss), []):
            pass
        case ast.Call(_, [loss]) if is_variable(loss) and not backward.framework:
            pass
        case _:
            return None
    if call is backward.site:
        return loss
    given = arguments(call) if isinstance(call, ast.Call) else []
    is_passed_on = backward.execution.frame.scope.arguments.keys() == {getattr(loss, "id", "")}
    return given[0] if is_passed_on and len(given) == 1 else None


def _is_written(access: GradientAccess) -> bool:
    """`p.grad = None`, `p.grad *= 2` or `p.grad.data.zero_()`"""
    written = [
        each
        for each in ast.walk(access.execution.syntax)
        if isinstance(each, ast.Attribute | ast.Subscript)
        and (not isinstance(each.ctx, ast.Load) or getattr(each, "attr", "").endswith("_"))
    ]
    return any(_is_part_of(access.syntax, each) for each in written)


def _is_part_of(inner: ast.expr, outer: ast.expr) -> bool:
    while outer is not inner and isinstance(outer, ast.Attribute | ast.Subscript):
        outer = outer.value
    return outer is inner
