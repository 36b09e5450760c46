"""Sends each call that leaves the user's code to the model of what it calls."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection

from autofix_backward.facts.containers import Dict, Object, Seq
from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import Distribution, Tensor, Unknown, plain
from autofix_backward.facts.scopes import Class, Function, Module
from autofix_backward.facts.values import NONE, Bound, Call, Const, Count, Method, Value
from autofix_backward.interpreter.machine import Guide, Machine, Model
from autofix_backward.libraries import native, unread
from autofix_backward.libraries.frameworks import (
    caches,
    ignite,
    lightning,
    lightning_fit,
    lightning_methods,
    stateful,
    timm,
    trainers,
)
from autofix_backward.libraries.python import containers, functions
from autofix_backward.libraries.torch import (
    autograd,
    distributions,
    dtypes,
    grad_modes,
    module_tree,
    modules,
    optimizers,
    tensor_methods,
    tensors,
    torch_functions,
)
from autofix_backward.libraries.torch.memory import cuts
from autofix_backward.libraries.torch.nn import packed
from autofix_backward.libraries.torch.operations import OPERATIONS
from autofix_backward.project.source import Source

# The calls that differentiate, by their last name.
DIFFERENTIATING = frozenset("backward manual_backward update_params grad".split())
# Nothing that these return has a graph.
_PLAIN_PACKAGES = sys.stdlib_module_names | frozenset(
    """
    numpy scipy sklearn pandas matplotlib seaborn PIL cv2 yaml wandb mlflow tensorboardX tqdm
    gym gymnasium pygame skimage imageio h5py IPython omegaconf yacs
    """.split()
)
_NUMERIC_PACKAGES = frozenset("math statistics numpy scipy sklearn pandas matplotlib cv2".split())
_ORDINARY = frozenset(filter(tensor_methods.is_ordinary, OPERATIONS)) - distributions.DIFFERENTIABLE
_MODELLED = frozenset("torch lightning pytorch_lightning snntorch spikingjelly".split())
_DEVICES = ("torch.device", "torch.cuda.", "torch.backends.", "torch.manual_seed")
_NETWORKS = ("torchvision.models.", "timm.create_model", "torch.hub.load")
_OTHER_FUNCTIONS: dict[str, Model] = {
    "__import__": lambda m, call: m.unknown(),
    "contextlib.ExitStack": lambda m, call: grad_modes.ExitStack(),
    "apex.amp.scale_loss": trainers.scale,
    "apex.amp.initialize": trainers.apex_initialize,
    "apex.parallel.DistributedDataParallel": lambda m, call: modules.build(
        m, "DistributedDataParallel", call
    ),
    "deepspeed.initialize": trainers.deepspeed_initialize,
    "torch.multiprocessing.spawn": native.spawn,
    "torch.utils._pytree.tree_map": trainers.tree_map,
    "transformers.Trainer": trainers.new_trainer,
    "transformers.Seq2SeqTrainer": trainers.new_trainer,
}


class Torch:
    """The `Library` of the interpreter."""

    tries_weak = False

    def __init__(self) -> None:
        self._models: dict[str, Model] = {}

    def guide(self, entry: Module) -> Guide | None:
        return None

    def knows(self, package: str) -> bool:
        """Its model counts, even where its source lies in the project."""
        return package in _MODELLED

    def is_fully_known(self, instance: Object) -> bool:
        """Whether it has no attributes but those that the run has seen, and torch's own."""
        cls = instance.cls
        if cls is None:
            return modules.is_bare(instance)
        is_read = all(name.startswith("torch.nn.") for name in cls.libraries)
        return is_read and not cls.find("__getattr__")

    def is_plain(self, name: str) -> bool:
        return name.partition(".")[0] in _PLAIN_PACKAGES

    def is_inert(self, name: str, is_called: bool) -> bool:
        """It only chooses a device or a type of number."""
        last = name.rpartition(".")[2]
        if last in dtypes.FLOATS or last in dtypes.INTEGERS:
            return name.startswith("torch.") and not is_called
        return name.startswith(_DEVICES) and ".amp" not in name

    def function(self, m: Machine, name: str, call: Call) -> Value:
        model = self._models.get(name)
        if model is None:
            model = self._models[name] = self._model_of(name)
        return model(m, call)

    def _model_of(self, name: str) -> Model:
        package, last = name.partition(".")[0], name.rpartition(".")[2]
        if name in _OTHER_FUNCTIONS:
            return _OTHER_FUNCTIONS[name]
        if package == "torch" and not name.startswith(_NETWORKS):
            return torch_functions.model_of(name, last)
        if model := functions.FUNCTIONS.get(name) or functions.FUNCTIONS.get(f"*.{last}"):
            return model
        if package == last or package in _PLAIN_PACKAGES:
            may_vary = not last.startswith(("is", "exists"))
            if package in _NUMERIC_PACKAGES:
                return lambda m, call: cuts.through(m, plain(may_vary and m.pass_start > 0), call)
            return lambda m, call: plain(may_vary and m.pass_start > 0)
        return lambda m, call: self._third_party(m, name, last, call)

    def _third_party(self, m: Machine, name: str, last: str, call: Call) -> Value:
        if name.startswith(stateful.PACKAGES) and (known := stateful.function(m, name, call)):
            return known
        if name in timm.FACTORIES and (known := timm.create_model(m, call)):
            return known
        if name.startswith("ignite.") and (known := ignite.function(m, name, call)):
            return known
        if last == "__init__" and call.args:
            return self.method(m, call.args[0], last, call.given(call.args[1:]))
        is_network = name.startswith(_NETWORKS) or ("Model" in name and last == "from_pretrained")
        if caches.makes_model(name):
            model = unread.imported(m, name, call, True)
            if isinstance(model, Unknown):
                model.parts[caches.MARK] = NONE
            return model
        if name.startswith("transformers.") and not caches.CLASSES.isdisjoint(name.split(".")):
            return caches.build(m, call)
        value = unread.imported(m, name, call, is_network)
        if isinstance(value, Unknown) and value.is_layer:
            if last.endswith(trainers.CLASSES):
                value.parts[trainers.MARK] = NONE
            elif name.startswith(lightning.PACKAGES):
                lightning.note_instance(value, last, call)
        return value

    def method(self, m: Machine, receiver: Value, name: str, call: Call) -> Value:
        if type(receiver) is Tensor and name in _ORDINARY:  # The commonest method of all.
            return tensors.apply(m, name, call.given([receiver, *call.args]))
        if isinstance(receiver, Tensor):
            return self._tensor_method(m, receiver, name, call)
        if isinstance(receiver, Object):
            return self._object_method(m, receiver, name, call)
        if isinstance(receiver, Seq):
            known = packed.method(m, receiver, name, call) if packed.is_packed(receiver) else None
            return known or containers.sequence_method(m, receiver, name, call)
        if isinstance(receiver, Dict):
            return containers.dict_method(m, receiver, name, call)
        if isinstance(receiver, (Const, Count)):
            return containers.constant_method(m, receiver, name, call)
        if isinstance(receiver, grad_modes.ExitStack):
            return receiver.method(m, name, call)
        if isinstance(receiver, native.Native):
            return receiver.run(call)
        if isinstance(receiver, Function) and name == "__get__" and call.args:
            return Bound(receiver, call.args[:1])
        if isinstance(receiver, Function) and name == "cache_clear" and receiver.cache is not None:
            receiver.cache.clear()
            return NONE
        if isinstance(receiver, Class):
            if name == "apply":
                return autograd.custom_function(m, receiver, call)
            if name == "_make" and isinstance(given := call.get(0), Seq):
                return m.call(receiver, call.given(given.items))
            if name in ("from_config", "from_pretrained", "load_from_checkpoint"):
                return m.call(receiver, Call.unseen(call.site))
        return m.other_error(call.site)

    def _tensor_method(self, m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
        is_hand_written = name == "backward" and call.args and not call.discarded
        if (
            is_hand_written
            and isinstance(tensor, Unknown)
            and isinstance(m.execution.syntax, ast.Assign)
        ):
            return m.unknown()  # `gradient = layer.backward(gradient)`
        if known := lightning_methods.of_optimizer(m, tensor, name):
            return known
        if name in trainers.METHODS and isinstance(tensor, Unknown):
            if known := trainers.method(m, tensor, name, call):
                return known
        if name == "backward":
            return autograd.backward(m, call.given([tensor, *call.args]))
        if isinstance(tensor, Distribution) or name in distributions.DIFFERENTIABLE:
            return distributions.method(m, tensor, name, call)
        if isinstance(tensor, Unknown):
            return caches.model_method(m, tensor, name) or unread.method(m, tensor, name, call)
        return tensor_methods.method(m, tensor, name, call)

    def _object_method(self, m: Machine, receiver: Object, name: str, call: Call) -> Value:
        library = receiver.library
        known: Value | None = None
        if name.startswith("clip_grad"):  # FSDP's and Lightning's.
            optimizers.clip(m, name, call)
        if optimizers.is_optimizer(receiver):
            known = lightning_methods.of_optimizer(m, receiver, name)
            return known or optimizers.method(m, receiver, name, call)
        if library == optimizers.SCHEDULER and name == "step":
            return NONE
        if library == caches.CACHE:
            return caches.method(m, receiver, name, call)
        if library == modules.HANDLE:
            modules.remove_hook(receiver)
            return NONE
        if library == trainers.TRAINER:
            known = trainers.trainer_method(m, receiver, name, call)
        elif library == ignite.ENGINE:
            known = ignite.method(m, receiver, name, call)
        elif "optimizer" in receiver.hidden:
            known = trainers.deepspeed_method(m, receiver, name, call)
        elif stateful.neuron(library):
            known = stateful.method(m, receiver, name, call)
        elif receiver.cls and module_tree.is_module(receiver):
            known = lightning_methods.of_module(m, receiver, name, call)
        if known is None and module_tree.is_module(receiver):
            known = torch_functions.save(m, receiver, call) if name == "save" else None
            known = known or modules.method(m, receiver, name, call)
        if known is None and receiver.content is not None:
            known = self.method(m, receiver.content, name, call)
        return known or unread.inherited(m, receiver, name, call)

    def invoke(self, m: Machine, callee: Object | Tensor, call: Call) -> Value:
        if isinstance(callee, Unknown):
            return caches.invoke(m, callee, call, lambda given: self._unread(m, callee, given))
        if type(callee) is not Object:
            return m.unknown()
        if modules.is_bare(callee):  # The commonest call of all.
            return modules.forward(m, callee, call)
        if callee.library == autograd.FUNCTION and callee.cls:
            return autograd.custom_function(m, callee.cls, call)
        return modules.invoke(m, callee, call) if module_tree.is_module(callee) else m.unknown()

    def _unread(self, m: Machine, callee: Unknown, call: Call) -> Value:
        return unread.invoke(m, callee, call)

    def unread(self, m: Machine, function: Function, call: Call) -> Value:
        return unread.too_long(m, function, call)

    def prepare(self, m: Machine, instance: Object) -> None:
        """Makes a new instance of a user's class an instance of its library base too."""
        cls = instance.cls
        assert cls is not None
        for base in cls.libraries:
            last = base.rpartition(".")[2]
            if base.startswith("torch.optim.") and "lr_scheduler" not in base:
                instance.library = optimizers.OPTIMIZER
            elif base.startswith("torch.nn.") or stateful.neuron(base):
                instance.library = base if stateful.neuron(base) else last
                modules.start(instance)
            elif base.startswith("torch.autograd.") and last.endswith("Function"):
                instance.library = autograd.FUNCTION
            elif last in ("dict", "OrderedDict", "defaultdict"):
                instance.content = Dict()
            elif last in ("list", "deque"):
                instance.content = Seq("list", [])
        if trainers.is_trainer_class(cls):
            trainers.start_trainer(instance)
        elif not instance.library and cls.libraries:
            if cls.find("forward") or cls.find("training_step") or "Module" in cls.libraries[0]:
                instance.library = modules.MODULE
                modules.start(instance)

    def hooks(self, source: Source) -> Collection[str]:
        """The methods by which a class in this file may be one that a framework trains."""
        hooks = ("training_step", "compute_loss")
        return (*hooks, "forward") if "BaseModel" in source.code else hooks

    def is_driven(self, cls: Class) -> bool:
        """Whether a framework trains its instances, and calls backward for them."""
        return (
            lightning.is_module_class(cls)
            or trainers.is_trainer_class(cls)
            or trainers.is_engine_model_class(cls)
        )

    def drive(self, m: Machine, instance: Object, site: Syntax) -> None:
        if instance.library == trainers.TRAINER:
            m.call_method(instance, "train", Call(site, []))
        elif not lightning_fit.fit(m, NONE, Call(site, [instance])):
            trainers.train_engine_model(m, instance, site)

    def attribute(self, m: Machine, owner: Value, name: str, site: ast.expr) -> Value | None:
        if isinstance(owner, Tensor):
            known = tensor_methods.attribute(m, owner, name, site)
            if known is None and isinstance(owner, Distribution):
                return distributions.attribute(m, owner, name, Call(site, []))
            if known is None and type(owner) is Tensor:
                return Method(owner, name)
            return known
        if isinstance(owner, Object) and module_tree.is_module(owner):
            return modules.attribute(m, owner, name, site)
        if isinstance(owner, Object) and caches.is_cache(owner):
            caches.attribute(m, owner, name, site)
        return None

    def assign(self, m: Machine, owner: Tensor, name: str, value: Value, site: Syntax) -> bool:
        return tensor_methods.assign(m, owner, name, value, site)

    def operate(self, m: Machine, name: str, operands: list[Value], site: Syntax) -> Value:
        return tensors.operate(m, name, operands, site)

    def mutate(self, m: Machine, name: str, target: Tensor, value: Value, site: Syntax) -> None:
        tensor_methods.mutate(m, name, target, value, site)

    def overwrite(self, m: Machine, target: Unknown, value: Value, site: Syntax) -> None:
        tensor_methods.overwrite(m, target, value, site)
