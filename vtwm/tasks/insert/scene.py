"""The insertion's MJCF. A stiff hand carries a camera, and a peg on a sprung wrist that does not tilt.

Lengths are in m, from where the peg's tip starts. The robot compensates for gravity, so there is none.
"""

import math
from typing import Any

from vtwm.errors import InputError

SPEED = 0.08
"""m/s along an axis, at a command of 1."""
SURFACE = -0.027
"""The fixture's usual height."""
CHAMFER = 0.006
"""Its width around the hole."""
GOAL, BOTTOM = 0.020, 0.024
"""Depths below the surface."""
LATERAL, AXIAL = 4000.0, 2000.0
"""N/m, the wrist's usual stiffness."""
CAMERA = (0.0, -0.08, 0.06)
"""Where it should be on the hand. It looks straight down, and cannot see the peg."""
FIELD_OF_VIEW, PIXELS = 64.0, 32
MARK = 0.015
"""The radius of a red disc on the fixture, which is as far from the hole as the camera is from the peg."""
SHAPES = ("round", "square")
WALLS, PEG_LENGTH, EXTENT = 8, 0.05, 0.4


def scene(condition: Any) -> str:
    c = condition
    if c.shape not in SHAPES:
        raise InputError(f"a peg is {' or '.join(SHAPES)}, not {c.shape!r}")
    half, round_ = c.width / 2, c.shape == "round"
    mouth = half + c.clearance / 2 + CHAMFER
    form = "cylinder" if round_ else "box"
    mount = [usual + error for usual, error in zip(CAMERA, c.mount_error, strict=True)]
    axes = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
    springs = dict(zip(axes, (LATERAL, LATERAL, AXIAL), strict=True))
    # A hand of this inertia and gain follows its command within 10 ms, and no load deflects it.
    slides = "".join(f'<joint name="{name}" axis="{axis}" armature="1e4"/>' for name, axis in axes.items())
    drives = "".join(f'<velocity joint="{name}" kv="1e6"/>' for name in axes)
    wrist = "".join(
        f'<joint axis="{axis}" stiffness="{springs[name] * c.stiffness}" damping="20"/>'
        for name, axis in axes.items()
    )

    def size(radius: float, height: float) -> str:
        return _numbers(radius, height) if round_ else _numbers(radius, radius, height)

    return f"""<mujoco model="insert">
  <compiler angle="radian"/>
  <option timestep="0.0025" gravity="0 0 0" integrator="implicitfast" cone="elliptic" impratio="100"/>
  <size memory="256K"/>
  <default>
    <joint type="slide"/>
    <!-- Contacts harden over their first 0.2 mm. On harder ones, a sliding peg would chatter. -->
    <geom contype="0" conaffinity="0" friction="{c.friction}" solref="0.005 1" solimp="0.1 0.95 0.0002"/>
    <default class="solid"><geom conaffinity="1" group="3"/></default>
  </default>
  <asset><mesh name="wall" vertex="{_wall(c.slope)}"/></asset>
  <worldbody>
    <camera name="side" pos="0.17 -0.12 0.08" xyaxes="0.47 0.88 0 -0.35 0.19 0.92" fovy="50"/>
    <frame pos="{_numbers(*c.hole)}">
      <geom type="plane" size="0 0 1" rgba="0.6 0.62 0.65 1"/>
      <geom type="cylinder" pos="{_numbers(*CAMERA[:2], 0)}" size="{MARK} 1e-5" rgba="0.9 0.1 0.1 1"/>
      <frame euler="0 0 {c.yaw}">
        <geom type="{form}" size="{size(mouth, 1e-5)}" rgba="0.5 0.52 0.55 1"/>
        <geom type="{form}" size="{size(mouth - CHAMFER, 2e-5)}" rgba="0.2 0.2 0.22 1"/>
        <geom class="solid" type="plane" pos="0 0 {-BOTTOM}" size="0 0 1"/>
        {"".join(_placed(index, mouth, round_) for index in range(WALLS))}
      </frame>
    </frame>
    <body name="hand">
      {slides}
      <geom type="box" pos="0 -0.035 0.073" size="0.016 0.055 0.01" rgba="0.95 0.96 0.98 1"/>
      <camera name="image" pos="{_numbers(*mount)}" fovy="{FIELD_OF_VIEW}"/>
      <body name="peg">
        {wrist}
        <site name="wrist"/>
        <geom type="{form}" pos="0 0 {PEG_LENGTH / 2}" size="{size(half, PEG_LENGTH / 2)}"
          euler="0 0 {c.yaw}" mass="0.1" contype="1" rgba="0.85 0.68 0.25 1"/>
        <geom type="cylinder" pos="0 0 0.057" size="0.013 0.007" mass="0" rgba="0.2 0.22 0.25 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>{drives}</actuator>
  <sensor><force name="wrist" site="wrist"/></sensor>
</mujoco>"""


def _wall(slope: float) -> str:
    """The corners of a slab whose edge along y is chamfered. MuJoCo collides convex shapes only."""
    profile = [(0, 0), (-CHAMFER, -CHAMFER * math.tan(slope)), (-CHAMFER, -0.1), (EXTENT, -0.1), (EXTENT, 0)]
    return " ".join(_numbers(x, y, z) for x, z in profile for y in (-EXTENT, EXTENT))


def _placed(index: int, mouth: float, round_: bool) -> str:
    """One of the walls around the hole. Every other one stands clear of a square hole's corners."""
    angle, radius = 2 * math.pi * index / WALLS, mouth * (1 if round_ or index % 2 == 0 else 2)
    place = _numbers(radius * math.cos(angle), radius * math.sin(angle), 0)
    return f'<geom class="solid" type="mesh" mesh="wall" pos="{place}" euler="0 0 {angle}"/>'


def _numbers(*values: float) -> str:
    return " ".join(map(str, values))
