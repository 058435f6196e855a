<!-- Six joints and a parallel gripper at a table. Each task adds its objects. Metres, radians, kilograms. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <!-- Elliptic cones with a high impratio prevent slip in a friction grasp. -->
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
    <quality numslices="12" numstacks="6" numquads="1"/>
  </visual>

  <default>
    <geom solref="0.01 1" friction="0.5"/>
    <default class="link">
      <joint axis="0 1 0" armature="0.1" damping="0.5"/>
      <geom type="capsule" contype="0" conaffinity="0" density="400" rgba="0.82 0.84 0.88 1"/>
      <position kp="1500" kv="40" forcerange="-30 30" inheritrange="1"/>
    </default>
    <!-- Furniture collides only with the end effector. -->
    <default class="furniture">
      <geom type="box" contype="0" conaffinity="2"/>
    </default>
    <default class="hand">
      <geom type="box" contype="2" conaffinity="1" rgba="0.18 0.2 0.24 1"/>
      <default class="finger">
        <joint type="slide" range="0 0.04" armature="0.2" damping="2"/>
        <geom size="0.01 0.005 0.035" friction="1.2 0.02" condim="4" mass="0.05"/>
        <position kp="500" kv="25" forcerange="-10 10" inheritrange="1"/>
      </default>
    </default>
  </default>

  <worldbody>
    <light pos="0.6 -0.3 1.5" dir="-0.2 0.2 -1" directional="true" diffuse="0.45 0.45 0.45"/>
    <camera name="front" pos="0.66 -0.38 0.46" xyaxes="0.84 0.54 0 -0.35 0.55 0.76" fovy="45"/>
    <geom name="table" type="plane" size="3 3 0.1" rgba="0.72 0.66 0.56 1"/>

    <body name="shoulder" childclass="link" gravcomp="1">
      <joint name="shoulder_pan" axis="0 0 1" range="-2 2"/>
      <geom type="cylinder" fromto="0 0 0 0 0 0.15" size="0.05" rgba="0.2 0.4 0.7 1"/>
      <body name="upper_arm" pos="0 0 0.15" gravcomp="1">
        <joint name="shoulder_lift" range="-2.4 0.3"/>
        <geom fromto="0 0 0 0.35 0 0" size="0.032"/>
        <body name="forearm" pos="0.35 0 0" gravcomp="1">
          <joint name="elbow" range="0.2 2.8"/>
          <geom fromto="0 0 0 0.35 0 0" size="0.026"/>
          <body name="wrist_1" pos="0.35 0 0" gravcomp="1">
            <joint name="wrist_1" range="-2.6 1.2"/>
            <geom type="sphere" size="0.033" rgba="0.2 0.4 0.7 1"/>
            <body name="wrist_2" gravcomp="1">
              <joint name="wrist_2" axis="1 0 0" range="-1.2 1.2"/>
              <geom fromto="0 0 0 0 0 -0.06" size="0.022"/>
              <body name="hand" pos="0 0 -0.08" gravcomp="1">
                <joint name="wrist_3" axis="0 0 1" range="-3 3"/>
                <geom class="hand" size="0.018 0.052 0.012" mass="0.2"/>
                <camera name="wrist" pos="0.04 0 -0.005" xyaxes="0 1 0 -0.94 0 0.34" fovy="120"/>
                <site name="hand" pos="0 0 -0.07" size="0.001" group="4"/>
                <body name="left_finger" pos="0 0.005 -0.047" childclass="finger" gravcomp="1">
                  <joint name="left_finger" axis="0 1 0"/>
                  <geom/>
                </body>
                <body name="right_finger" pos="0 -0.005 -0.047" childclass="finger" gravcomp="1">
                  <joint name="right_finger" axis="0 -1 0"/>
                  <geom/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <!-- objects -->
  </worldbody>

  <equality>
    <joint joint1="left_finger" joint2="right_finger" solref="0.01 1"/>
  </equality>

  <actuator>
    <position class="link" joint="shoulder_pan"/>
    <position class="link" joint="shoulder_lift"/>
    <position class="link" joint="elbow"/>
    <position class="link" joint="wrist_1"/>
    <position class="link" joint="wrist_2"/>
    <position class="link" joint="wrist_3"/>
    <position class="finger" joint="left_finger"/>
    <position class="finger" joint="right_finger"/>
  </actuator>
</mujoco>
