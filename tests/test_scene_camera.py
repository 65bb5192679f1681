"""The camera of any MJCF scene, against projective geometry."""

import numpy as np
import pytest

from vtwm.errors import InputError
from vtwm.sim.camera import AMBIENT, BACKGROUND, LIGHT, Cameras

RED, GREEN = 'rgba="1 0 0 1"', 'rgba="0 1 0 1"'


def scene(geoms, fovy=60, camera=""):
    """The camera looks down from 1 m, and slides along x."""
    return f"""<mujoco><asset><material name="blue" rgba="0 0 1 1"/></asset><worldbody>{geoms}
    <body pos="0 0 1"><joint type="slide" axis="1 0 0"/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
    <camera name="eye" fovy="{fovy}" {camera}/></body></worldbody></mujoco>"""


def drawn(geoms, size=(96, 128), slide=0.0, fovy=60, **report):
    return Cameras([scene(geoms, fovy)], {"eye": size})({"qpos": np.array([[slide]])} | report)["eye"][0]


def red(image):
    return (image[..., 0] > 0) & (image[..., 1] == 0)


@pytest.mark.parametrize("seed", range(8))
def test_a_box_top_covers_the_pixels_that_a_pinhole_gives(seed):
    rng = np.random.default_rng(seed)
    (x, y, z, slide), fovy = rng.uniform(-0.15, 0.15, 4), rng.uniform(40, 90)
    box = f'<geom type="box" pos="{x} {y} {z - 1e-9}" size="0.2 0.1 1e-9" {RED}/>'
    metres = (1 - z) * np.tan(np.radians(fovy / 2)) / 48
    rows, columns = np.indices((96, 128)) + 0.5
    inside = (abs((columns - 64) * metres + slide - x) < 0.2) & (abs((48 - rows) * metres - y) < 0.1)
    assert inside.any()
    np.testing.assert_array_equal(red(drawn(box, slide=slide, fovy=fovy)), inside)


def test_a_sphere_fills_its_tangent_cone_and_is_lit_by_its_normals():
    image = drawn(f'<geom size="0.3" {RED}/>', (201, 201))
    radius = 100.5 * np.tan(np.arcsin(0.3)) / np.tan(np.radians(30))
    assert red(image).sum() == pytest.approx(np.pi * radius**2, rel=0.01)
    assert image[100, 100, 0] == round(255 * (AMBIENT + (1 - AMBIENT) * LIGHT[2]))
    assert image[..., 0].max() == 255
    np.testing.assert_allclose(image[0, 0], 255 * np.array(BACKGROUND), atol=0.51)


def test_the_nearest_geom_hides_others_unless_a_report_clears_it():
    geoms = f'<geom type="plane" size="1 1 1" {GREEN}/><geom size="0.1" pos="0 0 0.3" material="blue"/>'
    geoms += f'<geom size="0.1" pos="0 0 0.6" group="3" {RED}/>'

    def middle(**report):
        return drawn(geoms, (9, 9), **report)[4, 4].nonzero()[0].tolist()

    assert middle() == [2]
    assert middle(geom_rgba=np.array([[[0, 1, 0, 1], [1, 0, 1, 1], [1, 0, 0, 1]]])) == [0, 2]
    assert middle(geom_rgba=np.array([[[0, 1, 0, 1], [1, 0, 1, 0], [1, 0, 0, 1]]])) == [1]


def test_each_episode_is_drawn_from_its_own_scene():
    geoms = [f'<geom size="{size}" pos="{size} 0 0" {RED}/>' for size in (0.1, 0.3)]
    cameras = Cameras([scene(geoms[0], 40), scene(geoms[1], 70)], {"eye": (96, 128)})
    images = cameras({"qpos": np.array([[0.1], [-0.1]])})["eye"]
    np.testing.assert_array_equal(images[0], drawn(geoms[0], slide=0.1, fovy=40))
    np.testing.assert_array_equal(images[1], drawn(geoms[1], slide=-0.1, fovy=70))


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(InputError, match="no camera named side; it has eye"):
        Cameras([scene("")], {"side": (8, 8)})
    with pytest.raises(InputError, match="orthographic"):
        Cameras([scene("", camera='projection="orthographic"')], {"eye": (8, 8)})
    with pytest.raises(InputError, match="from 1 to 4096 pixels"):
        Cameras([scene("")], {"eye": (0, 8)})
    with pytest.raises(InputError, match="geom_rgba"):
        drawn('<geom size="1"/>', geom_rgba=np.ones((1, 3)))
