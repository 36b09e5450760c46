"""Programs with right and wrong fixes, for `--verify`. A fix is a kind, then old and new text.

`python -m tests.runtime.fixes FOLDER` lays them out for `benchmarks.verify`.
"""

import sys
from pathlib import Path
from textwrap import dedent

from tests.project.helpers import write_tree

HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn

X, Y = torch.randn(6, 8, 4), torch.randn(6, 8, 1)
def mlp(a=4, b=1): return nn.Sequential(nn.Linear(a, 5), nn.Tanh(), nn.Linear(5, b))
def sgd(*parts): return torch.optim.SGD([p for m in parts for p in m.parameters()], lr=0.1)
"""
RETAIN = ("loss.backward()", "loss.backward(retain_graph=True)")
PROGRAMS = {}


def program(name, text, right, wrong):
    PROGRAMS[name] = HEAD + dedent(text), {"right": right, "wrong": wrong}


def after(line, *added):
    """Adds lines to a top-level loop."""
    return line, "\n    ".join((line, *added))


program(
    "stream",
    """
    series = torch.randn(3, 50, 4)
    cell, head = nn.GRUCell(4, 6), nn.Linear(6, 1)
    opt, h = sgd(cell, head), torch.zeros(3, 6)
    for start in range(0, 50, 5):
        opt.zero_grad()
        for t in range(start, start + 5):
            h = cell(series[:, t], h)
        loss = head(h).square().mean()
        loss.backward()
        opt.step()
        print(f"{loss.item():.4f}")
    """,
    right=[
        ("detach", *after("opt.step()", "h = h.detach()")),
        ("detach", *after("opt.zero_grad()", "h = h.data")),
    ],
    wrong=[
        ("reset", *after("opt.step()", "h = torch.zeros(3, 6)")),
        ("detach", "t], h)", "t], h.detach())"),
        ("other", "loss.backward()", "try: loss.backward()\n    except RuntimeError: pass"),
    ],
)
program(
    "samples",
    """
    data = torch.randn(24, 5, 4)
    rnn, head = nn.LSTM(4, 6, batch_first=True), nn.Linear(6, 1)
    opt, state = torch.optim.Adam([*rnn.parameters(), *head.parameters()]), None
    for i in range(0, 24, 3):
        out, state = rnn(data[i : i + 3], state)
        loss = head(out).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
    """,
    right=[("reset", *after("opt.step()", "state = None")), ("reset", "3], state)", "3])")],
    wrong=[("detach", "head(out)", "head(out.detach())")],
)
program(
    "total",
    """
    net = mlp()
    opt, total = sgd(net), 0
    for x, y in zip(X, Y):
        opt.zero_grad()
        loss = F.mse_loss(net(x), y)
        total += loss
        total.backward()
        opt.step()
    print(f"mean loss {total / len(X):.4f}")
    """,
    right=[("detach", "+= loss", "+= loss.item()", "total.backward", "loss.backward")],
    wrong=[("reset", "total += loss", "total = loss")],
)
program(
    "terms",
    """
    net = mlp()
    opt, terms = sgd(net), []
    for x, y in zip(X, Y):
        opt.zero_grad()
        terms.append(F.mse_loss(net(x), y))
        terms.append(0.1 * net[0].weight.abs().sum())
        loss = torch.stack(terms).mean()
        loss.backward()
        opt.step()
    """,
    right=[("reset", *after("opt.step()", "terms.clear()"))],
    wrong=[("detach", *after("opt.step()", "terms = [t.detach() for t in terms]"))],
)
program(
    "penalty",
    """
    net = mlp()
    opt = sgd(net)
    penalty = sum(p.square().sum() for p in net.parameters())
    for x, y in zip(X, Y):
        opt.zero_grad()
        loss = F.mse_loss(net(x), y) + 0.01 * penalty
        loss.backward()
        opt.step()
    """,
    right=[
        (
            "recompute",
            *after("opt.zero_grad()", "penalty = sum(p.square().sum() for p in net.parameters())"),
        )
    ],
    wrong=[
        ("constant", "* penalty", "* penalty.detach()"),
        ("detach", *after("opt.step()", "penalty = penalty.detach()")),
        ("recompute", *after("opt.step()", "penalty = net[0].weight.square().sum()")),
    ],
)
program(
    "prototypes",
    """
    net, table = mlp(4, 3), nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.2))
    opt = sgd(net, table)
    prototypes = table(X[0])
    for step in range(8):
        x = torch.randn(8, 4)
        loss = F.cross_entropy(net(x) @ prototypes.t(), torch.arange(8))
        opt.zero_grad()
        loss.backward()
        opt.step()
    """,
    right=[
        (
            "move",
            "prototypes = table(X[0])\n",
            "",
            *after("x = torch.randn(8, 4)", "prototypes = table(X[0])"),
        )
    ],
    wrong=[("constant", "table(X[0])", "table(X[0]).detach()")],
)
program(
    "offset",
    """
    net, shift = mlp(), nn.Embedding(1, 4)
    opt = sgd(net, shift)
    offset = shift.weight * 2.0
    for x, y in zip(X, Y):
        opt.zero_grad()
        loss = F.mse_loss(net(x + offset), y)
        loss.backward()
        opt.step()
    """,
    right=[("recompute", "x + offset", "x + shift.weight * 2.0")],
    wrong=[("retain", *RETAIN)],
)
program(
    "backbone",
    """
    backbone, head = mlp(4, 3), mlp(3)
    opt = sgd(head)
    features = backbone(X)
    for i in range(6):
        opt.zero_grad()
        loss = F.mse_loss(head(features[i]), Y[i])
        loss.backward()
        opt.step()
    """,
    right=[
        ("constant", "features = backbone(X)", "with torch.no_grad():\n    features = backbone(X)")
    ],
    wrong=[("constant", "backbone(X)", "backbone(X).detach().relu()")],
)
program(
    "heads",
    """
    trunk, a, b = mlp(4, 3), mlp(3), mlp(3)
    opt = sgd(trunk, a, b)
    for x, y in zip(X, Y):
        opt.zero_grad()
        shared = trunk(x)
        loss = F.mse_loss(a(shared), y)
        loss.backward()
        other = F.l1_loss(b(shared), -y)
        other.backward()
        opt.step()
    """,
    right=[
        ("retain", *RETAIN),
        ("sum", "    loss.backward()\n", "", "other.backward", "(loss + other).backward"),
        ("recompute", "b(shared)", "b(trunk(x))"),
    ],
    wrong=[
        ("detach", "b(shared)", "b(shared.detach())"),
        ("sum", "    loss.backward()\n", "", "other.backward", "((loss + other) / 2).backward"),
        ("other", "    other.backward()\n", ""),
    ],
)
program(
    "gan",
    """
    G, D = mlp(4, 2), mlp(2)
    g_opt, d_opt = sgd(G), sgd(D)
    for x in X:
        g_opt.zero_grad(), d_opt.zero_grad()
        fake = G(torch.randn(8, 4))
        loss = F.softplus(D(fake)).mean() + F.softplus(-D(x[:, :2])).mean()
        loss.backward()
        d_opt.step()
        F.softplus(-D(fake)).mean().backward()
        g_opt.step()
    """,
    right=[("detach", "softplus(D(fake))", "softplus(D(fake.detach()))")],
    wrong=[("retain", *RETAIN), ("detach", "-D(fake)", "-D(fake.detach())")],
)
program(
    "policy",
    """
    policy = mlp(4, 3)
    opt = sgd(policy)
    def scores(): return policy(X[0]).log_softmax(-1)[:, :1]
    old = scores()
    for epoch in range(6):
        loss = -((scores() - old).exp() * Y[0]).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
    """,
    right=[("constant", "old = scores()", "old = scores().detach()")],
    wrong=[
        ("recompute", "() - old", "() - scores()"),
        ("constant", "() - old", "() - scores().detach()"),
    ],
)
program(
    "critic",
    """
    actor, critic = mlp(4, 3), mlp()
    opt = sgd(actor, critic)
    for x, y in zip(X, Y):
        opt.zero_grad()
        advantage = y - critic(x)
        (-actor(x).log_softmax(-1)[:, :1] * advantage).mean().backward()
        advantage.square().mean().backward()
        opt.step()
    """,
    right=[("detach", "* advantage)", "* advantage.detach())")],
    wrong=[("detach", "critic(x)", "critic(x).detach().requires_grad_()")],
)
program(
    "saliency",
    """
    x = X[0].requires_grad_()
    scores = mlp(4, 3)(x).sum(0)
    for c in range(3):
        x.grad = None
        loss = scores[c]
        loss.backward()
        print(f"{x.grad.abs().sum():.4f}")
    """,
    right=[("retain", *RETAIN)],
    wrong=[("retain", *RETAIN, "    x.grad = None\n", "")],
)
program(
    "residual",
    """
    inner, head = nn.Linear(4, 4), mlp()
    opt = sgd(inner, head)
    for x, y in zip(X, Y):
        opt.zero_grad()
        h = inner(x).sigmoid()
        h += x
        F.mse_loss(head(h), y).backward()
        opt.step()
    """,
    right=[("out-of-place", "h += x", "h = h + x"), ("clone", "sigmoid()", "sigmoid().clone()")],
    wrong=[("other", "h += x", "h.data += x"), ("clone", "h += x", "h.clone().add_(x)")],
)
program(
    "by-hand",
    """
    w = torch.randn(4, 1, requires_grad=True)
    level = torch.zeros(8, 1)
    for x, y in zip(X, Y):
        level = (level + x @ w).tanh()
        F.mse_loss(level, y).backward()
        with torch.no_grad():
            w -= 0.1 * w.grad
        w.grad = None
    """,
    right=[("detach", "(level +", "(level.detach() +")],
    wrong=[("detach", "(level +", "(level.detach() * 0.5 +")],
)
program(
    "closure",
    """
    net = mlp()
    opt = torch.optim.LBFGS(net.parameters(), max_iter=3)
    for x, y in zip(X, Y):
        out = net(x)
        def closure():
            opt.zero_grad()
            loss = F.mse_loss(out, y)
            loss.backward()
            return loss
        opt.step(closure)
    """,
    right=[("recompute", "loss(out,", "loss(net(x),")],
    wrong=[("detach", "= net(x)", "= net(x).detach().requires_grad_()")],
)
program(
    "slope",
    """
    net = mlp()
    opt = sgd(net)
    for x in X:
        opt.zero_grad()
        out = net(x.requires_grad_()).sum()
        (slope,) = torch.autograd.grad(out, x)
        (out.square() + slope.square().sum()).backward()
        opt.step()
    """,
    right=[("retain", "(out, x)", "(out, x, create_graph=True)")],
    wrong=[("detach", "out.square() + slope", "out.detach().requires_grad_() + slope")],
)
program(
    "hidden-by-retain",
    """
    net = mlp()
    opt = sgd(net)
    for step in range(4):
        total = 0
        for x, y in zip(X, Y):
            loss = F.mse_loss(net(x), y)
            total = total + loss
            total.backward(retain_graph=True)
        opt.step()
        opt.zero_grad()
    """,
    right=[
        (
            "detach",
            "total + loss",
            "total + loss.item()",
            "total.backward(retain_graph=True)",
            "loss.backward()",
        ),
        ("move", "    total.backward(retain_graph=True)", "total.backward()"),
    ],
    wrong=[("other", "total.backward(", "(total / 2).backward(")],
)
program(
    "scaled-leaf",
    """
    w = torch.randn(4, 1, requires_grad=True) * 0.3
    for x, y in zip(X, Y):
        F.mse_loss(x @ w, y).backward()
        if w.is_leaf:
            w.data -= 0.1 * w.grad
            w.grad = None
    """,
    right=[("other", "True) * 0.3", "False).mul(0.3).requires_grad_()")],
    wrong=[],
)
program(
    "temperature",
    """
    net, log_alpha = mlp(), nn.Embedding(1, 1)
    opt, alpha_opt = sgd(net), sgd(log_alpha)
    alpha = log_alpha.weight.exp()
    for x, y in zip(X, Y):
        opt.zero_grad(), alpha_opt.zero_grad()
        F.mse_loss(net(x), y * alpha.detach()).backward()
        opt.step()
        alpha.sum().backward()
        alpha_opt.step()
    """,
    right=[("recompute", *after("alpha_opt.step()", "alpha = log_alpha.weight.exp()"))],
    wrong=[],
)
program(
    "leaf",
    """
    w = torch.randn(4, 1, requires_grad=True)
    for x, y in zip(X, Y):
        F.mse_loss(x @ w, y).backward()
        w -= 0.1 * w.grad
        w.grad = None
    """,
    right=[
        ("constant", "w -= 0.1", "with torch.no_grad(): w -= 0.1"),
        ("out-of-place", "w -= 0.1 * w.grad", "w = (w - 0.1 * w.grad).detach().requires_grad_()"),
    ],
    wrong=[("clone", "w -= 0.1 * w.grad", "w.clone().sub_(0.1 * w.grad)")],
)
program(
    "cut-loss",
    """
    a, b = mlp(), mlp()
    opt = sgd(a, b)
    for x, y in zip(X, Y):
        opt.zero_grad()
        first, second = F.mse_loss(a(x), y), F.mse_loss(b(x), y)
        loss = torch.tensor([first, second]).sum()
        loss.backward()
        opt.step()
    """,
    right=[("other", "torch.tensor", "torch.stack")],
    wrong=[
        ("other", ".sum()", ".sum().requires_grad_()"),
        ("other", "torch.tensor([first, second]).sum()", "first + second.item()"),
    ],
)
program(
    "uncleared",
    """
    net = mlp()
    opt = sgd(net)
    for x, y in zip(X, Y):
        loss = F.mse_loss(net(x), y)
        loss.backward()
        opt.step()
    """,
    right=[("other", *after("opt.step()", "opt.zero_grad()"))],
    wrong=[
        ("other", *after("loss.backward()", "opt.zero_grad()")),
        ("other", "opt = sgd(net)", "opt = sgd(net)\nopt.zero_grad()"),
    ],
)
program(
    "unregistered",
    """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks, self.head = [mlp(4, 4), mlp(4, 4)], mlp()
        def forward(self, x):
            return self.head(self.blocks[1](self.blocks[0](x)))
    net = Net()
    opt = sgd(net)
    for x, y in zip(X, Y):
        opt.zero_grad()
        F.mse_loss(net(x), y).backward()
        opt.step()
    """,
    right=[("other", "[mlp(4, 4), mlp(4, 4)]", "nn.ModuleList([mlp(4, 4), mlp(4, 4)])")],
    wrong=[("other", "[mlp(4, 4), mlp(4, 4)]", "(mlp(4, 4), mlp(4, 4))")],
)
program(
    "leak",
    """
    net = mlp()
    opt, total = sgd(net), 0
    for x, y in zip(X, Y):
        opt.zero_grad()
        loss = F.mse_loss(net(x), y)
        total += loss
        loss.backward()
        opt.step()
    print(f"{total:.4f}")
    """,
    right=[("detach", "+= loss", "+= loss.item()")],
    wrong=[("detach", "+= loss", "+= loss.item() / 2")],
)


def lay_out(folder, name):
    text, fixes = PROGRAMS[name]
    files, table = {"before": text}, ""
    for side, own in fixes.items():
        for number, (kind, *pairs) in enumerate(own, 1):
            fixed = text
            for old, new in zip(pairs[::2], pairs[1::2], strict=True):
                assert fixed.count(old) == 1, (name, old)
                fixed = fixed.replace(old, new)
            files[f"{side}-{number}"] = fixed
            table += f'[{side}-{number}]\nkind = "{kind}"\n'
    write_tree(folder / name, {f"{version}/train.py": code for version, code in files.items()})
    (folder / name / "fixes.toml").write_text(table)


if __name__ == "__main__":
    for each in PROGRAMS:
        lay_out(Path(sys.argv[1]), each)
