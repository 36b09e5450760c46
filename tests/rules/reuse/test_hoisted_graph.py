"""AB005: a tensor with a graph that is built once, and used in every step."""

import pytest

from tests.harness import checked
from tests.settings import DATA, MODEL

TEACHER = MODEL.plus("teacher = nn.Linear(3, 3)\ninputs = torch.randn(6, 3)\n")
WEIGHT = DATA.plus(
    """
    p = torch.ones(3, requires_grad=True)
    opt = torch.optim.SGD([p], lr=0.1)
    """
)


def test_what_the_optimizer_updates_is_computed_in_each_step():
    MODEL.repairs(
        """
        - penalty = model[0].weight.square().sum()  # AB005
          for x, y in batches:
        +     penalty = model[0].weight.square().sum()
              loss = mse_loss(model(x), y) + 0.1 * penalty
              opt.zero_grad()
              loss.backward()
              opt.step()
        """,
        meant={"0.1 * penalty": "0.1 * model[0].weight.square().sum()"},
        safe=True,
    )


def test_what_no_optimizer_updates_becomes_a_constant():
    TEACHER.repairs(
        """
          teacher.eval()
        - target = teacher(inputs)  # AB005
        + with torch.no_grad():
        +     target = teacher(inputs)
          for _ in range(3):
              opt.zero_grad()
              mse_loss(model(inputs), target).backward()
              opt.step()
        """,
        meant={"teacher(inputs)": "teacher(inputs).data"},
        safe=True,
    )


def test_a_result_of_a_frozen_network_is_correct():
    TEACHER.accepts(
        """
        teacher.requires_grad_(False)
        target = teacher(inputs)
        for _ in range(3):
            opt.zero_grad()
            mse_loss(model(inputs), target).backward()
            opt.step()
        """
    )


def test_a_result_of_a_function_without_gradients_is_correct():
    TEACHER.accepts(
        """
        @torch.no_grad()
        def label(x):
            return teacher(x)

        target = label(inputs)
        for _ in range(3):
            opt.zero_grad()
            mse_loss(model(inputs), target).backward()
            opt.step()
        """
    )


def test_a_loop_of_one_pass_is_correct():
    TEACHER.accepts(
        """
        target = teacher(inputs)
        for _ in range(1):
            opt.zero_grad()
            mse_loss(model(inputs), target).backward()
            opt.step()
        """
    )


def test_the_fix_of_a_product_that_crashes_is_safe():
    WEIGHT.repairs(
        """
        - scale = p * 2  # AB005
          for x, y in batches:
              opt.zero_grad()
        +     scale = p * 2
              mse_loss(x * scale, y).backward()
              opt.step()
        """,
        meant={"x * scale": "x * (p * 2)"},
        safe=True,
    )


def test_the_fix_of_a_sum_that_runs_is_unsafe():
    WEIGHT.repairs(
        """
        - scale = p + 1  # AB005
          for x, y in batches:
              opt.zero_grad()
        +     scale = p + 1
              mse_loss(x * scale, y).backward()
              opt.step()
        """,
        raises=None,
        safe=False,
        meant={"x * scale": "x * (p + 1)"},
    )


def test_a_value_from_the_constructor_moves_into_the_forward():
    DATA.repairs(
        """
          class Scaled(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.log_scale = nn.Parameter(torch.zeros(3))
        -         self.scale = self.log_scale.exp()  # AB005

              def forward(self, x):
        +         self.scale = self.log_scale.exp()
                  return x * self.scale

          net = Scaled()
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        """,
        meant={"x * self.scale": "x * self.log_scale.exp()"},
        safe=True,
    )


def test_a_lazy_cache_of_learned_values_is_filled_each_time():
    DATA.repairs(
        """
          class Scaled(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.log_scale = nn.Parameter(torch.zeros(3))
                  self.scale = None

              def forward(self, x):
        -         if self.scale is None:
        -             self.scale = self.log_scale.exp()  # AB005
        +         self.scale = self.log_scale.exp()
                  return x * self.scale

          net = Scaled()
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        """,
        meant={"x * self.scale": "x * self.log_scale.exp()"},
        safe=True,
    )


def test_a_lazy_cache_of_plain_data_is_correct():
    MODEL.accepts(
        """
        mask = None
        for x, y in batches:
            out = model(x)
            if mask is None:
                mask = torch.ones_like(out).tril()
            opt.zero_grad()
            mse_loss(out * mask, y).backward()
            opt.step()
        """
    )


def test_a_chain_of_statements_moves_together():
    MODEL.repairs(
        """
        - gram = model[0].weight.t() @ model[0].weight
        - penalty = (gram - torch.eye(3)).norm()  # AB005
          for x, y in batches:
        +     gram = model[0].weight.t() @ model[0].weight
        +     penalty = (gram - torch.eye(3)).norm()
              loss = mse_loss(model(x), y) + penalty
              opt.zero_grad()
              loss.backward()
              opt.step()
        """,
        meant={"+ penalty": "+ (model[0].weight.t() @ model[0].weight - torch.eye(3)).norm()"},
        safe=True,
    )


def test_a_moved_value_is_still_there_for_code_before_the_loop():
    MODEL.repairs(
        """
          penalty = model[0].weight.norm()  # AB005
          print(penalty.item())
          for x, y in batches:
        +     penalty = model[0].weight.norm()
              loss = mse_loss(model(x), y) + penalty
              opt.zero_grad()
              loss.backward()
              opt.step()
        """,
        meant={"+ penalty": "+ model[0].weight.norm()"},
        safe=True,
    )


def test_a_value_that_another_method_reads_stays_in_the_constructor_too():
    DATA.repairs(
        """
          class Scaled(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.log_scale = nn.Parameter(torch.zeros(3))
                  self.scale = self.log_scale.exp()  # AB005

              def forward(self, x):
        +         self.scale = self.log_scale.exp()
                  return x * self.scale

              def current(self):
                  return self.scale

          net = Scaled()
          print(net.current().tolist())
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        """,
        meant={
            "x * self.scale": "x * self.log_scale.exp()",
            "return self.scale": "return self.log_scale.exp()",
        },
        safe=False,  # After an update, `current` is one step behind.
    )


def test_an_argument_of_the_constructor_is_kept_on_the_object():
    DATA.repairs(
        """
          class Scaled(nn.Module):
              def __init__(self, x):
                  super().__init__()
                  self.log_scale = nn.Parameter(torch.zeros(3))
        -         self.scale = self.log_scale.exp() * x  # AB005
        +         self.x = x

              def forward(self, x):
        +         self.scale = self.log_scale.exp() * self.x
                  return x * self.scale

          net = Scaled(2)
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        """,
        meant={"x * self.scale": "x * (self.log_scale.exp() * 2)"},
        safe=True,
    )


def test_a_name_that_the_loop_rebinds_is_not_captured():
    MODEL.repairs(
        """
          x = batches[0][0]
        - penalty = model[0].weight.mul(x[0]).norm()  # AB005
        + first_x = x
          for x, y in batches:
        +     penalty = model[0].weight.mul(first_x[0]).norm()
              loss = mse_loss(model(x), y) + penalty
              opt.zero_grad()
              loss.backward()
              opt.step()
        """,
        meant={"+ penalty": "+ model[0].weight.mul(batches[0][0][0]).norm()"},
        safe=False,
    )


def test_a_factor_that_the_loop_changes_is_not_moved_into_it():
    MODEL.repairs(
        """
          rate = 0.5
        - penalty = rate * model[0].weight.norm()  # AB005
        + first_rate = rate
          for x, y in batches:
        +     penalty = first_rate * model[0].weight.norm()
              loss = mse_loss(model(x), y) + penalty
              opt.zero_grad()
              loss.backward()
              opt.step()
              rate *= 0.5
          print(rate)
        """,
        meant={"+ penalty": "+ 0.5 * model[0].weight.norm()"},
        safe=False,
    )


def test_a_memory_of_its_results_does_not_draw_the_value_to_the_end_of_the_step():
    MODEL.repairs(
        """
        - gate = model[2].bias.sigmoid()  # AB005
          bank = torch.zeros(1, 6, 3)
          for x, y in batches:
        +     gate = model[2].bias.sigmoid()
              out = model(x * gate)
              loss = mse_loss(out, y) + (out * bank.mean(0)).mean()
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     bank = torch.cat([bank, out.unsqueeze(0)])  # AB006
        +     bank = torch.cat([bank, out.unsqueeze(0)]).detach()
        """,
        meant={"x * gate": "x * model[2].bias.sigmoid()", "out.unsqueeze": "out.data.unsqueeze"},
        safe=True,
    )


def test_a_helper_that_also_makes_the_optimizer_is_not_called_again():
    MODEL.advises(
        """
        def set_up():
            return model[2].bias.sigmoid(), torch.optim.Adam(model.parameters())

        gate, opt = set_up()  # AB005
        for x, y in batches:
            opt.zero_grad()
            mse_loss(model(x * gate), y).backward()
            opt.step()
        """
    )


LAZY = DATA.plus(
    """
    def train(net):
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        for x, y in batches:
            opt.zero_grad()
            mse_loss(net(x), y).backward()
            opt.step()

    class Lazy(nn.Module):
        def __init__(self):
            super().__init__()
            self.log_scale = nn.Parameter(torch.zeros(3))
            self.scale = None

    """
)


def test_what_else_a_lazy_block_sets_up_stays_under_its_guard():
    LAZY.repairs(
        """
              def forward(self, x):
                  if self.scale is None:
                      self.signs = torch.randn(x.shape[1])
        -             self.scale = self.signs * self.log_scale.exp()  # AB005
        +         self.scale = self.signs * self.log_scale.exp()
                  return x * self.scale

          net = Lazy()
          train(net)
        """,
        meant={"x * self.scale": "x * (self.signs * self.log_scale.exp())"},
        safe=True,
    )


def test_a_lazy_block_that_draws_what_it_multiplies_gets_advice():
    LAZY.advises(
        """
            def forward(self, x):
                if self.scale is None:
                    mask = torch.rand(3) < 0.5
                    self.scale = mask * self.log_scale.exp()  # AB005
                return x * self.scale

        train(Lazy())
        """
    )


def test_a_mask_that_a_helper_draws_is_drawn_once():
    WEIGHT.repairs(
        """
          def wiring(size):
              return (torch.rand(size) < 0.7).float()

        - sparse = p * wiring(3)  # AB005
        + kept_wiring = wiring(3)
          for step in range(4):
              x, y = batches[step]
              opt.zero_grad()
        +     sparse = p * kept_wiring
              mse_loss(x * sparse, y).backward()
              opt.step()
        """,
        meant={"sparse = p * wiring": "mask = wiring", "x * sparse": "x * (p * mask)"},
        safe=True,
    )


def test_a_helper_that_draws_the_mask_and_applies_it_gets_advice():
    WEIGHT.advises(
        """
        def masked():
            return p * (torch.rand(3) < 0.7)

        sparse = masked()  # AB005
        for x, y in batches:
            opt.zero_grad()
            mse_loss(x * sparse, y).backward()
            opt.step()
        """
    )


def test_the_new_value_goes_above_a_read_without_gradients():
    WEIGHT.repairs(
        """
        - alpha = p.exp()  # AB005
          for x, y in batches:
        +     alpha = p.exp()
              with torch.no_grad():
                  target = y * alpha
              opt.zero_grad()
              mse_loss(x * alpha, target).backward()
              opt.step()
        """,
        meant={"y * alpha": "y * p.exp()", "x * alpha": "x * p.exp()"},
        safe=True,
    )


def test_the_new_value_goes_above_a_handler_that_reads_it_through_a_function():
    WEIGHT.repairs(
        """
          def report():
              print(scale.norm().item())

        - scale = p.exp()  # AB005
          for i, (x, y) in enumerate(batches):
        +     scale = p.exp()
              try:
                  rate = 1 / i
              except ZeroDivisionError:
                  report()
              opt.zero_grad()
              mse_loss(x * scale, y).backward()
              opt.step()
        """,
        meant={"x * scale": "x * p.exp()"},
        safe=True,
    )


def test_a_tower_of_the_trained_encoder_is_not_frozen():
    MODEL.repairs(
        """
          names = torch.eye(3)
        - labels = model(names)  # AB005
          for x, y in batches:
        +     labels = model(names)
              logits = model(x) @ labels.T
              opt.zero_grad()
              mse_loss(logits, y).backward()
              opt.step()
        """,
        meant={"labels.T": "model(names).T"},
        safe=True,
    )


def test_a_value_that_is_read_after_the_training_needs_a_look():
    WEIGHT.repairs(
        """
          scale = p.exp()  # AB005
          for x, y in batches:
              opt.zero_grad()
        +     scale = p.exp()
              mse_loss(x * scale, y).backward()
              opt.step()
          print((p.exp() - scale).norm().item())
        """,
        meant={"    mse_loss(x * scale": "    mse_loss(x * (scale := p.exp())"},
        safe=False,
    )


BY_HAND = """
          for x, y in batches:
              mse_loss(x * w, y).backward()
              with torch.no_grad():
                  if w.grad is not None:
                      w -= 0.1 * w.grad
                      w.grad = None
          print(w.tolist())
"""


def test_weights_that_are_scaled_at_their_creation_become_leaves():
    DATA.repairs(
        """
        - w = torch.randn(3, requires_grad=True) * 0.3  # AB005
        + w = (torch.randn(3) * 0.3).requires_grad_()"""
        + BY_HAND,
        meant={"torch.randn(3, requires_grad=True) * 0.3": "nn.Parameter(torch.randn(3) * 0.3)"},
        safe=True,
    )


def test_weights_that_are_scaled_on_the_next_line_become_leaves():
    DATA.repairs(
        """
          w = torch.randn(3, requires_grad=True)
        - w = w * 0.3  # AB005
        + w = (w * 0.3).detach().requires_grad_()"""
        + BY_HAND,
        meant={"w = w * 0.3": "w.data *= 0.3"},
        safe=True,
    )


def test_a_scaled_parameter_becomes_a_parameter():
    DATA.repairs(
        """
        - w = 0.3 * nn.Parameter(torch.randn(3))  # AB005
        + w = nn.Parameter(0.3 * torch.randn(3))"""
        + BY_HAND,
        meant={"0.3 * nn.Parameter(torch.randn(3))": "(0.3 * torch.randn(3)).requires_grad_()"},
        safe=True,
    )


def test_a_reference_from_bare_weights_is_not_computed_again():
    WEIGHT.repairs(
        """
          for x, advantage in batches:
        -     old = (x * p).log_softmax(1)  # AB003
        +     with torch.no_grad():
        +         old = (x * p).log_softmax(1)
              for _ in range(3):
                  ratio = ((x * p).log_softmax(1) - old).exp()
                  opt.zero_grad()
                  (ratio * advantage).mean().backward()
                  opt.step()
        """,
        meant={"old = (x * p)": "old = (x * p.data)"},
        safe=True,
    )


def test_a_norm_that_divides_its_own_weights_is_no_reference():
    WEIGHT.repairs(
        """
        - length = p.norm()  # AB005
          for x, y in batches:
              opt.zero_grad()
        +     length = p.norm()
              mse_loss(x * (p / length), y).backward()
              opt.step()
        """,
        meant={"p / length": "p / p.norm()"},
        safe=True,
    )


def test_a_term_of_its_own_is_no_reference():
    MODEL.repairs(
        """
          x, y = batches[0]
        - size = model(x).square().mean()  # AB005
          for _ in range(3):
              opt.zero_grad()
        +     size = model(x).square().mean()
              (mse_loss(model(x), y) + 0.1 * size).backward()
              opt.step()
        """,
        meant={"0.1 * size": "0.1 * model(x).square().mean()"},
        safe=True,
    )


def test_a_size_brings_no_graph_into_a_view():
    text = (
        MODEL.set_up
        + """
from torchvision.models import resnet18
net = resnet18()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
sample = net(torch.ones(1, 3, 8, 8))
for x, y in batches:
    opt.zero_grad()
    net(x).reshape(-1, sample.width).sum().backward()
    opt.step()
"""
    )
    with checked({"train.py": text}) as repairs:
        assert not repairs.findings


def test_a_gradient_given_to_a_tensor_is_not_a_frameworks_loss():
    MODEL.unseen("for _ in 'ab':\n    push([None, model(batches[0][0])])").accepts(
        """
          import torch
          guide = torch.nn.Linear(3, 3)(torch.ones(6, 3))
          def push(outputs):
              for _ in outputs[1:]:
                  outputs[1].backward(guide * guide)
        """
    )


ENCODER = DATA.plus(
    """
    encoder, head, inputs = nn.Linear(3, 3), nn.Linear(3, 3), torch.randn(6, 3)
    opt = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
    """
)


def test_a_hoisted_graph_that_a_warm_up_has_freed_is_one_mistake():
    ENCODER.repairs(
        """
          code = encoder(inputs).tanh()
          mse_loss(head(code), inputs).backward()
          opt.step()
        - shift = code.square()  # AB005
          for x, y in batches:
              opt.zero_grad()
        +     code = encoder(inputs).tanh()
        +     shift = code.square()
              mse_loss(head(x + shift), y).backward()
              opt.step()
        """,
        meant={"x + shift": "x + encoder(inputs).tanh().square()"},
        safe=True,
    )


def test_a_second_loop_over_a_hoisted_graph_gets_no_other_rule():
    program = ENCODER.plus(
        """
        hidden = encoder(inputs)
        shift = hidden.tanh()
        scale = hidden.sigmoid()
        for x, y in batches:
            opt.zero_grad()
            mse_loss(head(x + shift), y).backward()
            opt.step()
        for x, y in batches:
            opt.zero_grad()
            mse_loss(head(x * scale + shift), y).backward()
            opt.step()
        """
    )
    with checked({"train.py": program.set_up}) as repairs:
        assert [each.rule.code for each in repairs.findings] == ["AB005", "AB005"]
        assert all(each.fixes for each in repairs.findings)


@pytest.mark.parametrize(
    ("then", "is_safe"),
    [("print(net.table)", True), ("net.table = torch.ones(6, 3)", False), ("del net.table", False)],
)
def test_a_cached_property_that_is_assigned_cannot_become_a_plain_one(then, is_safe):
    program = ENCODER.plus(
        f"""
        from functools import cached_property

        class Net:
            @cached_property
            def table(self):
                return encoder(inputs).tanh()

        net = Net()
        for x, y in batches:
            opt.zero_grad()
            mse_loss(x * net.table, y).backward()
            opt.step()
        {then}
        """
    )
    with checked({"train.py": program.set_up}) as repairs:
        (finding,) = repairs.findings
        assert any(fix.safe for fix in finding.fixes) is is_safe


def test_a_graph_may_serve_the_steps_between_two_of_its_own():
    TEACHER.accepts(
        """
        teacher_opt = torch.optim.SGD(teacher.parameters(), lr=0.1)
        for i, (x, y) in enumerate(batches):
            if i % 2 == 0:
                context = teacher(inputs)
            opt.zero_grad()
            mse_loss(model(x + context), y).backward(retain_graph=True)
            opt.step()
            if i % 2 == 1:
                teacher_opt.step()
                teacher_opt.zero_grad()
        """
    )
