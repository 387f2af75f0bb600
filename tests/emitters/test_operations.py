"""Every opcode and element type through generated C, and the manual's table of them."""

import re
from pathlib import Path

import numpy as np
import pytest
from hlo_samples import SAMPLES, module_text, random_arguments
from test_evaluator import assert_close, leaves

import aotxla
from aotxla.hlo import ops
from aotxla.hlo.evaluator import evaluate
from aotxla.hlo.parser import parse
from aotxla.hlo.types import TYPES
from aotxla.passes.expand.linalg.calls import TARGETS

PAGE = (Path(__file__).parents[2] / "docs" / "operations.md").read_text("utf-8")


def table(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", section)[2:]
    ]


def names(cell):
    return re.findall("`([^`]+)`", cell)


def test_the_table_lists_every_type():
    listed = {name: kind for kind, cell, _ in table("Element types") for name in names(cell)}
    assert listed == {name: t.kind if t.kind in ops.VALUES else "other" for name, t in TYPES.items()}


def test_the_table_lists_every_opcode_with_its_types():
    rows = [(opcode, kinds) for cell, kinds, _ in table("Opcodes") for opcode in names(cell)]
    assert sorted(opcode for opcode, _ in rows) == sorted(ops.OPS)
    for opcode, kinds in rows:
        accepted = set(ops.OPS[opcode].types)
        assert kinds == "refused" or (
            accepted - set(ops.VALUES) if kinds == "any" else accepted == set(kinds.split())
        )


def test_what_the_table_calls_refused_is_refused():
    text = """ENTRY e {
      t = token[] after-all()  x = f32[2] parameter(0)  n = s32[1] parameter(1)
      a = (f32[2], token[]) infeed(t)
      b = token[] outfeed(x, t), outfeed_shape=f32[2]
      c = (f32[2], u32[], token[]) send(x, t), channel_id=1
      d = token[] send-done(c), channel_id=1
      f = (f32[2], u32[], token[]) recv(t), channel_id=2
      g = (f32[2], token[]) recv-done(f), channel_id=2
      ROOT h = f32[2] ragged-all-to-all(x, x, n, n, n, n), replica_groups={{0}}
    }"""
    with pytest.raises(aotxla.Error) as refusal:
        aotxla.compile(text)
    [listed] = [names(cell) for cell, kinds, _ in table("Opcodes") if kinds == "refused"]
    assert sorted(re.findall(r"error: (\S+)", str(refusal.value))) == sorted(listed)


def test_the_table_lists_every_custom_call():
    lapack, others, [top_k], identities, inert = (names(cell) for cell, _ in table("Custom calls"))
    assert {re.sub(r"^lapack_.(\w+)_ffi$", r"\1", target) for target in TARGETS} == {*lapack, *others}
    calls = [
        f'v{n + 1} = f32[3] custom-call(v{n}), custom_call_target="{t}"' for n, t in enumerate(identities)
    ]
    effect = "custom_call_has_side_effect=true"
    calls[:0] = (
        f'unused{n} = () custom-call(v0), custom_call_target="{t}", {effect}' for n, t in enumerate(inert)
    )
    top = f'r = (f32[1], s32[1]) custom-call(v{len(identities)}), custom_call_target="{top_k}"'
    text = "\n".join(["ENTRY e { v0 = f32[3] parameter(0)", *calls, top, "}"])
    assert [x.tolist() for x in aotxla.compile(text)([1, 7, 2])] == [[7], [1]]


@pytest.mark.parametrize("name", SAMPLES)
def test_op_agrees_with_the_evaluator(name):
    text = module_text(*SAMPLES[name])
    entry = parse(text).entry
    arguments = random_arguments(entry)
    assert_close(aotxla.compile(text)(*arguments), evaluate(entry, *arguments))


MOVES = """
last {{ a = {t}[] parameter(0)  ROOT b = {t}[] parameter(1) }}
larger {{ a = {t}[] parameter(0)  b = {t}[] parameter(1)  c = maximum(a, b) }}
again {{ s = (s32[], {t}[5,7]) parameter(0)  c = compare(s#0, s32[] constant(9)), direction=LT }}
turn {{ s = (s32[], {t}[5,7]) parameter(0)  r = reverse(s#1), dimensions={{1}}
  n = tuple(add(s#0, s32[] constant(1)), r) }}
ENTRY main {{
  x = {t}[5,7] parameter(0)  i = s32[] parameter(1)  rows = s32[3] parameter(2)
  corner = {t}[1,1] slice(x), slice={{[1:2], [2:3]}}
  one = {t}[] reshape(corner)
  t = transpose(x), dimensions={{1,0}}
  p = pad(t, one), padding=1_-1_1x0_2
  c = concatenate(x, x), dimensions={{1}}
  d = {t}[2,3] dynamic-slice(x, i, i), dynamic_slice_sizes={{2,3}}
  g = gather(x, rows), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
    index_vector_dim=1, slice_sizes={{1,7}}
  s = scatter(x, rows, g), update_window_dims={{1}}, inserted_window_dims={{0}},
    scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=last
  m = reduce(x, one), dimensions={{0}}, to_apply=larger
  w = while(tuple(i, x)), condition=again, body=turn
  r = tuple(p, c, d, dynamic-update-slice(c, d, i, i), g, s, m, w#1)
}}"""


@pytest.mark.parametrize("type", [name for name, t in TYPES.items() if t.kind in ops.VALUES])
def test_every_type_moves_unchanged(type):
    text = MOVES.format(t=type)
    x = np.random.default_rng(0).permutation(35).reshape(5, 7) % 6 + 1
    arguments = [x.astype(TYPES[type].dtype), np.int32(2), np.int32([4, 0, 9])]
    got, want = aotxla.compile(text)(*arguments), evaluate(parse(text).entry, *arguments)
    assert [a.tolist() for a in leaves(got)] == [a.tolist() for a in leaves(want)]


def test_opaque_values_pass_through():
    text = """ENTRY e { a = opaque[] parameter(0)  b = opaque[] parameter(1)  p = pred[] parameter(2)
      ROOT r = opaque[] select(p, a, b) }"""
    assert aotxla.compile(text)(np.uintp(8), np.uintp(16), False) == 16
