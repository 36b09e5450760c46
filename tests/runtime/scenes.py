"""Faulty programs for the watcher, run in one process because torch is slow to import.

A comment marks each line of the story, and the docstring lists the carriers.
"""

import contextlib
import os
import sys
import threading
from pathlib import Path

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

X = torch.ones(4, 3)
SCENES = []


def scene(function):
    SCENES.append(function)
    return function


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


def mlp():
    return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))


@scene
def running_loss():
    """total"""
    model, total = mlp(), 0
    for _ in range(3):
        total += model(X).square().mean()  # made entered
        total.backward()  # freed reached


@scene
def rebound_variable():
    """state"""
    cell, state = nn.GRUCell(3, 3), None
    for _ in range(3):
        state = cell(X, state)  # made entered
        torch.autograd.backward(tensors=[state.sum()])  # freed reached


@scene
def pair_on_a_nested_module():
    """model[1].pair"""

    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.pair = nn.LSTM(3, 3), None

        def forward(self, x):
            out, self.pair = self.lstm(x, self.pair)  # made entered
            return out

    model = nn.Sequential(mlp(), Memory())
    for _ in range(3):
        out = model(X)
        out.sum().backward()  # freed reached


@scene
def two_buffers():
    """models['a'].mean models['a'].scale"""

    class Running(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            self.mean, self.scale = 0.9 * self.mean + y, 0.9 * self.scale + y.abs()  # made entered
            return self.mean * self.scale

    models = {"a": Running(3, 3)}
    for name in ("mean", "scale"):
        models["a"].register_buffer(name, torch.ones(4, 3))
    for _ in range(3):
        models["a"](X).sum().backward()  # freed reached


@scene
def stored_after_the_backward():
    """bank"""
    model, bank = mlp(), [X]
    for _ in range(3):
        code = model(X)  # made
        old = torch.stack(bank).mean(0)  # entered
        (code * old).sum().backward()  # freed reached
        bank.append(code)


@scene
def cached_attribute():
    """model.table"""
    model = mlp()
    model.table = model(X)  # made
    for _ in range(3):
        cost = (model(X) * model.table).sum()  # entered
        cost.backward()  # freed reached


@scene
def views_as_state():
    """model.c model.h"""
    model = nn.LSTMCell(3, 3)
    model.h = model.c = X[0]
    for _ in range(3):
        model.h, model.c = model(X[0], (model.h, model.c))  # made entered
        model.h.sum().backward()  # freed reached


@scene
def learned_start():
    """model.state"""
    model = nn.GRUCell(3, 3)
    model.start = nn.Parameter(X.clone())
    model.state, optimizer = model.start.clone(), sgd(model)
    for _ in range(3):
        model.state = model(X, model.state)  # made entered
        model.state.sum().backward()  # freed reached
        optimizer.step()


@scene
def partly_out_of_sight():
    """model.h"""
    model, hidden = nn.LSTMCell(3, 3), iter([X])
    model.h = X
    for _ in range(3):
        model.h, c = model(X, (model.h, next(hidden)))  # made entered
        hidden = iter([c])
        del c
        model.h.sum().backward()  # freed reached


@scene
def generator_and_critic():
    """fake"""
    generator, critic = mlp(), mlp()
    fake = generator(X)  # made
    critic(X).sum().backward()
    critic(fake).sum().backward()  # freed
    critic(X).sum().backward()
    fooled = critic(fake).sum()  # entered
    fooled.backward()  # reached


@scene
def grad_frees_only_what_leads_to_its_inputs():
    """code"""
    encoder, head = mlp(), mlp()
    code = encoder(X)  # made
    code.sum().backward()  # freed
    torch.autograd.grad(head(code).sum(), code)
    cost = head(code).sum()  # entered
    cost.backward()  # reached


@scene
def grad_by_an_iterator_of_weights():
    """code"""
    encoder, head = mlp(), mlp()
    code = encoder(X)  # made
    torch.autograd.grad(code.sum(), encoder.parameters())  # freed
    cost = head(code).sum()  # entered
    cost.backward()  # reached


@scene
def custom_function():
    """hoisted"""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.square()

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

    hoisted = Square.apply(nn.Parameter(X))  # made
    for _ in range(3):
        cost = hoisted.sum()  # entered
        cost.backward()  # freed reached


@scene
def compiled():
    """state"""
    cell, state = torch.compile(nn.GRUCell(3, 3), backend="aot_eager"), X
    for _ in range(3):
        state = cell(X, state)  # made entered
        state.sum().backward()  # freed reached


@scene
def scripted_state():
    """model.level"""
    model = torch.jit.script(Level())
    for _ in range(3):
        out = model(X)  # made entered
        out.sum().backward()  # freed reached


class Level(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.level = nn.Linear(3, 3), torch.zeros(4, 3)

    def forward(self, x):
        self.level = torch.tanh(self.mix(x + self.level))
        return self.level * 2


@scene
def optimizer_step():
    """state"""
    cell, other, state = mlp(), mlp(), X
    own, unrelated = sgd(cell), sgd(other)
    for _ in range(3):
        state = cell(state)  # made entered
        (state.sum() + other(X).sum()).backward(retain_graph=True)  # freed reached
        unrelated.step()
        own.step()  # updated


@scene
def update_by_hand():
    """out"""
    model = mlp()
    out = model(X)  # made
    out.sum().backward(retain_graph=True)  # freed
    with torch.no_grad():
        torch._foreach_add_(list(model.parameters()), 0.1)  # updated
    again = out.mean()  # entered
    again.backward()  # reached


@scene
def in_place_operation():
    """"""
    model = mlp()
    out = model(X).sigmoid()  # made
    sgd(model).step()
    out += 1  # written
    out.sum().backward()  # reached


@scene
def reentrant_checkpoints():
    """"""
    shared = mlp()(X)
    x = X.clone().requires_grad_()
    for _ in range(2):
        x = checkpoint(lambda x: x * shared, x, use_reentrant=True)  # made
    x.sum().backward()  # reached


@scene
def long_after_the_start():
    """state"""
    cell, state = nn.Linear(3, 3), X
    for step in range(1500):
        state = cell(state)  # made entered
        state.sum().backward()  # freed reached
        if step < 1400:
            state = state.detach()


@scene
def in_an_unwatched_step():
    """state"""
    cell, state = nn.Linear(3, 3), X.clone()
    for step in range(30):
        for _ in range(100_000):  # So much Python that watching every step would show.
            pass
        state = cell(state.requires_grad_())  # made entered
        state.sum().backward()  # freed reached
        if step < 20:
            state = state.detach()


@scene
def in_a_thread():
    """state"""

    def train():
        cell, state = nn.Linear(3, 3), X
        with contextlib.suppress(RuntimeError):
            for step in range(3):
                state = cell(state.detach() if step < 2 else state)  # made entered
                state.sum().backward()  # freed reached

    thread = threading.Thread(target=train)
    thread.start()
    thread.join()


if __name__ == "__main__":
    evidence = Path(sys.argv[1])
    for function in SCENES:
        if function.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with contextlib.suppress(RuntimeError):
                function()
            if evidence.exists():
                os.rename(evidence, evidence.with_name(function.__name__))
