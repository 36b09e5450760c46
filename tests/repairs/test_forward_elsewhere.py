"""A forward that has to run again lies in another function than the backward that needs it."""

import pytest

from tests.harness import checked
from tests.settings import DATA, HEADS, MODEL

TOKENS = """
  class Net(nn.Module):
      def __init__(self):
          super().__init__()
          self.table, self.out = nn.Embedding(9, 3), nn.Linear(3, 3)
-         self.mask = self.table(torch.tensor([0]))  # AB005

      def forward(self, ids):
          plain = self.table(ids)
+         self.mask = self.table(torch.tensor([0]))
          return self.out(plain + self.mask)

  net = Net()
  opt = torch.optim.SGD(net.parameters(), lr=0.1)
  for ids in torch.randint(1, 9, (3, 6)):
      opt.zero_grad()
      net(ids).pow(2).mean().backward()
      opt.step()
"""
KEPT = """
  class Cache:
      def propagate(self, x):
          self.vectors = model(x)

      def loss(self, y):
          return mse_loss(self.vectors, y)  # AB003

  cache, features = Cache(), torch.randn(6, 3)
  for epoch in range(2):
-     cache.propagate(features)
      for _, y in batches:
          opt.zero_grad()
+         cache.propagate(features)
          cache.loss(y).backward()
          opt.step()
"""
PASSED = """
  def fit(net, inputs, vectors):
      for _, y in batches:
          opt.zero_grad()
+         vectors = net(inputs)
          mse_loss(vectors, y).backward()  # AB003
          opt.step()

  def main(network):
      features = torch.randn(6, 3)
      for epoch in range(2):
          h = network(features)
          fit(network, features, h)

  main(model)
"""
LOSSES = """
  class Task:
      def build(self, x):
+         self.x = x
          h = trunk(x).tanh()
          self.first = left(h).pow(2).mean()
          self.second = right(h).abs().mean()

      def apply(self):
          opt.zero_grad()
          self.first.backward()
          opt.step()
          opt.zero_grad()
+         h = trunk(self.x).tanh()
+         self.second = right(h).abs().mean()
          self.second.backward()  # AB003
          opt.step()

  task = Task()
  for x, _ in batches:
      task.build(x)
      task.apply()
      print(task.second.item())
"""


def test_a_token_that_a_constructor_looks_up_follows_its_table():
    meant = {"plain + self.mask": "plain + self.table.weight[0]"}
    DATA.repairs(TOKENS, meant=meant, safe=True)


def test_a_method_that_keeps_its_result_is_called_in_every_step():
    MODEL.repairs(KEPT, meant={"cache.loss(y)": "mse_loss(model(features), y)"}, safe=True)


def test_a_callers_forward_is_repeated_by_the_names_of_the_parameters():
    MODEL.repairs(PASSED, meant={"mse_loss(vectors,": "mse_loss(net(inputs),"}, safe=True)


def test_a_loss_is_built_again_by_the_method_that_applies_it():
    again = "self.second = right(trunk(x).tanh()).abs().mean(); self.second.backward()"
    HEADS.repairs(LOSSES, meant={"self.second.backward()": again}, safe=True)


def test_a_transform_of_the_model_only_computes():
    MODEL.plus("x, y = batches[0]\n").repairs(
        """
        - slope = torch.vmap(torch.func.jacrev(model))(x)  # AB005
          for _ in range(3):
              opt.zero_grad()
        +     slope = torch.vmap(torch.func.jacrev(model))(x)
              slope.pow(2).mean().backward()
              opt.step()
        """,
        meant={"slope.pow": "torch.vmap(torch.func.jacrev(model))(x).pow"},
        safe=True,
    )


def test_a_helper_that_logs_the_result_after_its_backward_gets_no_new_one():
    MODEL.advises(
        """
        def apply_and_log(out, penalty, y):
            opt.zero_grad()
            (mse_loss(out, y) + penalty).backward()
            opt.step()
            print(out.mean().item())

        for x, y in batches:
            out = model(x)
            opt.zero_grad()
            out.exp().mean().backward()
            opt.step()
            penalty = out.square().mean()  # AB003
            apply_and_log(out, penalty, y)
        """
    )


ANOTHER_WAY = """\
    def other(self, x):
        h = trunk(x)
        self.first, self.second = left(h).mean(), right(h).mean()

    def apply("""


@pytest.mark.parametrize(
    ("setting", "program", "old", "new"),
    [
        (DATA, TOKENS, "plain + self.mask", "plain - self.mask"),
        (DATA, TOKENS, "plain + self.mask", "plain + self.mask[ids * 0]"),
        (DATA, TOKENS, "torch.tensor([0]))", "torch.tensor([0, 1])).mean(0)"),
        (MODEL, KEPT, "model(x)\n", "model(x)\n        self.last = self.vectors.detach()\n"),
        (MODEL, KEPT, "model(x)", "model(x + torch.randn(6, 3))"),
        (MODEL, PASSED, "        fit(", "        features = features * 2\n        fit("),
        (MODEL, PASSED, "opt.step()\n", "opt.step()\n    return vectors\n"),
        (MODEL, PASSED, "features, h)\n", "features, h)\n        fit(network, features, -h)\n"),
        (MODEL, PASSED, "features, h)\n", "features, h)\n        print(h.mean().item())\n"),
        (MODEL, PASSED, "fit(network, features, h)", "print(fit(network, features, h), h)"),
        (MODEL, PASSED, "\nmain(model)", "    return h\n\nmain(model)"),
        (HEADS, LOSSES, "    def apply(", ANOTHER_WAY),
        (HEADS, LOSSES, "    task.apply()", "    print(task.second.item())\n    task.apply()"),
    ],
)
def test_no_repeat_is_safe_where_it_may_compute_something_else(setting, program, old, new):
    text = "".join(f"{line[2:]}\n" for line in program.splitlines() if line[:1] != "+")
    assert text.count(old) == 1
    with checked({"train.py": setting.set_up + text.replace(old, new)}) as repairs:
        assert repairs.findings
        assert not any(fix.safe for each in repairs.findings for fix in each.fixes)


@pytest.mark.parametrize(
    ("residual", "is_safe"),
    [
        ("slope + model(x)[:, None]", True),
        ("slope * model(x)[:, None]", False),
        ("slope - torch.vmap(torch.func.jacrev(model))(x)", False),
        ("model(slope + model(x)[:, None])", False),
    ],
)
def test_a_derivative_follows_the_weights_where_it_is_a_term_of_an_equation(residual, is_safe):
    program = f"""
x, y = batches[0]
slope = torch.vmap(torch.func.jacrev(model))(x)
for _ in range(3):
    opt.zero_grad()
    ({residual}).pow(2).mean().backward()
    opt.step()
"""
    with checked({"train.py": MODEL.set_up + program}) as repairs:
        (finding,) = repairs.findings
        assert any(x.safe and "every step" in x.title for x in finding.fixes) == is_safe
