"""Tensors, and the autograd graph that the program builds from them. Each refers to the other."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum, auto
from operator import attrgetter
from typing import NamedTuple

from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.values import Value
from autofix_backward.findings import KNOWN

# Makes a named tuple of all its fields, in a third of its constructor's time.
record = tuple.__new__


class Storage:
    """The memory that a tensor shares with its views, with `detach()` and with `.data`."""

    __slots__ = ("gradient_of", "node", "version")

    def __init__(self, gradient_of: Leaf | None = None) -> None:
        self.version = 0  # The writes so far that autograd has counted.
        self.gradient_of = gradient_of
        self.node: Node | None = None  # Of the latest write that made one.


class MaybeCopy(NamedTuple):
    """A `reshape`, a `to` or an unknown index: it gives a view or a copy, as the data decides."""

    site: Syntax
    execution: Execution


class Cut(NamedTuple):
    """A value that is computed from a graph or a leaf, and does not lead back to it."""

    time: int
    site: Syntax
    execution: Execution
    how: str  # The name of the call or attribute, or `NO_GRAD`.
    source: Tensor
    node: Node | None  # The source's graph at that time.


NO_GRAD = "no_grad"


class Computation:
    """An operation that makes no node. These lead from a loss without a graph to where it went."""

    __slots__ = (
        "execution",
        "grad_enabled",
        "listed",
        "lost",
        "operands",
        "operation",
        "result",
        "site",
        "time",
    )

    def __init__(
        self,
        time: int,
        site: Syntax,
        execution: Execution,
        operation: str,
        operands: Sequence[Tensor],
        result: Tensor,
        grad_enabled: bool,
    ) -> None:
        self.time = time
        self.site = site
        self.execution = execution
        self.operation = operation
        self.operands = operands
        self.result = result
        self.grad_enabled = grad_enabled
        # The operands that need a gradient, each with its graph at that time.
        self.lost: list[tuple[Tensor, Node | None]] = []
        for each in operands:
            if each.node or (each.leaf and each.leaf.requires_grad):
                self.lost.append((each, each.node))
        self.listed: Value | None = None  # The container that held the operands.


FOREIGN = "foreign"  # A function of NumPy or its like.
STATE = "state_dict"
ASKS = "requires_grad"  # It makes a leaf of its operand.


class Tensor(Value):
    __slots__ = (
        "alias_of",
        "base",
        "computed",
        "cut_from",
        "cuts",
        "derivative_of",
        "is_data",
        "leaf",
        "may_copy",
        "node",
        "scalar",
        "split",
        "storage",
    )

    def __init__(self, node: Node | None = None, scalar: bool = False) -> None:
        self.node = node
        self.scalar = scalar
        self.leaf: Leaf | None = None
        self.storage: Storage | None = None  # Made by `memory`, when it is first needed.
        self.alias_of: Leaf | None = None  # The parameter that `p.data` or `p.detach()` aliases.
        self.base: Tensor | None = None  # Autograd knows it as a view of that tensor.
        self.may_copy: MaybeCopy | None = None  # The latest step that may have left the storage.
        self.split: Node | None = None  # Of the view from `chunk` or its kin that it is, or views.
        self.is_data = False  # It is `p.data` or a view of that, whose changes autograd misses.
        self.cut_from: Tensor | None = None
        self.cuts: tuple[Cut, ...] = ()  # Those that it is computed from, with no node between.
        self.computed: tuple[Computation, ...] = ()  # What made it, and then changed it in place.
        self.derivative_of: Backward | None = None  # It comes from this `grad`, without a graph.

    def memory(self) -> Storage:
        storage = self.storage
        if storage is None:
            storage = self.storage = self.leaf.storage if self.leaf else Storage()
        return storage

    @property
    def parameter(self) -> Leaf | None:
        """The leaf whose storage it has."""
        base = self.base
        return self.leaf or self.alias_of or (base.leaf if base else None)


def cuts_of(values: Iterable[Value]) -> tuple[Cut, ...]:
    """Those of a value that is computed from these: the first from each site."""
    found: tuple[Cut, ...] = ()
    for each in values:
        if isinstance(each, Tensor) and each.cuts and each.cuts is not found:
            sites = [cut.site for cut in found]
            found = (*found, *(x for x in each.cuts if x.site not in sites)) if found else each.cuts
    return found


class Distribution(Tensor):
    """Holds the graph of its arguments, but cannot be detached."""

    __slots__ = ()


class Origin(IntEnum):
    """In a computation, the later one prevails."""

    PLAIN = auto()  # Certainly no tensor: a string, a size, a NumPy array.
    COMPUTED = auto()
    ARGUMENT = auto()  # Given by a caller that is out of sight.
    UNDEFINED = auto()  # A name that a pasted fragment never defines.
    NUMBER = auto()  # The result of `.item()`, on which tensor methods fail.


# Python 3.11 takes as long to read a member from its enum as to call three functions.
PLAIN = Origin.PLAIN
COMPUTED = Origin.COMPUTED
ARGUMENT = Origin.ARGUMENT
UNDEFINED = Origin.UNDEFINED
NUMBER = Origin.NUMBER


class Unknown(Tensor):
    """May be a tensor, a model, or anything else. What is done to it decides."""

    __slots__ = (
        "is_by_name",
        "is_layer",
        "is_model",
        "is_network",
        "name",
        "ordinal",
        "origin",
        "owner",
        "parts",
        "shift",
        "term",
        "varies",
        "weights",
    )

    def __init__(
        self, origin: Origin = COMPUTED, varies: bool = False, term: Hashable = None
    ) -> None:
        self.node = self.leaf = self.alias_of = self.derivative_of = self.cut_from = None
        self.storage = self.base = self.may_copy = self.split = None
        self.scalar = self.is_data = False
        self.cuts = self.computed = ()
        self.origin = origin
        self.varies = varies  # It can be different in each pass of a loop.
        self.term = term  # Equal terms are equal values, once `shift` is added.
        self.shift = 0
        self.parts: dict[Hashable, Value] = {}  # The attributes and items seen so far.
        self.owner: Unknown | None = None  # The value that it is a part of.
        self.name = ""
        self.ordinal = 0  # Its position in what a loop iterates over.
        # What its making or its use has shown. Guesses are not kept here.
        self.is_model = False  # It has parameters, or is put into training mode.
        self.is_network = False  # It is a library's model: its parts are models too.
        self.is_layer = False  # It is an instance of a class, or a member of a module.
        self.is_by_name = False  # It was looked up by a name that is not in the source.
        self.weights: Tensor | None = None  # All its parameters, should it be a model.

    @property
    def is_plain(self) -> bool:
        return self.origin is PLAIN or self.origin is NUMBER


class Condition(Unknown):
    """A test whose outcome is chosen only when a branch needs it."""

    __slots__ = ("operands", "operator")

    def __init__(self, operator: str, operands: tuple[Value, ...]) -> None:
        Unknown.__init__(self, PLAIN)
        for each in operands:
            if isinstance(each, Unknown) and each.varies:
                self.varies = True
        self.operator = operator
        self.operands = operands


def plain(varies: bool = False) -> Unknown:
    return Unknown(PLAIN, varies)


class Leaf:
    """Trainable weights: one tensor, or all those of a model that cannot be read."""

    __slots__ = (
        "frozen_in",
        "is_parameter",
        "layer",
        "made_in",
        "model",
        "name",
        "part_of",
        "requires_grad",
        "storage",
        "unregistered_in",
    )

    def __init__(self, name: Hashable, made_in: Execution, model: Unknown | None = None) -> None:
        self.name = name  # The same in a run of the repaired program.
        self.made_in = made_in
        self.model = model
        self.layer = ""  # The class of torch.nn that it belongs to.
        self.requires_grad = True
        self.frozen_in: tuple[Execution, ...] = ()  # The statements that have turned that off.
        self.part_of: Leaf | None = None  # What updates that one updates this too.
        self.storage = Storage()
        self.is_parameter = model is not None  # An `nn.Parameter`, and no plain tensor.
        # A module and its attribute that hold it, though the module's `parameters()` left it out.
        self.unregistered_in: tuple[Value, str] | None = None

    @property
    def registered(self) -> bool:
        return self.is_parameter and self.unregistered_in is None

    @property
    def is_known(self) -> bool:
        return self.model is None or self.model.is_model


class Saved(NamedTuple):
    """A tensor that a node's backward needs as it was."""

    storage: Storage
    version: int
    role: str  # An argument's position, the name of a layer's parameter, or `OUTPUT`.
    parameter: Leaf | None
    may_copy: MaybeCopy | None
    is_sure: bool  # False if only an operand that may have no graph needs it, or it may be a copy.


OUTPUT = "output"


class Node:
    __slots__ = (
        "basis",
        "callee",
        "derivative_of",
        "execution",
        "foreign",
        "leaves",
        "oldest",
        "operands",
        "operation",
        "parents",
        "reaches_weights",
        "saved",
        "saves",
        "site",
        "time",
    )

    def __init__(
        self,
        time: int,
        site: ast.expr | ast.stmt,
        execution: Execution,
        operation: str,
        parents: list[tuple[Tensor, Node]],
        leaves: list[Leaf],
    ) -> None:
        self.time = time
        self.oldest = time  # The earliest time of a node at or behind it.
        self.site = site
        self.execution = execution
        self.operation = operation  # One of the kinds below, or the operation's own name.
        self.saves = False
        self.basis = KNOWN  # What it takes for this node to exist, given that its parents do.
        self.operands: Sequence[Tensor] = ()
        self.parents = parents  # A tensor changed in place gets a new node.
        self.leaves = leaves
        self.saved: Sequence[Saved] = ()  # Of the program's tensors. `saves` counts torch's too.
        self.callee: Unknown | None = None  # It exists only if this callee makes graphs.
        self.reaches_weights = False  # Some that are known to exist lie behind it.
        self.foreign = False  # An operand may have a graph that is out of sight.
        self.derivative_of: Backward | None = None

    @property
    def saved_weights(self) -> list[Leaf]:
        """Those that must not change. A callee that cannot be read is taken to save its own."""
        if self.callee:
            return self.leaves
        return [each.parameter for each in self.saved if each.parameter and each.is_sure]

    @property
    def may_be_loss(self) -> bool:
        """Its callee cannot be read, and is called as a loss is: `criterion(output, target)`."""
        callee = self.callee
        return callee is not None and not callee.is_model and len(self.operands) > 1


VIEW = "view"
LAYER = "layer"  # A call of a layer with weights, or of a callee that cannot be read.
LOSS = "loss"
UNSEEN = "unseen"  # The forward is not in the source.


class Backward:
    """A differentiation: `backward`, `autograd.grad`, or a framework's call."""

    __slots__ = (
        "creates_graph",
        "execution",
        "framework",
        "inputs",
        "is_weighted",
        "outputs",
        "retains",
        "returns",
        "roots",
        "site",
        "time",
    )

    def __init__(
        self, time: int, site: Syntax, execution: Execution, roots: list[tuple[Tensor, Node]]
    ) -> None:
        self.time = time
        self.site = site
        self.execution = execution
        self.roots = roots
        self.outputs: Sequence[Tensor] = ()  # All that it is given, with a graph or without.
        self.retains = False
        self.creates_graph = False
        self.is_weighted = False  # It is given a gradient to start from.
        self.returns = False  # It is `autograd.grad`.
        self.inputs: Sequence[tuple[Tensor, Node | None]] | None = None
        self.framework: str | None = None

    @property
    def is_part_of_forward(self) -> bool:
        """It returns a derivative with a graph, for a later backward to go through."""
        return self.returns and self.creates_graph and self.retains

    @property
    def place(self) -> tuple[Syntax | None, ...]:
        """The call, and the calls that led to it."""
        calls = dict.fromkeys(execution.frame.call for execution in self.execution.outwards())
        return (self.site, *calls)


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and all that lie behind them."""
    found = set(nodes)
    pending = list(found)
    while pending:
        for _, parent in pending.pop().parents:
            if parent not in found:
                found.add(parent)
                pending.append(parent)
    return found


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """Parents come before their children."""
    return sorted(nodes, key=attrgetter("time"))
