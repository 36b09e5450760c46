"""Logs lines, backward calls and updates within a budget of time, and describes a crash."""

from __future__ import annotations

import sys
from _weakref import ref
from itertools import count

from .budget import SECONDS_PER_EVENT, Budget, seconds
from .calls import MODULE_CALL, CallRecorder
from .errors import error_kind, is_from_a_signal
from .files import is_own
from .graphs import damage, nodes_run, outputs_of, retains, roots_of, walk_graph, weights_of
from .names import NameFinder
from .tracing import TRACES_DIRECTLY, DirectTracer, LocalsReader
from .writes import WriteFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

    from .files import StackEntry, UserFiles


_IDLE_LINES = 300_000  # After so many lines without a graph, wait for the next backward.

_FIRST_LINES, _RECENT_LINES, _RECENT_CALLS = 2_000, 20_000, 1_000
_POLLED_WEIGHTS, _POLLED_LINES = 8, 64
_SCANS_KEPT = 4


class ThreadHistory:
    """One thread's history. Time is told by autograd's count of the nodes that it has made."""

    def __init__(self, torch: Any, files: UserFiles, write: Callable[..., None]) -> None:
        from collections import deque

        self._write = write
        self._files = files
        self._torch = torch
        # Without this private counter there are names and backward calls, but no lines.
        self._counts_nodes = hasattr(torch.autograd, "_get_sequence_nr")
        self._clock = torch.autograd._get_sequence_nr if self._counts_nodes else count().__next__
        self._first_lines: list[tuple[int, int, Any]] = []
        self._lines: deque[tuple[int, int, Any]] = deque(maxlen=_RECENT_LINES)
        self._calls: deque[dict[str, Any]] = deque(maxlen=_RECENT_CALLS)
        self._updates: deque[tuple[int, Any, Any]] = deque(maxlen=_RECENT_CALLS)
        self._watching = True
        self._marks: dict[int, int] = {}  # Where each frame was at the last backward.
        self._began = 0
        self._polled: list[tuple[Any, int]] = []
        self._polls_left = 0
        self._polled_at: tuple[StackEntry, ...] = ()
        self._budget = Budget(self._counts_nodes)
        self._failures: set[Any] = set()
        self._paused = self.in_backward = False
        variables = LocalsReader()
        self._names = NameFinder(torch, files, variables)
        self._recorder = CallRecorder(torch, files, variables)
        self._writes = WriteFinder(torch, files, variables, self._clock)
        variables.tracer = self._make_tracer()

    def _make_tracer(self) -> object:
        """These run for every call and every line of the user's, so their state is in cells."""
        files, clock = self._files, self._clock
        recorder, writes = self._recorder, self._writes
        in_place, stores = writes.functions, recorder.stores
        events = idle = since = 0
        place: tuple[str, int] | None = None

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal events
            events += 1
            code = frame.f_code
            if files[code.co_filename]:
                if recorder.is_on:
                    self._guarded(recorder.called, frame)
                return on_line
            if code.co_name == "_worker_loop":  # A DataLoader's process.
                self.sleep()
            elif recorder.is_on:
                caller = frame.f_back
                is_direct = caller and files[caller.f_code.co_filename] and not is_own(code)
                if is_direct or code.co_name == MODULE_CALL:
                    self._guarded(recorder.called, frame)
                if code.co_name in in_place:
                    self._guarded(writes.before_call, frame)
                if id(frame) in recorder.pending or id(frame) in writes.under_way:
                    frame.f_trace_lines = False
                    return on_end
            return None

        def on_end(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "return":
                if id(frame) in writes.under_way:
                    self._guarded(writes.after, frame)
                if id(frame) in stores.under_way:
                    self._guarded(stores.after, frame)
                if id(frame) in recorder.pending:
                    self._guarded(recorder.returned, frame, argument)
            return on_end

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal events, idle, since, place
            events += 1
            now = clock()
            if now != since:
                self._log(since, place)
                since, idle = now, 0
            if event == "line":
                place = frame.f_code.co_filename, frame.f_lineno
                if recorder.is_on:
                    recorder.lines.add(place)
                    if id(frame) in writes.under_way:
                        self._guarded(writes.after, frame)
                    if id(frame) in stores.under_way:
                        self._guarded(stores.after, frame)
                    if not recorder.backwards and stores.counts.get(place, 1):
                        self._guarded(stores.before_line, frame, place)
                    if writes.may_write(place):
                        self._guarded(writes.before_line, frame, place)
                if self._polls_left:
                    self._guarded(self._poll, frame)
                if frame.f_lasti < self._marks.get(id(frame), -1):
                    self._guarded(self._turn, frame)
                idle += 1
                if idle > _IDLE_LINES:
                    recorder.is_complete = False
                    self.sleep()
            elif event == "return":
                if recorder.is_on:
                    on_end(frame, event, argument)
                self._marks.pop(id(frame), None)
                caller = frame.f_back
                while caller is not None and not files[caller.f_code.co_filename]:
                    caller = caller.f_back
                place = None if caller is None else (caller.f_code.co_filename, caller.f_lineno)
            elif error_kind(argument[1]):
                self._guarded(self._raised, argument[1], argument[2], frame)
            return on_line

        direct = DirectTracer(files, on_call, on_line, on_end) if TRACES_DIRECTLY else None
        tracer = direct or on_call

        def wake(frames: Sequence[FrameType]) -> None:
            nonlocal idle, since, place
            if sys.gettrace() is None:  # A debugger or coverage tool keeps the slot.
                idle, since = 0, clock()
                place = (frames[-1].f_code.co_filename, frames[-1].f_lineno) if frames else None
                if direct:
                    direct()
                    return
                for frame in frames:
                    frame.f_trace = on_line
                sys.settrace(on_call)

        def sleep() -> bool:
            nonlocal events
            if sys.gettrace() is not tracer:
                return False
            sys.settrace(None)
            self._log(since, place)
            self._budget.credit -= events * SECONDS_PER_EVENT
            events = 0
            return True

        self.wake, self.sleep = wake, sleep
        return tracer

    def _guarded(self, method: Callable[..., None], *arguments: Any) -> None:
        """Charges the time, and keeps both a tensor subclass's hooks and our faults out of it."""
        start = seconds()
        try:
            with self._torch._C.DisableTorchFunction():
                method(*arguments)
        except Exception as error:  # The evidence is then thinner, and the program is as it was.
            if is_from_a_signal(error):
                raise
        if self._watching:
            self._budget.credit -= seconds() - start

    def pause(self) -> None:
        """For a stretch of library code that is slow to trace and makes no graph of the user's."""
        self._paused = self.sleep() or self._paused

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self.wake(self._files.frames(sys._getframe()))

    def before_backward(self, frame: FrameType) -> None:
        self._paused, self.in_backward = False, True
        self.sleep()
        if self._polls_left:
            self._guarded(self._poll, frame)
        self._marks, self._polls_left, self._began = {}, 0, self._clock()

    def after_backward(self, frame: FrameType, given: dict[str, Any], error: object) -> None:
        self.in_backward = False
        frames = self._files.frames(frame)
        if frames:  # With `create_graph`, the call itself makes nodes.
            self._log(self._began, (frames[-1].f_code.co_filename, frames[-1].f_lineno))
        stack = self._files.stack(frames)
        site, size = stack[-3:], self._began - self._calls[-1]["at"] if self._calls else 0
        self._recorder.is_on = self._budget.is_early(site)
        self._recorder.is_complete &= self._recorder.is_on
        self._watching = self._budget.settle(site, size)
        if self._recorder.is_on:
            self._guarded(self._recorder.differentiated, frame, given)
        if error is None:
            self._guarded(self._note, frame, frames, stack, given)
        elif error_kind(error):
            self._guarded(self._failed, error, frame, given)
        if self._watching:
            self.wake(frames)

    def _log(self, since: int, place: tuple[str, int] | None) -> None:
        """The nodes made from then until now belong to that line."""
        now, first = self._clock(), self._first_lines
        if now != since and place and self._counts_nodes:
            (first if len(first) < _FIRST_LINES else self._lines).append((since, now, place))

    def _note(
        self, frame: FrameType, frames: list[FrameType], stack: Any, given: dict[str, Any]
    ) -> None:
        frees = not retains(given)
        roots = roots_of(given)
        newest = max(map(self._born, roots), default=0) if self._counts_nodes else None
        call = {"at": self._clock(), "stack": stack, "frees": frees, "turn": None}
        call.update(newest=newest, watched=self._watching, library=self._library(frame))
        self._calls.append(call)
        if not self._watching:
            return
        edges, leaves = walk_graph(roots)
        key = "autofix freed" if frees else "autofix kept"
        for node in nodes_run(given, edges, leaves):
            node.metadata[key] = call
        self._name(frames)
        self._marks = {id(frame): frame.f_lasti for frame in frames}
        weights = [leaf.variable for leaf in leaves[:: len(leaves) // _POLLED_WEIGHTS + 1]]
        self._polled = [(ref(weight), weight._version) for weight in weights]
        self._polls_left, self._polled_at = _POLLED_LINES, stack

    def _library(self, frame: FrameType) -> str | None:
        """The function that asked for this backward, if it is not the user's."""
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith("torch."):
            frame = frame.f_back
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return None if self._files[code.co_filename] else f"{package}'s {name}"

    def _name(self, frames: list[FrameType]) -> int:
        """Marks each named node with its names, and returns the time."""
        now, stack = self._clock(), self._files.stack(frames)
        found: dict[Any, list[Any]] = {}
        for node, output, (depth, *name) in self._names.find(frames):
            found.setdefault(node, []).append((output, depth, stack[depth], *name))
        for node, names in found.items():
            scans = node.metadata.setdefault("autofix names", {})
            scans[now] = names
            if len(scans) > _SCANS_KEPT:
                del scans[next(iter(scans))]
        return int(now)

    def _turn(self, frame: FrameType) -> None:
        """A loop around the last backward has gone round. What has a name now is carried."""
        self._marks = {}
        now = self._name(self._files.frames(frame))
        for call in reversed(self._calls):
            if call["turn"] is not None or not call["watched"]:
                break
            call["turn"] = now

    def _poll(self, frame: FrameType) -> None:
        """Notices an update that no `Optimizer.step` makes: SAM's first step, `p -= lr * g`."""
        self._polls_left -= 1
        for reference, version in self._polled:
            weight = reference()
            if weight is not None and weight._version != version:
                self._updates.append((self._clock(), self._polled_at, None))
                self._polls_left = 0
                break
        if self._polls_left:
            self._polled_at = self._files.stack(self._files.frames(frame))
        else:
            self._polled = []

    def stepped(self, optimizer: Any, frame: FrameType) -> None:
        stack = self._files.stack(self._files.frames(frame))
        self._updates.append((self._clock(), stack, ref(optimizer)))
        self._polls_left, self._polled = 0, []
        if self._recorder.is_on:
            self._guarded(self._recorder.stepped, frame, optimizer)

    def observed(self) -> dict[str, Any]:
        return self._recorder.recording()

    def _born(self, node: Any) -> int:
        return int(node._sequence_nr())

    def _raised(self, error: object, passed: Any, frame: FrameType) -> None:
        """TorchScript's own `grad` does not go through the wrappers."""
        from traceback import walk_tb

        users = [each for each, _ in walk_tb(passed) if self._files[each.f_code.co_filename]]
        if "TorchScript" in str(error) and users == [frame]:
            self._failed(error, frame, None)

    def _failed(self, error: object, frame: FrameType, given: dict[str, Any] | None) -> None:
        frames = self._files.frames(frame)
        stack = self._files.stack(frames)
        if stack in self._failures:
            return
        self._failures.add(stack)
        now = self._name(frames)
        if given is None:
            roots = [(node, output) for node, output, _ in self._names.find(frames)]
        else:
            roots = [(t.grad_fn, t.output_nr) for t in outputs_of(given) if t.grad_fn]
        edges, leaves = walk_graph(node for node, _ in roots)
        numbers = {node: number for number, node in enumerate(edges)}
        calls = {id(call): call for call in self._calls}
        nodes = [self._describe(node, numbers, calls) for node in edges]
        owners = self._owners()
        for leaf in leaves:
            weight = leaf.variable
            nodes[numbers[leaf]].update(version=weight._version, owners=owners.get(id(weight), []))
        lines = [*self._first_lines, *self._lines]
        self._write(
            error=error_kind(error),
            message=str(error),
            at=now,
            reached=stack,
            library=self._library(frame),
            scripted=given is None,
            roots=[(numbers[node], output) for node, output in roots],
            nodes=nodes,
            calls=calls,
            writes=list(self._writes.found),
            observed=self.observed(),
            updates=[(at, where, weak and id(weak())) for at, where, weak in self._updates],
            lines=[(start, end, self._files[at[0]], at[1]) for start, end, at in lines],
        )

    def _describe(self, node: Any, numbers: dict[Any, int], calls: dict[int, Any]) -> Any:
        facts = node.metadata
        described = {
            "kind": node.name(),
            "born": self._born(node) if self._counts_nodes else None,
            "inputs": [(numbers[child], output) for child, output in node.next_functions if child],
            "damage": damage(node),
            "names": facts.get("autofix names", {}),
        }
        for verb in ("freed", "kept"):
            call = facts.get("autofix " + verb)
            if call is not None:
                calls[id(call)] = call
                described[verb] = id(call)
        return described

    def _owners(self) -> dict[int, list[int]]:
        owners: dict[int, list[int]] = {}
        optimizers = {id(weak()): weak() for _, _, weak in self._updates if weak and weak()}
        for identity, optimizer in optimizers.items():
            for weight in weights_of(optimizer):
                owners.setdefault(id(weight), []).append(identity)
        return owners
