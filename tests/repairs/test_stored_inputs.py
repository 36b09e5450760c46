"""A memory of encoded states, whose encoder learns only from what is replayed."""

import pytest

from tests.harness import checked
from tests.settings import HEADS

MEMORY = HEADS.plus(
    """
    import random
    from collections import deque

    random.seed(0)
    memory = deque(maxlen=9)
    """
)
REPLAY = """
  def replay():
      states, targets = zip(*random.sample(memory, len(memory)))
      opt.zero_grad()
-     mse_loss(left(torch.cat(states)), torch.cat(targets)).backward()
+     mse_loss(left(torch.cat([trunk(entry) for entry in states])), torch.cat(targets)).backward()
      opt.step()

  for x, y in batches:
-     state = trunk(x)
-     memory.append((state, y))  # AB006
+     state = x
+     memory.append((state, y))
      replay()
"""


def test_the_inputs_are_stored_and_encoded_as_they_are_replayed():
    meant = {"= trunk(x)": "= x", "left(torch.cat(states))": "left(trunk(torch.cat(states)))"}
    MEMORY.repairs(REPLAY, meant=meant, safe=True)


def test_the_variable_may_have_an_annotation():
    meant = {"= trunk(x)": "= x", "left(torch.cat(states))": "left(trunk(torch.cat(states)))"}
    MEMORY.repairs(REPLAY.replace("state =", "state: torch.Tensor ="), meant=meant, safe=True)


def test_a_result_may_pass_through_a_temporary_on_its_way_into_the_memory():
    program = REPLAY.replace("state = trunk(x)", "result = trunk(x)\n-     state = result")
    program = program.replace("state = x", "result = x\n+     state = result")
    meant = {"= trunk(x)": "= x", "left(torch.cat(states))": "left(trunk(torch.cat(states)))"}
    MEMORY.repairs(program, meant=meant, safe=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    replay()", "    x += 1\n    replay()"),
        ("    replay()", "    replay()\n    print(memory[0][0].sum())"),
        ("    replay()", "    replay()\n    torch.save(memory, 'memory.pt')"),
        ("    replay()", "    trunk.eval()\n    replay()"),
        ("def replay", "def spread():\n    return memory[0][0].std()\n\ndef replay"),
    ],
)
def test_it_is_not_safe_where_an_input_changes_or_an_entry_has_another_reader(old, new):
    text = "".join(f"{line[2:]}\n" for line in REPLAY.splitlines() if line[:1] != "+")
    with checked({"train.py": MEMORY.set_up + text.replace(old, new)}) as repairs:
        finding, *others = repairs.findings
        # The stored graph has saved `x`, so the write is a mistake too.
        assert [each.rule.code for each in others] == (["AB101"] if "x += 1" in new else [])
        assert not any(fix.safe for fix in finding.fixes)


@pytest.mark.parametrize(
    ("entries", "then", "is_safe"),
    [
        ("ROWS", "pass", True),
        ("ROWS", "ROWS.pop()", False),
        ("random.sample(ROWS, 2)", "pass", False),
    ],
)
def test_a_scratch_tensor_is_one_whose_same_entries_are_set_in_each_call(entries, then, is_safe):
    program = f"""
ROWS = [0, 1, 2, 4, 5]
scratch = torch.zeros(6)

def objective(point, data):
    for row in {entries}:
        scratch[row] = point[row] * data[row, 0]
    {then}
    return scratch.exp().sum()

for x, _ in batches:
    objective(torch.ones(6, requires_grad=True), x).backward()
"""
    with checked({"train.py": MEMORY.set_up + program}) as repairs:
        (finding,) = repairs.findings
        assert finding.fixes[0].safe == is_safe


@pytest.mark.parametrize("moved", ["replay()", "state = trunk(x)"])
def test_it_is_not_safe_where_the_forward_would_enter_or_leave_a_mode(moved):
    text = "".join(f"{line[2:]}\n" for line in REPLAY.splitlines() if line[:1] != "+")
    text = text.replace(f"    {moved}", f"    with torch.autocast('cpu'):\n        {moved}")
    text = text.replace("torch.cat(states)", "torch.cat(states).float()")
    MEMORY.fails(text)
    (finding,) = MEMORY.findings(text)
    assert "autocast" in finding.fixes[0].unsafe_because
