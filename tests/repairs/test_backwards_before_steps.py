"""Where both backwards come before the steps, a sum is safe only if no loss may lack a detach."""

import pytest

from tests.settings import DATA, GAN, HEADS

NETS = DATA.plus(
    """
    one, two, three = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3)
    nets = one, two, three
    """
)
TOGETHER = "[torch.optim.SGD(nn.ModuleList(nets).parameters(), lr=0.1)]"
APART = "[torch.optim.SGD(net.parameters(), lr=0.1) for net in nets]"


def _program(optimizers, first, second):
    return f"""
optimizers = {optimizers}
for x, y in batches:
    shared = one(x).tanh()
    first = {first}
    second = {second}
    for each in optimizers:
        each.zero_grad()
    first.backward()
    second.backward()
    for each in optimizers:
        each.step()
"""


@pytest.mark.parametrize(
    ("optimizers", "second", "is_safe"),
    [
        (TOGETHER, "mse_loss(two(shared), -y)", True),
        (TOGETHER, "mse_loss(two(shared) + shared, -y)", True),
        (TOGETHER, "-(shared.softmax(1) * shared.log_softmax(1)).sum()", True),
        (f"{APART}[:2]", "mse_loss(two(shared), -y)", False),
        (TOGETHER, "mse_loss(two(x), shared)", False),
        (TOGETHER, "(shared - two(x)).square().mean()", False),
        (TOGETHER, "(two(x).log_softmax(1) * (y - shared)).mean()", False),
    ],
)
def test_a_second_loss_beside_one_that_fits_the_shared_value(optimizers, second, is_safe):
    program = _program(optimizers, "mse_loss(shared, y)", second)
    NETS.fails(program)
    (finding,) = NETS.findings(program)
    assert finding.fixes
    assert any(fix.safe for fix in finding.fixes) == is_safe


def test_a_trunk_and_its_heads_may_each_have_an_optimizer():
    program = _program(APART, "mse_loss(two(shared), y)", "mse_loss(three(shared), -y)")
    NETS.fails(program)
    (finding,) = NETS.findings(program)
    assert finding.fixes[0].safe


def test_a_sample_is_first_offered_detached():
    GAN.repairs(
        """
          for z, real in batches:
              fake = gen(z)
        -     judged = disc(fake).mean() - disc(real).mean()
        +     judged = disc(fake.detach()).mean() - disc(real).mean()
              made = -disc(fake).square().mean()
              gen_opt.zero_grad()
              disc_opt.zero_grad()
              made.backward()  # AB004
              judged.backward()
              gen_opt.step()
              disc_opt.step()
        """,
        meant={"disc(fake).mean()": "disc(fake.data).mean()"},
        safe=False,
        second="(made + judged).backward()",
    )


def test_losses_that_cancel_are_not_safely_summed():
    program = """
for z, real in batches:
    verdict = disc(gen(z)).mean()
    judged, made = verdict - disc(real).mean(), -verdict
    gen_opt.zero_grad()
    disc_opt.zero_grad()
    judged.backward()
    made.backward()
    disc_opt.step()
    gen_opt.step()
"""
    GAN.fails(program)
    (finding,) = GAN.findings(program)
    assert [fix.safe for fix in finding.fixes] == [False]


def _is_left_to_review(setting, program):
    setting.fails(program)
    fixes = [fix for finding in setting.findings(program) for fix in finding.fixes]
    assert fixes
    assert not any(fix.safe for fix in fixes)


def test_a_graph_is_not_safely_kept_for_a_gradient_that_is_cleared_unused():
    program = """
for x, y in batches:
    features = trunk(x)
    mse_loss(left(features), x).backward()
    opt.zero_grad()
    mse_loss(right(features), y).backward()
    opt.step()
"""
    _is_left_to_review(HEADS, program)


def test_a_target_of_two_optimizers_is_not_safely_computed_again():
    program = f"""
first_opt, second_opt = {APART}[:2]
for x, y in batches:
    target = y + torch.min(one(-x), two(-x))
    first_opt.zero_grad()
    mse_loss(one(x), target).backward()
    first_opt.step()
    second_opt.zero_grad()
    mse_loss(two(x), target).backward()
    second_opt.step()
"""
    _is_left_to_review(NETS, program)
