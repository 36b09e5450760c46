"""Programs that turn on one fact about torch. Each runs under it, and is then checked."""

import pytest

from tests.settings import DATA, MODEL

TEACHER = MODEL.plus(
    """
    import contextlib
    import torch.nn.functional as F

    teacher = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid())
    x = batches[0][0]
    """
)
# What `target` is, is computed once and differentiated in every step.
HOISTED = """
{}
for _ in range(3):
    opt.zero_grad()
    (model(x) * target).mean().backward()
    opt.step()
"""
TOWERS = DATA.plus(
    """
    from torch.utils.checkpoint import checkpoint

    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3)

        def forward(self, x):
            return self.left(x), self.right(x)

    model = Towers()
    opt = torch.optim.SGD(model.parameters(), lr=0.1)
    """
)
TWO_BACKWARDS = """
{}
for x, y in batches:
    left, right = {}
    opt.zero_grad()
    mse_loss(left, y).backward({})
    mse_loss(right, y).backward()
    opt.step()
"""
COMPILED = 'model = torch.compile(model, backend="aot_eager")'
STATEFUL = DATA.plus(
    """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(3, 3)
            self.h = torch.zeros(6, 3)

        def forward(self, x):
            self.h = self.cell(x, self.h)
            return self.h
    """
)
STEPS = """
{}
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x, y in batches:
    {}
    opt.zero_grad()
    mse_loss(model(x), y).backward()
    opt.step()
"""


def crashes(setting, program):
    """It fails under torch; this is its one finding."""
    setting.fails(program)
    (finding,) = setting.findings(program)
    return finding


@pytest.mark.parametrize(
    "code",
    [
        "target = teacher(x).to(torch.long)",
        "target = teacher(x).to('cpu', torch.bool)",
        "target = teacher(x).to(dtype=torch.uint8)",
        "target = teacher(x).type(torch.int64)",
        "target = teacher(x).type('torch.IntTensor')",
        "target = teacher(x).type_as(x.argmax(1))",
        "target = teacher(x).to((x > 0).dtype)",
        "target = teacher(x).to(x.long()[0])",
        "target = torch.as_tensor(teacher(x), dtype=torch.long)",
        "target = torch.zeros(6, 3, dtype=torch.bool)\ntarget[0] = teacher(x)[0]",
        "target = torch.zeros_like(x.long()).clone()\ntarget.copy_(teacher(x))",
        "target = nn.BatchNorm1d(3, affine=False)(x)",
        "target = nn.LayerNorm(3, elementwise_affine=False)(x)",
        "target = nn.GroupNorm(1, 3, 1e-5, False)(x)",
        "_, target = nn.MaxPool1d(1, return_indices=True)(teacher(x))",
        "_, target = F.max_pool1d(teacher(x), 1, return_indices=True)",
        "_, target = F.max_pool1d_with_indices(teacher(x), 1)",
        "_, target = torch.unique(teacher(x), return_inverse=True)",
        "target = teacher(x).mode(0).indices",
        "target = torch.where(teacher(x)[0])[0]",
        "target = torch.no_grad()(teacher)(x)",
        "teacher.forward = torch.no_grad()(teacher.forward)\ntarget = teacher(x)",
        "with contextlib.ExitStack() as stack:\n"
        "    stack.enter_context(torch.no_grad())\n"
        "    target = teacher(x)",
        "class Rounded(torch.autograd.Function):\n"
        "    @staticmethod\n"
        "    def forward(ctx, x):\n"
        "        codes = x.round()\n"
        "        ctx.mark_non_differentiable(codes)\n"
        "        return x * 1, codes\n"
        "_, target = Rounded.apply(teacher(x))",
        "target = torch.utils.checkpoint.checkpoint(teacher, x, use_reentrant=True)",
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_value_without_a_graph_may_be_computed_once(code):
    TEACHER.plus("import torch.utils.checkpoint\n").accepts(HOISTED.format(code))


@pytest.mark.parametrize(
    ("code", "assumed"),
    [
        ("target = teacher(x).to(torch.float64)", ""),
        ("target = teacher(x).to(x.device)", ""),
        ("target = teacher(x).type_as(teacher[0].weight)", ""),
        ("target = torch.zeros(6, 3)\ntarget[0] = teacher(x)[0]", ""),
        ("target = x.long().float()\ntarget[0] = teacher(x)[0]", ""),
        ("target = nn.InstanceNorm1d(6, affine=True)(x)", ""),
        ("target, _ = nn.MaxPool1d(1, return_indices=True)(teacher(x))", ""),
        (
            "with contextlib.ExitStack() as stack:\n"
            "    stack.enter_context(torch.no_grad())\n"
            "target = teacher(x)",
            "",
        ),
        ("target = teacher(x).to(dtype=eval('torch.float64'))", "floating-point"),
        (
            "target = torch.zeros(6, 3, dtype=eval('torch.float32'))\ntarget[0] = teacher(x)[0]",
            "floating-point",
        ),
        (
            "target = torch.native_dropout(teacher(x), 0.5, True)[0]",
            "`native_dropout` keeps the graph",
        ),
    ],
)
def test_a_graph_that_is_kept_is_found_with_what_it_rests_on(code, assumed):
    finding = crashes(TEACHER, HOISTED.format(code))
    assert [assumed in each.text for each in finding.assumes] == [True] * bool(assumed)


@pytest.mark.parametrize(
    "update",
    [
        "nn.utils.vector_to_parameters(torch.rand(12), teacher.parameters())",
        "teacher.load_state_dict({k: v / 2 for k, v in teacher.state_dict().items()})",
        "for v in teacher.state_dict().values(): v.mul_(0.5)",
        "teacher[0].reset_parameters()",
        "nn.init.normal_(teacher[0].weight)",
        "torch._foreach_mul_([p.data for p in teacher.parameters()], 0.5)",
        "nn.utils.convert_conv2d_weight_memory_format(teacher, torch.contiguous_format)",
    ],
)
def test_no_safe_fix_freezes_a_value_whose_weights_may_change(update):
    finding = crashes(TEACHER, HOISTED.format("target = teacher(x)") + f"    {update}\n")
    edits = [edit.text for fix in finding.fixes if fix.safe for edit in fix.edits]
    assert not any("no_grad" in text or "detach" in text for text in edits)
    assert finding.fixes


@pytest.mark.parametrize(
    ("start", "call"),
    [
        (COMPILED, "model(x)"),
        ('fast = torch.compile(lambda x: model(x), backend="aot_eager")', "fast(x)"),
        ('@torch.compile(backend="aot_eager")\ndef fast(x):\n    return model(x)', "fast(x)"),
        ("", "checkpoint(model, x.requires_grad_(), use_reentrant=True)"),
    ],
)
def test_the_results_of_a_region_share_one_node(start, call):
    TOWERS.accepts(TWO_BACKWARDS.format(start, call, "retain_graph=True"))
    assert crashes(TOWERS, TWO_BACKWARDS.format(start, call, "")).rule.code == "AB004"


@pytest.mark.parametrize(
    ("start", "call"),
    [
        ('model = torch.compile(model, backend="eager")', "model(x)"),
        ("model = torch.compile(model, backend=eval('\"eager\"'))", "model(x)"),
        ('fast = torch.compile(model, backend="aot_eager")', "model(x)"),
        ("", "checkpoint(model, x=x, use_reentrant=False)"),
    ],
)
def test_towers_outside_a_region_stay_apart(start, call):
    TOWERS.accepts(TWO_BACKWARDS.format(start, call, ""))


@pytest.mark.parametrize(("more", "severity"), [("", "warning"), (", fullgraph=True", "error")])
def test_only_a_call_without_graph_breaks_is_known_to_be_one_node(more, severity):
    start = f'model = torch.compile(model, backend="aot_eager"{more})'
    assert crashes(TOWERS, TWO_BACKWARDS.format(start, "model(x)", "")).severity == severity


def test_scaled_losses_stay_apart():
    scaler = 'scaler = torch.amp.GradScaler("cpu", init_scale=1.0)'
    TOWERS.accepts(TWO_BACKWARDS.format(scaler, "scaler.scale(model(x))", ""))


def test_the_data_of_a_packed_sequence_keeps_the_graph():
    program = """
rnn = nn.GRU(3, 3)
for x, y in batches:
    out, last = rnn(nn.utils.rnn.pack_padded_sequence(x[:, None], [6]).to("cpu"))
    last.sum().backward({})
    mse_loss(out.data, y).backward()
"""
    DATA.accepts(program.format("retain_graph=True"))
    assert crashes(DATA, program.format("")).rule.code == "AB004"


@pytest.mark.parametrize(
    ("wrap", "holder"),
    [
        ("nn.DataParallel(Net())", "model.module"),
        ('torch.compile(Net(), backend="eager")', "model"),
    ],
)
def test_state_behind_a_wrapper_is_cut_where_it_lies(wrap, holder):
    cut = f"{holder}.h = {holder}.h.detach()"
    STATEFUL.accepts(STEPS.format(f"model = {wrap}", cut))
    fix = crashes(STATEFUL, STEPS.format(f"model = {wrap}", "pass")).fixes[0]
    assert cut in "".join(edit.text for edit in fix.edits)


def test_a_write_to_dataparallel_resets_nothing():
    program = STEPS.format("model = nn.DataParallel(Net())", "model.h = torch.zeros(6, 3)")
    assert crashes(STATEFUL, program).rule.code == "AB002"


@pytest.mark.parametrize(
    "wrap",
    [
        "if torch.cuda.device_count() > 1:\n    model = nn.DataParallel(model)",
        "model = nn.DataParallel(model) if torch.cuda.device_count() > 1 else model",
    ],
)
def test_no_safe_fix_names_a_wrapper_that_only_some_paths_have(wrap):
    start = f"model = Net()\n{wrap}"
    for fix in crashes(STATEFUL, STEPS.format(start, "pass")).fixes:
        assert not (fix.safe and any("model." in edit.text for edit in fix.edits))
