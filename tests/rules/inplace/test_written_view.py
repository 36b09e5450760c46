from tests.rules.inplace.test_overwritten_tensor import FORWARD, forward
from tests.settings import DATA

VIEW = "is a view and"
SLICES = {"a(x).chunk(2)": "a(x)[:3], a(x)[3:]"}


def test_a_part_is_computed_anew():
    program = forward(
        "top, rest = a(x).chunk(2)",
        "- top *= 2  # AB103",
        "+ top = top * 2",
        "return b(torch.cat([top, rest]))",
    )
    FORWARD.repairs(program, safe=True, raises=VIEW, meant=SLICES)


def test_a_part_is_cloned_before_its_items_are_written():
    program = forward(
        "top, rest = a(x).chunk(2)",
        "+ top = top.clone()",
        "top[0] = 0  # AB103",
        "return b(torch.cat([top, rest]))",
    )
    FORWARD.repairs(program, safe=True, raises=VIEW, meant=SLICES)


def test_a_write_that_is_meant_for_the_whole_gets_advice():
    program = forward("h = a(x)", "for row in h:", "-     row -= 1  # AB103", "return b(h)")
    FORWARD.advises(program, raises=VIEW)


def test_parts_that_outlive_a_write_to_their_base():
    program = forward(
        "h = a(x)",
        "- top, rest = h.chunk(2)  # AB103",
        "+ top, rest = h.clone().chunk(2)",
        "h[0] = 0",
        "return b(h) + torch.cat([rest, top])",
    )
    FORWARD.repairs(program, safe=False, raises=VIEW, meant={"h.chunk": "(h + 0).chunk"})


def test_parts_of_data_may_be_written():
    FORWARD.accepts(forward("top, rest = x.chunk(2)", "top *= 2", "return b(a(x))"))


def test_a_method_that_tensors_lack_is_no_write():
    DATA.accepts(
        """
        import vendor

        net = nn.Linear(3, 3)
        for x, y in batches:
            out = vendor.Record(net(x))
            for row in out.unbind(0):
                row.lock_()
            out.sum().backward()
        # file: vendor.py
        class Record:
            def __init__(self, tensor):
                self.sum = tensor.sum

            def unbind(self, dim):
                return [self]

            def lock_(self):
                pass
        """
    )
