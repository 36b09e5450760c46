"""`--verify`: records what each step trains, in a run that is made only to be compared.

Unlike the watcher, it changes the run. It seeds it, and takes the original program past its
crash by keeping every graph and a copy of every saved tensor.
"""

from __future__ import annotations

import atexit
import os
import sys

from .faults import FaultFinder, name_of, size_of, weight_names
from .graphs import retains, weights_of
from .reuse import entries, factors, shapes, weights_behind
from .training import has_gradient

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .files import UserFiles
    from .training import BackwardCall

RECORD = "AUTOFIX_RECORD"  # JSON: `folder`, and the fields of `verifying.records.Setup`.
STEPS_PAST = 4
_STEPS_PAST_A_SUM, _FEW_WEIGHTS = 32, 100_000  # Where it is cheap, see the sum printed.
_SEED = 20_180_424
_FOLD, _PROJECTIONS = 1021, 4
_RUN = "autofix run by"


class Recorder(FaultFinder):
    def __init__(self, torch: Any, files: UserFiles, setup: str) -> None:
        import json
        import random

        super().__init__(torch, files)
        self._setup = json.loads(setup)
        self._limit: int | None = self._setup["steps"]
        self._backwards: list[dict[str, Any]] = []
        self._updates: list[dict[str, Any]] = []
        self._loose: list[dict[str, Any]] = []  # The backwards since the last optimizer step.
        self._keys: dict[int, tuple[Any, str]] = {}  # Of what optimizers hold.
        self._loose_keys: dict[int, tuple[Any, str]] = {}
        self._dropouts: list[int] = []
        self._shapes: dict[str, int] = {}
        self._last_update: dict[int, int] = {}  # By weight: the number of backwards before it.
        self._sizes: list[tuple[Any, float]] = []
        self._modules: dict[int, Any] = {}
        self._inputs: dict[int, list[Any]] = {}
        self._undo: list[Any] = []
        self._is_outdated = False
        self._before: tuple[int, dict[str, Any]] = 0, {}  # A step's backwards and gradients.
        self._values: list[Any] = []  # Its weights, where they are held still.
        generator = torch.Generator().manual_seed(_SEED)
        self._basis = torch.randn(_PROJECTIONS, _FOLD, generator=generator) / _PROJECTIONS**0.5
        torch.manual_seed(_SEED)
        for seeded in filter(None, (random, _numpy_random())):
            seeded.seed(_SEED)
        torch.nn.modules.module.register_module_forward_pre_hook(self._before_forward)
        if self._setup["reading"]:
            torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack).__enter__()
        atexit.register(self.save)

    def _pack(self, tensor: Any) -> Any:
        return tensor.detach().clone(), tensor.detach(), tensor._version

    def _unpack(self, packed: Any) -> Any:
        copy, original, version = packed
        self._is_outdated |= original._version != version
        return copy

    def _before_forward(self, module: Any, inputs: Any) -> None:
        if not self._is_compiling():
            self.tell(self._note_forward, module, inputs)

    def _note_forward(self, module: Any, inputs: Any) -> None:
        """Where in a larger tensor each module's first input since the last backward lies."""
        self._modules[id(module)] = module
        if module.training and "Dropout" in type(module).__name__:
            self._dropouts.append(self._draws())
        given = inputs[0] if inputs and isinstance(inputs[0], self.torch.Tensor) else None
        if given is not None and given._base is not None and not given.requires_grad:
            place = [id(given._base), given.storage_offset(), given._base.stride(), given.shape, 0]
            self._inputs.setdefault(id(module), place)[-1] += 1

    def holds(self, weights: list[Any]) -> None:
        for weight in weights:
            self._key(weight)

    def _key(self, weight: Any) -> str:
        """A name that the same weight has in another run."""
        if id(weight) not in self._keys:
            self._keys[id(weight)] = weight, self._numbered(str(list(weight.shape)))
        return self._keys[id(weight)][1]

    def _loose_key(self, leaf: Any) -> str:
        """No optimizer gives these an order, so they go by their first value."""
        if id(leaf) not in self._loose_keys:
            kind = "weight" if isinstance(leaf, self.torch.nn.Parameter) else "input"
            name = self._numbered(f"{kind}{list(leaf.shape)}={size_of(leaf):.4g}")
            self._loose_keys[id(leaf)] = leaf, name
        return self._loose_keys[id(leaf)][1]

    def _numbered(self, name: str) -> str:
        self._shapes[name] = self._shapes.get(name, 0) + 1
        return f"{name}#{self._shapes[name]}"

    def before_backward(self, call: BackwardCall) -> None:
        self._note_update_by_hand()
        self.may_stop()
        super().before_backward(call)
        number, given = len(self._backwards), call.arguments
        keeps = retains(given)
        old = {node: node.metadata[_RUN] for node in call.nodes if _RUN in node.metadata}
        freed = {node for node, runs in old.items() if any(run["frees"] for run in runs)}
        site = str(self._backward)
        repeated = {node for node, runs in old.items() if any(run["site"] == site for run in runs)}
        new = (inputs for node, inputs in call.nodes.items() if node not in old)
        fresh = {id(getattr(child, "variable", None)) for inputs in new for child, _ in inputs}
        event = {
            "site": site,
            "step": self.steps,
            "empty": call.accumulates and not any(map(has_gradient, call.weights)),
            "loss": sum(float(each.detach().float().sum()) for each in call.outputs),
            "retains": keeps and not given.get("create_graph"),
            "accumulates": call.accumulates,
            "faulty": bool(freed),
            "failed": False,
            "repeated": len(repeated),
            "leftovers": self._has_leftovers(call),
            "weights": [self._keys[id(w)][1] for w in call.weights if id(w) in self._keys],
            "inputs": list(self._inputs.values()),
            "reused": [
                self._describe(node, role, old[node], call, fresh)
                for node, role in entries(call.nodes, call.roots, old).items()
            ],
        }
        self._backwards.append(event)
        self._inputs, self._is_outdated = {}, False
        run = {"site": site, "number": number, "frees": not keeps}
        weighing = factors(call.roots)
        for node in call.nodes:
            is_loss = call.accumulates and node in call.roots and shapes(node) == [[]]
            own = dict(run, is_loss=is_loss, is_factor=node in weighing)
            node.metadata.setdefault(_RUN, []).append(own)
        if self._setup["reading"]:
            given["retain_graph"] = True
        if self._setup["reading"] == "cut":
            self._undo = [node.register_prehook(_zeros) for node in freed | repeated]
        if self._setup["reading"] == "targets":
            born = {node for backward, node in self._setup["targets"] if backward == number}
            self._undo = [
                n.register_prehook(_zeros) for n in call.nodes if n._sequence_nr() in born
            ]
        if self._setup["reading"] == "derived" and not call.accumulates:
            given["create_graph"] = True
        if self._setup["reading"] == "cleared" and event["leftovers"]:
            for weight in call.weights:
                weight.grad = None

    def _describe(
        self, node: Any, role: str, runs: list[Any], call: BackwardCall, fresh: set[int]
    ) -> Any:
        behind, first = weights_behind(node), runs[0]
        is_updated = any(self._last_update.get(id(w), -1) > first["number"] for w in behind)
        is_applied = call.accumulates and not is_updated and any(map(has_gradient, behind))
        return {
            "node": node._sequence_nr(),
            "was_factor": first["is_factor"],
            "role": role,
            "first": first["number"],
            "outdated": is_updated,
            "counts_twice": role == "term" and first["is_loss"] and is_applied,
            "recurrent": any(id(weight) in fresh for weight in behind),
            "shapes": shapes(node),
            "weights": [self._keys[id(w)][1] for w in behind if id(w) in self._keys],
        }

    def _has_leftovers(self, call: BackwardCall) -> bool:
        """It runs through a network that has just stepped, to one with that step's gradients."""
        now = len(self._backwards)
        stepped = {id(w) for w in call.weights if self._last_update.get(id(w)) == now}
        others = (w for w in call.weights if id(w) in self._keys and id(w) not in stepped)
        return call.accumulates and bool(stepped) and any(map(has_gradient, others))

    def after_backward(self, call: BackwardCall, result: Any, error: object) -> None:
        while self._undo:
            self._undo.pop().remove()
        event = self._backwards[-1]
        event.update(failed=error is not None, faulty=event["faulty"] or self._is_outdated)
        if event["faulty"] and self._limit is None:
            is_sum = {each["role"] for each in event["reused"]} == {"term"}
            is_cheap = sum(weight.numel() for weight in call.weights) < _FEW_WEIGHTS
            past = _STEPS_PAST_A_SUM if is_sum and is_cheap else STEPS_PAST
            self._limit = self._progress + past * max(len(self._counts), len(self.optimizers), 1)
        if error is None:
            leaves = call.weights
            found = [w.grad if w.is_leaf else None for w in leaves] if call.accumulates else result
            sketches = zip(map(self._loose_key, leaves), map(self._sketch, found))  # noqa: B905
            self._loose.append(self._update(dict(sketches), by_hand=[]))
            self._sizes = [(weight, size_of(weight)) for weight in leaves]

    def _note_update_by_hand(self) -> None:
        for weight, size in self._sizes:
            if size_of(weight) != size:
                self._loose[-1]["by_hand"].append(self._loose_key(weight))
                self._last_update[id(weight)] = len(self._backwards)
        self._sizes = []

    @property
    def _progress(self) -> int:
        """Optimizer steps, and the updates by hand since the last one."""
        return self.steps + sum(bool(each["by_hand"]) for each in self._loose)

    def before_step(self, optimizer: Any) -> None:
        super().before_step(optimizer)
        weights = weights_of(optimizer)
        self._before = len(self._backwards), self._gradients(weights)
        self._values = [w.detach().clone() for w in weights] if self._setup["still"] else []

    def after_step(self, optimizer: Any) -> None:
        super().after_step(optimizer)
        weights = weights_of(optimizer)
        has_closure = self._before[0] != len(self._backwards)
        self._updates.append(
            self._update(self._gradients(weights) if has_closure else self._before[1])
        )
        self._loose, self._loose_keys, self._sizes = [], {}, []
        self._last_update.update((id(weight), len(self._backwards)) for weight in weights)
        for weight, value in zip(weights, self._values):  # noqa: B905
            weight.data.copy_(value)

    def _gradients(self, weights: list[Any]) -> dict[str, Any]:
        return {self._key(w): self._sketch(w.grad) for w in weights if w.requires_grad}

    def _update(self, gradients: dict[str, Any], **more: Any) -> dict[str, Any]:
        # Running statistics do not enter a training step's result.
        modules = (m for m in self._modules.values() if not hasattr(m, "running_mean"))
        buffers = [size_of(b) for m in modules for b in m._buffers.values() if b is not None]
        draws = hash((self._draws(), *self._dropouts))
        after = len(self._backwards)
        return dict(more, gradients=gradients, after=after, draws=draws, buffers=sum(buffers))

    def _draws(self) -> int:
        """Where the random generators stand."""
        states = [self.torch.get_rng_state().tolist(), sys.modules["random"].getstate()[1]]
        if self.torch.cuda.is_initialized():
            states.append(self.torch.cuda.get_rng_state().tolist())
        if _numpy_random():
            _, key, position, *_ = _numpy_random().get_state()
            states.append([*key.tolist(), position])
        return hash(tuple(map(tuple, states)))

    def _sketch(self, gradient: Any) -> list[float] | None:
        """Its length, how exact its type is, and projections that keep distances."""
        if gradient is None:
            return None
        torch, error = self.torch, self.torch.finfo(gradient.dtype).eps
        flat = gradient.detach().to_dense().resolve_conj()
        flat = (torch.view_as_real(flat) if flat.is_complex() else flat).flatten().float()
        folded = torch.nn.functional.pad(flat, (0, -len(flat) % _FOLD)).view(-1, _FOLD).sum(0)
        return [float(flat.norm()), error, *(self._basis * folded.cpu()).sum(1).tolist()]

    def may_stop(self) -> None:
        if self._limit is not None and self._progress >= self._limit:
            self.save(stopped=True)
            sys.stdout.flush()
            os._exit(0)  # Not through the program's handlers, which may save a checkpoint.

    def save(self, stopped: bool = False) -> None:
        self.tell(self._note_update_by_hand)
        self.tell(self.look_at_weights)
        if not (self._backwards or self._keys or self.broken):
            return  # A launcher, or a data loader.
        names = weight_names(self.torch)
        called = {id(w) for m in self._modules.values() for w in m._parameters.values()}
        uncalled = names.keys() - called
        known = (*self._keys.values(), *self._loose_keys.values())
        record = {
            "faults": self.tell(self.faults) or [],
            "backwards": self._backwards,
            "updates": self._updates,
            "loose": self._loose,
            "progress": self._progress,
            "names": {key: name_of(weight, names) for weight, key in known},
            "held": [key for weight, key in self._keys.values() if weight.requires_grad],
            "unused": [key for w, key in self._keys.values() if id(w) in uncalled],
            "seeded": self.torch.initial_seed() != _SEED,
            "stopped": stopped,
        }
        self.write(self._setup["folder"], record)


def _zeros(gradients: Any) -> Any:
    return tuple(None if each is None else each.new_zeros(each.shape) for each in gradients)


def _numpy_random() -> Any:
    """NumPy loads it on first use."""
    return getattr(sys.modules.get("numpy"), "random", None)
