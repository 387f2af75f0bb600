"""One step of MuJoCo's physics, with contact and joint limits, for the robot of hopper.xml."""

from pathlib import Path

import jax
import mujoco
from mujoco import mjx

robot = mjx.put_model(mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("hopper.xml"))))
at_rest = mjx.make_data(robot)


def step(position, velocity, control):
    data = mjx.step(robot, at_rest.replace(qpos=position, qvel=velocity, ctrl=control))
    return {"position": data.qpos, "velocity": data.qvel}


# Donating the state lets C update it in place.
model = jax.jit(step, donate_argnames=("position", "velocity")), (at_rest.qpos, at_rest.qvel, at_rest.ctrl)
