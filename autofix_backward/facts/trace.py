"""The record of one run: which statements ran, and what they stored, read and differentiated."""

from __future__ import annotations

import ast

from autofix_backward.facts.events import (
    Built,
    Clipping,
    Event,
    GradientStore,
    Load,
    ModeSwitch,
    OtherError,
    ParameterGroup,
    Segment,
    Store,
    Unscaling,
    Write,
)
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.graph import Computation, Cut, Node, Tensor
from autofix_backward.facts.values import Value


class Trace:
    def __init__(self) -> None:
        self.executions: list[Execution] = []
        self.lambdas: list[Execution] = []  # They have no statements.
        self.nodes: list[Node] = []
        self.stores: list[Store] = []
        self.loads: list[Load] = []
        self.events: list[Event] = []
        self.writes: list[Write] = []
        self.computations: list[Computation] = []
        self.in_place_layers: dict[Value, Built] = {}  # Those that have an `inplace` flag.
        self.cuts: list[Cut] = []
        self.clippings: list[Clipping] = []
        self.gradient_stores: list[GradientStore] = []
        self.unscalings: list[Unscaling] = []
        self.parameter_groups: list[ParameterGroup] = []
        self.mode_switches: list[ModeSwitch] = []
        self.other_errors: list[OtherError] = []
        self.segments: list[Segment] = []
        self.gaps: list[Gap] = []
        # Each call in the source, with its callee, or with its receiver if it is a method's.
        self.calls: list[tuple[Execution, ast.Call, Value]] = []
        self.watched: set[tuple[Execution, ast.AST]] = set()  # Calls replayed from a real run.
        self.gradients: set[Value] = set()  # What `.grad` gave: a later backward adds to it.
        self.missing: set[Value] = set()  # Attributes and entries that are known not to exist.
        self.dropped_cuts: list[tuple[Execution, Tensor]] = []  # `t.detach()` as a statement.
        self.entered: set[ast.AST] = set()  # The functions that ran.
        self.left_unread: list[str] = []  # The functions that took too long.
        self.has_training_loop = False
        self.gave_up = False
        self.repeated = 0  # Executions that did for one more part of a model what others had done.
        self.skipped = 0  # Executions that summaries stand for.
        self.is_summarised = False
        self.waived: set[ast.AST] = set()  # The untaken blocks that get no path, by their start.

    @property
    def is_whole(self) -> bool:
        """It has taken no shortcut."""
        return not (self.is_summarised or self.waived)

    @property
    def size(self) -> int:
        return len(self.executions) + self.skipped

    @property
    def cost(self) -> int:
        """What budgets count. It grows with a model's code, and not with its depth or width."""
        return len(self.executions) + self.skipped - self.repeated

    def release(self) -> None:
        """Breaks most of its cycles. The collector would take ten times as long to free it."""
        for frame in {each.frame for each in self.executions}:
            frame.scope.variables.clear()
            frame.scope.arguments.clear()
            frame.returned_at = frame.result = frame.receiver = None
        for computation in self.computations:
            computation.result.computed = ()
        for node in self.nodes:
            node.operands, node.saved, node.parents = (), (), []
        vars(self).clear()
