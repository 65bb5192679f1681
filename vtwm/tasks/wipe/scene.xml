<!-- scene.py fills in the names in braces for each episode. -->
<mujoco model="wipe">
  <!-- The arm cancels its own weight. -->
  <option timestep="0.005" gravity="0 0 0" cone="elliptic" impratio="100000" jacobian="dense">
    <flag island="disable" autoreset="disable"/>
  </option>
  <size memory="50K"/>
  <default>
    <geom contype="0" conaffinity="0"/>
    <joint type="slide"/>
    <intvelocity kp="{arm_stiffness}" kv="200" actrange="-1 1"/>
    <default class="spot">
      <geom type="cylinder" size="{spot_radius} 0.0001" rgba="0.6 0.1 0.1 1"/>
    </default>
  </default>

  <worldbody>
    <camera name="video" pos="0.06 -0.17 0.15" xyaxes="1 0 0 0 0.68 0.73" fovy="42"/>
    <body name="surface" pos="{origin}" xyaxes="{axes}">
      <geom name="surface" type="plane" size="1 1 1" rgba="0.9 0.9 0.9 1"/>
      {spots}
    </body>
    <body name="hand">
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
      <joint name="z" axis="0 0 1"/>
      <geom name="tool" size="{tool_radius}" mass="{mass}" rgba="0.85 0.85 0.3 1"/>
      <!-- It looks straight down: +x is to the right of the image, and +y at its top. -->
      <camera name="image" pos="{camera}" fovy="{fovy}"/>
    </body>
  </worldbody>

  <!-- MuJoCo's usual contact pushes sliding bodies apart, so a tool hops. At an impedance near zero, the
       contact is a plain spring and damper with solref's values times the mass. The large impratio keeps
       its friction hard. -->
  <contact>
    <pair geom1="surface" geom2="tool" friction="{friction} {friction} 0 0 0"
          solimp="0.0001 0.0001 0.001" solref="{solref}" solreffriction="0 -0.02"/>
  </contact>

  <actuator>
    <intvelocity joint="x"/>
    <intvelocity joint="y"/>
    <intvelocity joint="z"/>
  </actuator>

  <sensor>
    <!-- On the tool, in the world's frame. -->
    <contact name="force" geom1="surface" geom2="tool" data="force" reduce="netforce"/>
    <framepos name="tool" objtype="xbody" objname="hand" reftype="xbody" refname="surface"/>
  </sensor>
</mujoco>
