from aotxla.hlo import build
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32
from aotxla.passes.rewrite import Rules, Turn, map_nodes


def test_rules_are_tried_by_table_then_turn_then_name():
    def a(node): ...
    def b(node): ...
    def c(node): ...
    def d(node): ...
    def e(node): ...

    included = Rules()
    included("add", turn=Turn.LAST)(e)
    table = Rules(included)
    table("add", turn=Turn.LAST)(a)
    table("add")(c)
    table("add")(b)
    table("add", turn=Turn.FIRST)(d)
    assert table.by_opcode["add"] == [e, d, b, c, a]


def test_a_computation_that_nothing_changes_is_itself():
    total = build.function("total", [Shape(F32, (4,))], lambda x: build.fold("add", x, [0]))

    def same(computation):
        return map_nodes(computation, lambda node, new: new[node], same)

    assert same(total) is total
