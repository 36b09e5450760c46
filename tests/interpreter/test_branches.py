"""A free and a use make a chain only if their branches can both be taken."""

import pytest

from tests.interpreter.running import runs


def may_raise(text):
    return any(reuse.raises for path in runs(text) for reuse in path.lifetimes.reuses)


@pytest.mark.parametrize(
    ("first", "between", "second", "together"),
    [
        ("fast", "", "fast", True),
        ("fast", "", "not fast", False),
        ("not fast", "", "fast", False),
        ("fast", "", "slow", True),
        ("fast", "fast = not fast", "not fast", True),
        ("mode == 'one'", "", "mode == 'other'", False),
        ("mode == 'one'", "", "mode != 'one'", False),
        ("fast and slow", "", "not fast", False),
        ("fast", "careful = not fast", "careful", False),
        ("FLAGS.mode == 'one'", "", "FLAGS.mode", True),
        ("FLAGS.mode == 'one'", "", "not FLAGS.mode", False),
        ("FLAGS.mode == 'one'", "", "FLAGS.mode == 'other'", False),
        ("FLAGS.mode in ('one', 'two')", "", "FLAGS.steps > 1", True),
        ("sys.argv[1] == 'one'", "", "sys.argv[2] == 'other'", True),
        ("sys.argv[1] == 'one'", "", "sys.argv[1] == 'other'", False),
    ],
)
def test_two_tests_on_unchanged_operands_are_correlated(first, between, second, together):
    assert together == may_raise(
        f"""
        from options import FLAGS

        fast, mode, slow = input(), input(), input()

        loss = a(x).sum()
        if {first}:
            loss.backward()
        {between}
        if {second}:
            loss.backward()
        """
    )


@pytest.mark.parametrize(
    ("backward_if", "cut_if", "raises"),
    [
        ("i % 4 == 3", "i % 4 == 3", False),
        ("(i + 1) % k == 0", "(i + 1) % k == 0", False),
        ("True", "i % 4 == 3", True),
        ("True", "i == 0", True),
        ("i == 0", "False", False),
    ],
)
def test_a_counter_is_followed_from_pass_to_pass(backward_if, cut_if, raises):
    assert raises == may_raise(
        f"""
        from options import k

        h = x
        for i in range(100):
            h = a(h)
            if {backward_if}:
                h.sum().backward()
            if {cut_if}:
                h = h.detach()
        """
    )


@pytest.mark.parametrize(
    ("leave", "raises"), [("continue", False), ("break", False), ("pass", True)]
)
def test_a_branch_that_leaves_the_pass_excludes_the_rest(leave, raises):
    assert raises == may_raise(
        f"""
        for _ in range(10):
            loss = a(x).sum()
            if loss.item() > 1:
                loss.backward()
                {leave}
            loss.backward()
        """
    )


@pytest.mark.parametrize(
    ("layer", "kind", "raises"),
    [("a", "Linear", True), ("a", "Conv", False), ("Own()", "Own", True), ("Own()", "Conv", False)],
)
def test_a_layer_is_told_by_the_name_of_its_class(layer, kind, raises):
    assert raises == may_raise(
        f"""
        class Own(nn.Module):
            pass

        loss = a(x).sum()
        if {layer}.__class__.__name__.find("{kind}") != -1:
            loss.backward()
        loss.backward()
        """
    )


def test_the_code_after_a_branch_whose_sides_all_return_is_run_too():
    assert may_raise(
        """
        fast, training = input(), input()

        def step():
            if fast:
                if training:
                    a(x).sum().backward()
                    return 1
                else:
                    return 2
            loss = a(x).sum()
            loss.backward()
            loss.backward()

        step()
        """
    )


@pytest.mark.parametrize(("mode", "passes"), [("no_grad", 1), ("enable_grad", 3)])
def test_an_early_exit_earns_more_passes_only_where_it_may_skip_a_backward(mode, passes):
    first, *_ = runs(
        f"""
        with torch.{mode}():
            for line in sys.stdin:
                y = a(x)
                if float(line) > 3:
                    print(y)
                else:
                    continue
        """
    )
    assert sum(each.is_pass for each in first.trace.executions) == passes
