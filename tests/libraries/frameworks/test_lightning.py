"""Lightning and Fabric, under the real library."""

from dataclasses import replace

import lightning  # noqa: F401  Each fork would import both again.
import pytest
import pytorch_lightning  # noqa: F401

from tests.harness import AS_BEFORE
from tests.settings import DATA, MODEL, SEPARATE_TOTAL

BASE = """
    import {package} as L

    class Base(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(3, 3)
            self.h = torch.zeros(6, 3)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)
"""
FIT = """\
net = Net()
loader = torch.utils.data.DataLoader(batches, batch_size=None)
L.Trainer(max_epochs=2, accelerator="cpu", barebones=True).fit(net, loader)
"""


def setting(package, *, has_trainer):
    based = DATA.plus(BASE.format(package=package))
    return replace(based, end=FIT) if has_trainer else replace(based, below=FIT)


LIGHTNING = setting("lightning", has_trainer=True)
everywhere = pytest.mark.parametrize(
    "lit",
    [
        pytest.param(LIGHTNING, id="lightning"),
        pytest.param(setting("pytorch_lightning", has_trainer=True), id="pytorch_lightning"),
        pytest.param(setting("lightning.pytorch", has_trainer=False), id="no trainer"),
    ],
)
FABRIC = MODEL.plus(
    """
    from lightning.fabric import Fabric

    fabric = Fabric(accelerator="cpu")
    model, opt = fabric.setup(model, opt)
    """
)


@everywhere
def test_what_training_step_returns_is_differentiated(lit):
    lit.repairs(
        """
          class Net(Base):
              def training_step(self, batch):
                  x, y = batch
        +         self.h = self.h.detach()
                  self.h = self.cell(x, self.h)  # AB002
                  return {"loss": mse_loss(self.h, y)}
        """,
        meant={"cell(x, self.h)": "cell(x, self.h.data)"},
        second="self.h = torch.zeros(6, 3)",
        safe=True,
    )


@everywhere
def test_a_plain_backward_in_automatic_mode_is_removed(lit):
    lit.repairs(
        """
          class Net(Base):
              def training_step(self, batch):
                  loss = mse_loss(self.cell(batch[0]), batch[1])
        -         loss.backward()  # AB007
                  return loss
        """,
        meant={"loss.backward()": "pass"},
        safe=True,
    )


@everywhere
def test_returning_the_loss_in_manual_mode_is_correct(lit):
    lit.accepts(
        """
        class Net(Base):
            def __init__(self):
                super().__init__()
                self.automatic_optimization = False

            def training_step(self, batch):
                loss = mse_loss(self.cell(batch[0]), batch[1])
                self.optimizers().zero_grad()
                self.manual_backward(loss)
                self.optimizers().step()
                return loss
        """
    )


def test_a_gan_in_manual_mode_gets_a_detached_sample():
    LIGHTNING.repairs(
        """
          class Net(Base):
              def __init__(self):
                  super().__init__()
                  self.automatic_optimization = False
                  self.critic = nn.Linear(3, 1)

              def configure_optimizers(self):
                  return [torch.optim.SGD(m.parameters(), lr=0.1) for m in (self.cell, self.critic)]

              def training_step(self, batch):
                  for_cell, for_critic = self.optimizers()
                  fake = self.cell(batch[0])
        -         gap = self.critic(fake).mean() - self.critic(batch[1]).mean()  # AB004
        +         gap = self.critic(fake.detach()).mean() - self.critic(batch[1]).mean()
                  for_critic.zero_grad()
                  self.manual_backward(gap)
                  for_critic.step()
                  for_cell.zero_grad()
                  self.manual_backward(-self.critic(fake).mean())
                  for_cell.step()
        """,
        meant={"critic(fake).mean() -": "critic(fake.data).mean() -"},
        safe=True,
    )


def test_a_cut_in_a_hook_after_each_batch_is_seen():
    LIGHTNING.accepts(
        """
        class Net(Base):
            def training_step(self, batch):
                self.h = self.cell(batch[0], self.h)
                return mse_loss(self.h, batch[1])

            def on_train_batch_end(self, *args):
                self.h = self.h.detach()
        """
    )


def test_a_cut_in_a_hook_before_each_epoch_is_too_rare():
    LIGHTNING.repairs(
        """
          class Net(Base):
              def training_step(self, batch):
        +         self.h = self.h.detach()
                  self.h = self.cell(batch[0], self.h)  # AB002
                  return mse_loss(self.h, batch[1])

              def on_train_epoch_start(self):
                  self.h = self.h.detach()
        """,
        meant={"cell(batch[0], self.h)": "cell(batch[0], self.h.data)"},
        second="self.h = torch.zeros(6, 3)",
        safe=True,
    )


def test_a_hook_at_the_start_runs_once_with_gradients_on():
    LIGHTNING.repairs(
        """
          class Net(Base):
              def on_train_start(self):
        -         self.penalty = self.cell.weight_ih.norm()  # AB005
        +         pass

              def training_step(self, batch):
        +         self.penalty = self.cell.weight_ih.norm()
                  return mse_loss(self.cell(batch[0]), batch[1]) + self.penalty
        """,
        meant={"+ self.penalty": "+ self.cell.weight_ih.norm()"},
        safe=True,
    )


def test_outputs_that_are_kept_for_the_end_of_the_epoch_leak():
    LIGHTNING.repairs(
        """
          class Net(Base):
              def on_train_epoch_start(self):
                  self.seen = []

              def training_step(self, batch):
                  loss = mse_loss(self.cell(batch[0]), batch[1])
        -         self.seen.append(loss)  # AB008
        +         self.seen.append(loss.detach())
                  return loss

              def on_train_epoch_end(self):
                  print(torch.stack(self.seen).mean().item())
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_plain_backward_beside_fabrics_is_removed():
    FABRIC.repairs(
        """
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
        -     loss.backward()  # AB007
              fabric.backward(loss)
              opt.step()
        """,
        meant={"loss.backward()": "pass"},
        safe=True,
    )


def test_fabric_differentiates_a_summed_loss():
    FABRIC.repairs(
        """
          loss = 0
          for x, y in batches:
        -     loss += mse_loss(model(x), y)  # AB001
        +     step_loss = mse_loss(model(x), y)
        +     loss += step_loss.item()
              opt.zero_grad()
        -     fabric.backward(loss)
        +     fabric.backward(step_loss)
              opt.step()
          print(float(loss))
        """,
        meant=SEPARATE_TOTAL,
        safe=True,
    )


def test_fabric_passes_on_a_needed_flag():
    FABRIC.accepts(
        """
        for x, y in batches:
            out = model(x)
            opt.zero_grad()
            fabric.backward(mse_loss(out, y), retain_graph=True)
            fabric.backward(out.abs().mean())
            opt.step()
        """
    )


CARRYING = """
class Cut(L.Callback):
    def on_train_batch_end(self, trainer, module, *args):
        module.h = module.h.detach()

class Net(Base):
    def training_step(self, batch):
        self.h = self.cell(batch[0], self.h)
        return mse_loss(self.h, batch[1])

    def {}
"""
MANUAL = LIGHTNING.plus(
    """
    class Manual(Base):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 3)
            self.automatic_optimization = False

        def configure_optimizers(self):
            return [torch.optim.SGD(x.parameters(), lr=0.1) for x in (self.cell, self.head)]
    """
)


@pytest.mark.parametrize(
    "hook",
    [
        "configure_callbacks(self): return Cut()",
        "setup(self, stage): self.trainer.callbacks.append(Cut())",
        "optimizer_step(self, *args): super().optimizer_step(*args); self.h = self.h.detach()",
        "optimizer_step(self, e, i, opt, closure): opt.step(closure); self.h = self.h.detach()",
        "optimizer_zero_grad(self, e, i, opt): opt.zero_grad(); self.h = self.h.detach()",
        "on_after_batch_transfer(self, batch, i): self.h = self.h.detach(); return batch",
    ],
)
def test_a_cut_in_any_hook_of_the_step_is_seen(hook):
    LIGHTNING.accepts(CARRYING.format(hook))


@pytest.mark.parametrize("toggled", ["self.toggled_optimizer(opt)", "opt.toggle_model()"])
def test_a_toggled_block_freezes_the_other_optimizers_weights(toggled):
    MANUAL.accepts(
        f"""
        class Net(Manual):
            def training_step(self, batch):
                _, opt = self.optimizers()
                with {toggled}:
                    code = self.cell(batch[0])
                    for _ in range(2):
                        opt.zero_grad()
                        self.manual_backward(mse_loss(self.head(code), batch[1]))
                        opt.step()
        """
    )


@pytest.mark.parametrize("rest", ["None, True", "inputs=list(self.head.parameters())"])
def test_manual_backward_hands_its_arguments_on(rest):
    MANUAL.accepts(
        f"""
        class Net(Manual):
            def training_step(self, batch):
                code = self.cell(batch[0])
                self.manual_backward(mse_loss(self.head(code), batch[1]), {rest})
                self.manual_backward(code.square().mean())
                for opt in self.optimizers():
                    opt.step()
                    opt.zero_grad()
        """
    )


@pytest.mark.parametrize("rest", ["", ", sync_grads=True"])
def test_what_fabric_gathers_keeps_the_graph(rest):
    FABRIC.accepts(
        f"""
        for x, y in batches:
            out = model(x)
            opt.zero_grad()
            fabric.backward(mse_loss(out, y), retain_graph=True)
            fabric.backward(fabric.all_gather(out{rest}).var())
            opt.step()
        """
    )


def test_a_loader_s_data_brings_its_graph_to_each_step():
    replace(LIGHTNING, end="").repairs(
        """
          class Net(Base):
              def training_step(self, batch):
                  return mse_loss(self.cell(batch[0]), batch[1])  # AB005

          teacher, inputs = nn.GRUCell(3, 3), torch.randn(8, 3)
        - targets = teacher(inputs)
        + with torch.no_grad():
        +     targets = teacher(inputs)
          net = Net()
          loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, targets))
          L.Trainer(max_epochs=2, accelerator="cpu", barebones=True).fit(net, loader)
        """,
        safe=True,
        meant={"teacher(inputs)": "teacher(inputs).detach()"},
    )
