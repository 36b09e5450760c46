"""The lists of operations that are kept by hand, and the calls that differ from the usual one."""

import pytest
import torch

from autofix_backward.libraries.torch.operations import LOSSES, RANDOM, REDUCTIONS
from tests.interpreter.running import program, runs
from tests.running import TWICE
from tools.torch_tables.calls import calls
from tools.torch_tables.operands import tensors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def caller(name):
    f, args, keywords = next(calls(name))
    return lambda: tensors(f(*args, **keywords))[0]


@pytest.mark.parametrize("name", sorted(LOSSES | REDUCTIONS))
def test_losses_and_reductions_give_a_single_number(name):
    assert caller(name)().shape == ()


@pytest.mark.parametrize("name", sorted(RANDOM))
def test_draws_differ(name):
    torch.manual_seed(0)
    draw = caller(name)
    first = draw()
    assert any(not torch.equal(draw(), first) for _ in range(5))


@pytest.mark.parametrize(
    "statements",
    [
        "h = w.addmm(x, x)",
        "h = x.addmm(w, x)",
        "h = x.view_as(a(x))",
        "h = x.where(x > 0, w)",
        "h = F.pad(w[None], (1, 1))",
        "h = F.pad(w[None], (1, 1), 'reflect')",
        "h = F.interpolate(w[None], 3, mode='area')",
        "h = F.dropout(w, 0.5)",
        "h = F.dropout(w, 0.5, False)",
        "h = nn.Dropout(0.5)(w)",
        "h = nn.Dropout(0.5).eval()(w)",
        "h = torch.einsum('ij->i', w)",
        "h = torch.einsum('ij->ji', w)",
        "h = torch.einsum('ij,jk', w, x)",
        "h = w.repeat_interleave(2, 0)",
        "h = w.repeat_interleave(torch.tensor([1, 2]), 0)",
        "h = torch.linalg.inv_ex(w)[0]",
        "h = torch.linalg.inv_ex(w)[1]",
        "h = x.new(w.exp())",
        "h = w[x > 0]",
        "h = torch.vmap(a)(x)",
        "h = torch.vmap(torch.exp)(x)",
        "h = torch.func.jacrev(lambda t: a(t).tanh())(x)",
        "h = torch.func.jacrev(torch.exp)(x)",
        "h = torch.func.jvp(a, (x,), (x,))[1]",
        "h = torch.func.vjp(a, x)[1](x)[0]",
        "h = torch.autograd.functional.jacobian(torch.exp, w)",
        "h = torch.autograd.functional.jacobian(torch.exp, w, create_graph=True)",
        "w.exp().sum().backward(); h = w.grad",
        "w.exp().sum().backward(create_graph=True); h = w.grad",
        "a.weight.requires_grad = False; h = a(x)",
        "a.weight.requires_grad = False; h = a(x).tanh()",
        "a.bias.requires_grad = False; h = a(x)",
        "c = nn.Linear(2, 2, False); c.weight.requires_grad = False; h = c(x).tanh()",
        "h = torch.optim.swa_utils.AveragedModel(a)(x)",
        "h = nn.utils.weight_norm(a).weight",
        "h = nn.utils.spectral_norm(a).weight",
        "nn.utils.spectral_norm(a)(x); h = a.weight",
        "h = nn.utils.remove_weight_norm(nn.utils.weight_norm(a)).weight",
        "h = nn.utils.parametrizations.orthogonal(a).weight",
        "h = torch.zeros(2, 2); h[0][1] = w.sum()",
        "h = torch.zeros(2, 2); row = h[0]; row[...] = w[0]",
        "h = torch.zeros(2, 2); row = h[0]; row += w[0]",
        "h = torch.zeros(2, 2); row = h[0].clone(); row += w[0]",
        "h = torch.zeros(2, 2); h.detach()[0] = w[0]",
        "t = torch.zeros(2, 2); h = t[0]; t[1] = w[0]; h = h + 1",
        "c = nn.Identity(); c.register_forward_pre_hook(lambda m, i: i[0].detach()); h = c(a(x))",
        "c = nn.Identity(); c.register_forward_hook(lambda m, i, o: a(o)); h = c(x)",
        "a.register_forward_hook(lambda m, i, k, o: o.detach(), with_kwargs=True); h = a(x)",
        "old = a.forward; a.forward = lambda t: old(t).detach(); h = a(x)",
        "old = a.forward; a.forward = lambda t: old(t) + 1; h = a(x)",
        "c = nn.Identity(); c.forward = lambda t: a(t); h = nn.Sequential(c)(x)",
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_second_backward_fails_exactly_where_it_does_in_torch(statements):
    text = (
        f"F, w = nn.functional, nn.Parameter(torch.rand(2, 2))\n{statements}\n"
        "(h + b.bias[0]).sum().backward()\n(h + b.bias[0]).sum().backward()"
    )
    try:
        exec(program(text), {})
        raises = False
    except RuntimeError as error:
        assert TWICE in str(error)
        raises = True
    assert any(reuse.raises for reuse in runs(text)[0].lifetimes.reuses) == raises
