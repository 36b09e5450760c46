from tests.rules.cut.test_cut_loss import STEP
from tests.settings import DATA, MODEL


def test_it_gets_the_model_that_its_backward_reaches():
    DATA.repairs(
        f"""
          teacher, student = nn.Linear(3, 3), nn.Linear(3, 3)
        - opt = torch.optim.SGD(teacher.parameters(), lr=0.1)  # AB405
        + opt = torch.optim.SGD(student.parameters(), lr=0.1)
          for x, y in batches:
              loss = mse_loss(student(x), teacher(x).detach()){STEP}""",
        safe=False,
        meant={"teacher.parameters()": "[*student.parameters()]"},
        raises=None,
    )


def test_gradients_that_are_handed_over_are_quiet():
    MODEL.accepts(
        """
        import copy
        worker = copy.deepcopy(model)
        for x, y in batches:
            worker.zero_grad()
            mse_loss(worker(x), y).backward()
            for shared, own in zip(model.parameters(), worker.parameters()):
                shared.grad = own.grad
            opt.step()
        """
    )


def test_a_fixed_critic_is_quiet():
    MODEL.accepts(
        f"""
          critic = nn.Linear(3, 1)
          for x, y in batches:
              loss = critic(model(x)).mean(){STEP}"""
    )


def test_a_generator_whose_optimizer_has_the_discriminator_too():
    DATA.repairs(
        """
          gen, disc = nn.Linear(3, 3), nn.Linear(3, 1)
        - gen_opt = torch.optim.SGD(disc.parameters(), lr=0.2)  # AB405
        + gen_opt = torch.optim.SGD(gen.parameters(), lr=0.2)
          disc_opt = torch.optim.SGD(disc.parameters(), lr=0.1)
          for x, y in batches:
              disc_opt.zero_grad()
              (disc(gen(x).detach()) - disc(y)).mean().backward()
              disc_opt.step()
              gen_opt.zero_grad()
              (-disc(gen(x))).mean().backward()
              gen_opt.step()
        """,
        safe=False,
        meant={"disc.parameters(), lr=0.2": "gen.parameters(), 0.2"},
        raises=None,
    )


def test_weights_that_an_option_may_freeze_are_quiet():
    MODEL.accepts(
        """
        import os
        class Offset(nn.Module):
            def __init__(self, learns):
                super().__init__()
                self.value = nn.Parameter(torch.zeros(3), requires_grad=learns)
            def forward(self, x):
                return x + self.value
        offset = Offset(os.environ.get("FIXED") is None)
        fitting = torch.optim.SGD(offset.parameters(), lr=0.1)
        other = nn.Linear(3, 3)
        for x, y in batches:
            mse_loss(other(offset(x)), y).backward()
            fitting.step()
            fitting.zero_grad()
        """
    )


def test_a_loop_over_several_models_replaces_none():
    DATA.repairs(
        f"""
          left, right = nn.Linear(3, 3), nn.Linear(3, 3)
          left_opt = torch.optim.SGD(left.parameters(), lr=0.1)
        - right_opt = torch.optim.SGD(left.parameters(), lr=0.1)  # AB405
        + right_opt = torch.optim.SGD(right.parameters(), lr=0.1)
          x, y = batches[0]
          for model, opt in ((left, left_opt), (right, right_opt)):
              loss = mse_loss(model(x), y){STEP}""",
        safe=False,
        meant={"right_opt = torch.optim.SGD(left": "right_opt =  torch.optim.SGD(right"},
        raises=None,
    )
