"""What the compiler makes of the chat example, with small random weights in place of the pretrained ones."""

import sys
from types import SimpleNamespace

import pytest
from c_programs import REPOSITORY

from aotxla import frontends
from aotxla.hlo.counting import trip_count
from aotxla.pipeline import compile_module
from tests.plans import OPTIONS, kernels, normal


def loops(plan):
    for step in plan.steps:
        if step.node.opcode == "loop":
            yield step.node
        for callee in step.callees:
            yield from loops(callee)


@pytest.mark.slow
def test_a_steps_work_follows_its_position_and_not_the_size_of_the_cache(monkeypatch):
    class Weights(dict):
        def __missing__(self, name):
            rows = 192 if name.split(".")[-2] in ("q_proj", "k_proj", "v_proj") else 32
            return normal(32) if "norm" in name else normal(rows, 192 if "o_proj" in name else 32)

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=lambda *names: None))
    monkeypatch.setitem(sys.modules, "safetensors.numpy", SimpleNamespace(load_file=lambda path: Weights()))
    example = {}
    exec((REPOSITORY / "examples/chat/smollm.py").read_text(), example)

    def costs(context):
        example["CONTEXT"] = context
        model = frontends.load_model(
            example["lowered"](example["next_token"]), frontends.Examples(), None, None
        )
        compute = compile_module(model.module, OPTIONS)
        work = [share.work for step in kernels(compute.plan) for share in step.shares]
        return work, [trip_count(x) for x in loops(compute.plan)], compute.shared_bytes

    work, trips, workspace = costs(512)
    assert work and trips == [example["LAYERS"], None]  # the position decides how many pages are read
    assert costs(4096) == (work, trips, workspace)
