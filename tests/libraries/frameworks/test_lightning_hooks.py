"""Record the hooks that the real Trainer calls, and compare them with those of the analysis."""

import inspect

import lightning as L
import pytest
from lightning.pytorch.core.hooks import CheckpointHooks, DataHooks, ModelHooks

from autofix_backward.interpreter.outline import Outline
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.libraries.dispatch import DIFFERENTIATING, Torch
from autofix_backward.libraries.unread import REPORTING
from autofix_backward.project.workspace import Project
from autofix_backward.queries.run import Explorer

pytestmark = pytest.mark.filterwarnings("ignore")

MODULE_HOOKS = {
    *(name for cls in (ModelHooks, DataHooks, CheckpointHooks) for name in vars(cls)),
    *"configure_callbacks configure_optimizers optimizer_step optimizer_zero_grad".split(),
    *"backward configure_gradient_clipping lr_scheduler_step training_step validation_step".split(),
} - {"configure_sharded_model"}  # It excludes `configure_model`.
HOOK = """
    def {name}(self, *args, **kwargs):
        calls.append(("{owner}", "{name}", torch.is_grad_enabled()))
        return super().{name}(*args, **kwargs)
"""
PROGRAM = """
import lightning as L
import torch

calls = []

class Base(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.automatic_optimization = {automatic}

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    def training_step(self, batch, index):
        loss = self.layer(batch).sum()
        if self.automatic_optimization:
            return loss
        self.manual_backward(loss)
        self.optimizers().step()

    def validation_step(self, batch, index):
        return None

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(1, 2))

    def val_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(1, 2))

class Net(Base):{module}

class Watcher(L.Callback):{callback}

L.Trainer(
    max_epochs=1,
    accelerator="cpu",
    callbacks=[Watcher()],
    num_sanity_val_steps={checks},
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(Net())
"""


def overrides(owner, cls, names):
    hooks = [x for x in sorted(names) if x[0] != "_" and inspect.isfunction(getattr(cls, x))]
    return "".join(HOOK.format(owner=owner, name=name) for name in hooks)


def recorded(text):
    variables = {"__name__": __name__}
    exec(text, variables)
    return variables["calls"]


def analysed(text, root):
    path = root / "train.py"
    path.write_text(text)
    project = Project(root)
    run = Explorer(
        project, project.source(path), Torch(), Outline(DIFFERENTIATING, REPORTING)
    ).paths(MAIN)[0]
    calls = run.modules[0].variables["calls"].items
    return [tuple(each.value for each in call.items) for call in calls]


@pytest.mark.parametrize("checks", [0, 2])
@pytest.mark.parametrize("automatic", [True, False])
def test_the_hooks_come_in_the_real_order_and_grad_mode(automatic, checks, tmp_path):
    text = PROGRAM.format(
        automatic=automatic,
        checks=checks,
        module=overrides("module", L.LightningModule, MODULE_HOOKS),
        callback=overrides("callback", L.Callback, vars(L.Callback)),
    )
    # The analysis runs its own number of epochs and batches.
    assert list(dict.fromkeys(analysed(text, tmp_path))) == list(dict.fromkeys(recorded(text)))
