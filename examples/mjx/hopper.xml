<!-- A body on a vertical rail, with a jointed leg that can push it off the floor. -->
<mujoco model="hopper">
  <option timestep="0.002" iterations="4" ls_iterations="8"/>
  <default>
    <joint axis="0 1 0" damping="1" stiffness="100" armature="0.02"/>
    <geom type="capsule" size="0.03" contype="0" conaffinity="0"/>
    <motor gear="70" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 0.1" contype="1" conaffinity="1"/>
    <body name="torso" pos="0 0 0.6">
      <joint name="height" type="slide" axis="0 0 1" damping="0" stiffness="0"/>
      <geom type="sphere" size="0.1"/>
      <body name="thigh">
        <joint name="hip" range="-60 60"/>
        <geom fromto="0 0 0 0.15 0 -0.2"/>
        <body name="shin" pos="0.15 0 -0.2">
          <joint name="knee" range="-70 70"/>
          <geom fromto="0 0 0 -0.15 0 -0.2"/>
          <geom name="foot" type="sphere" pos="-0.15 0 -0.2" size="0.04" contype="1" conaffinity="1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="hip"/>
    <motor joint="knee"/>
  </actuator>
</mujoco>
