"""One step of three models that come with MJX, alone and in a batch of 64."""

from __future__ import annotations

from pathlib import Path

import jax
import mujoco
import numpy as np
from mujoco import mjx

SCENES = {  # the file, and the steps after which it has several contacts
    "humanoid": ("humanoid/humanoid.xml", 48),
    "quadruped": ("barkour_v0/assets/barkour_v0_mjx.xml", 100),
    "hand": ("shadow_hand/scene_right.xml", 150),
}


def scene(name: str):
    """One of the models that come with MJX, and a state in which it touches something."""
    file, settle = SCENES[name]
    model = mujoco.MjModel.from_xml_path(str(Path(mjx.__file__).parent / "test_data" / file))
    data = mujoco.MjData(model)
    if name == "quadruped":
        mujoco.mj_resetDataKeyframe(model, data, 0)
    data.ctrl += 0.05 * np.random.default_rng(3).standard_normal(model.nu)
    mujoco.mj_step(model, data, settle)
    return model, data


def example(name: str):
    model, data = scene(name.removesuffix("_batch"))
    robot = mjx.put_model(model)
    blank = mjx.make_data(robot)

    def step(qpos, qvel, warm, ctrl):
        after = mjx.step(robot, blank.replace(qpos=qpos, qvel=qvel, qacc_warmstart=warm, ctrl=ctrl))
        return after.qpos, after.qvel, after.qacc_warmstart

    args = tuple(np.array(x) for x in (data.qpos, data.qvel, data.qacc_warmstart, data.ctrl))
    if name.endswith("_batch"):
        return jax.vmap(step), tuple(np.tile(x, (64, 1)) for x in args)
    return step, args


NAMES = *SCENES, "quadruped_batch", "humanoid_batch"
