<!-- The built-in scene. builtin.py fills in the names in braces for each episode. Sizes are a Panda hand's. -->
<mujoco model="lift">
  <compiler angle="radian"/>
  <!-- Elliptic cones with a high impratio keep a held object from creeping. -->
  <option timestep="0.002" cone="elliptic" impratio="20" jacobian="dense">
    <flag island="disable" autoreset="disable"/>
  </option>
  <size memory="200K"/>
  <default>
    <!-- Only the pairs listed below collide. -->
    <geom type="box" contype="0" conaffinity="0" mass="1e-6"/>
    <joint type="slide"/>
    <pair friction="{friction} {friction} 0.005 0.0001 0.0001"/>
    <!-- robosuite's boxes sink twice as deep into each other as this MuJoCo's do with the same settings.
         Twice the impedance width and √2 times the damping ratio give the same contact. -->
    <default class="soft">
      <pair solimp="0.9 0.95 0.002"/>
    </default>
    <default class="finger">
      <joint axis="0 1 0" armature="1.11" damping="{finger_damping}" frictionloss="{finger_friction}"/>
      <position kp="{finger_gain}" forcerange="-{cap} {cap}"/>
    </default>
  </default>

  <worldbody>
    <geom name="table" type="plane" size="1 1 1" pos="0 0 {table_z}"/>
    <!-- Operational-space control makes an arm a damped spring along each principal axis of its inertia.
         It also cancels the arm's weight, so the inertia is armature, which weighs nothing. -->
    <body name="arm" pos="{home}">
      <inertial pos="0 0 0" mass="1e-6" diaginertia="1 1 1"/>
      <joint name="arm0" axis="{axes[0]}" armature="{masses[0]}"/>
      <joint name="arm1" axis="{axes[1]}" armature="{masses[1]}"/>
      <joint name="arm2" axis="{axes[2]}" armature="{masses[2]}"/>
      <!-- The hand's origin is between the fingertips, and its z axis points out of them. -->
      <body name="hand" xyaxes="{hand_axes}">
        <geom name="palm" size="0.016 0.093 0.02" pos="0 0 -0.0513"/>
        <body name="finger0">
          <joint name="finger0" class="finger"/>
          <geom name="pad0" size="0.008 0.004 0.008" pos="0 0.0035 -0.0036"/>
          <!-- The finger itself, 0.5 mm behind the pad's face, which a hard squeeze reaches. -->
          <geom name="bone0" type="sphere" size="0.007" pos="0 0.00695 0"/>
        </body>
        <body name="finger1">
          <joint name="finger1" class="finger"/>
          <geom name="pad1" size="0.008 0.004 0.008" pos="0 -0.0035 -0.0036"/>
          <geom name="bone1" type="sphere" size="0.007" pos="0 -0.00695 0"/>
        </body>
      </body>
    </body>
    <body name="object" pos="{start}">
      <freejoint/>
      <geom name="object" type="{shape}" size="{size}" mass="{mass}"/>
    </body>
  </worldbody>

  <contact>
    <pair geom1="table" geom2="object" class="soft" friction="1 1 0.005 0.0001 0.0001" solref="0.02 1.414"/>
    <pair geom1="palm" geom2="object" class="soft" friction="1 1 0.005 0.0001 0.0001" solref="0.02 1.7"/>
    <pair geom1="pad0" geom2="object" class="soft" solref="{pad_time} {pad_damping}"/>
    <pair geom1="pad1" geom2="object" class="soft" solref="{pad_time} {pad_damping}"/>
    <pair geom1="bone0" geom2="object"/>
    <pair geom1="bone1" geom2="object"/>
    <pair geom1="table" geom2="bone0"/>
    <pair geom1="table" geom2="bone1"/>
  </contact>

  <actuator>
    <position joint="arm0" kp="{springs[0]}" kv="{dampers[0]}"/>
    <position joint="arm1" kp="{springs[1]}" kv="{dampers[1]}"/>
    <position joint="arm2" kp="{springs[2]}" kv="{dampers[2]}"/>
    <position joint="finger0" class="finger"/>
    <position joint="finger1" class="finger"/>
  </actuator>

  <!-- Forces on the object, in the world's frame. -->
  <sensor>
    <contact body1="finger0" body2="object" data="force" reduce="netforce"/>
    <contact body1="finger1" body2="object" data="force" reduce="netforce"/>
    <contact geom1="table" geom2="object" data="force" reduce="netforce"/>
  </sensor>
</mujoco>
