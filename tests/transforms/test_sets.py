import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import orbitpool as op
from orbitpool.transforms.framing import rescale
from orbitpool.transforms.members import ALL_TURNS, Turn


def test_turns_match_numpy_and_compose():
    image = torch.arange(12).view(3, 4)
    for turn in ALL_TURNS:
        assert np.array_equal(turn(image), np.rot90(np.fliplr(image) if turn.mirror else image, turn.quarters))
        assert turn.inverse()(turn(image)).equal(image)
        for first in ALL_TURNS:
            assert turn.after(first)(image).equal(turn(first(image)))


@pytest.mark.parametrize(
    ("phi", "size", "exact", "symmetries", "group"),
    [
        (op.rotations(4) * op.flips(), 8, 8, 8, True),
        (op.rotations(24), 24, 4, 4, False),
        (op.rotations(6), 6, 2, 2, False),
        (op.rotations(13, max_angle=90), 13, 3, 1, False),
        (op.rotations(5, max_angle=180), 4, 4, 4, True),
        (op.rotations(8) * op.rotations(8), 8, 4, 4, False),
        (op.flips() * op.shifts(3), 18, 2, 2, False),
        (op.scales(0.7, 1, 1.4) * op.rotations(4), 12, 4, 4, False),
    ],
)
def test_a_set_knows_itself(phi, size, exact, symmetries, group):
    assert (len(phi), sum(phi.exact), len(phi.symmetries), phi.is_group) == (size, exact, symmetries, group)


def test_a_range_has_both_ends():
    assert [member.angle for member in op.rotations(5, max_angle=90)] == [270, 315, 0, 45, 90]


@pytest.mark.parametrize("shape", [(21, 21), (20, 31)])
def test_rotation_is_counter_clockwise_and_does_not_shear(shape):
    image = np.pad(np.random.default_rng(0).random((shape[0] - 2, shape[1] - 2)), 1)
    copy = op.rotations(12)(torch.from_numpy(image)[None, None])[1]
    assert np.allclose(copy[0, 0], ndimage.rotate(image, 30, reshape=False, order=1, mode="grid-constant"))


def test_shifts_and_scales_move_a_lit_pixel():
    image = torch.zeros(1, 1, 21, 21)
    image[..., 10, 14] = 1
    assert {divmod(int(copy.argmax()), 21) for copy in op.shifts(3)(image)} == {
        (y, x) for y in (7, 10, 13) for x in (11, 14, 17)
    }
    assert [int(copy.argmax()) % 21 for copy in op.scales(0.5, 2)(image)] == [12, 18]


def test_corners_are_filled_with_the_background():
    assert op.rotations(8)(torch.full((1, 2, 9, 9), 200.0))[1].unique().tolist() == [200]


def test_grids_stay_in_float32_under_autocast():
    image = torch.rand(1, 1, 256, 256)
    with torch.autocast("cpu"):
        copy = op.rotations(8)(image)[1]
    assert (copy - op.rotations(8)(image.double())[1]).abs().max() < 1e-4


def test_sampling_repeats_and_keeps_the_order():
    phi = op.rotations(24)
    first, second = (phi.sample(5, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert first == second
    assert [member.angle for member in first] == sorted({member.angle for member in first})
    assert len(first) == 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: op.rotations(0),
        lambda: op.rotations(10**9),
        lambda: op.rotations(3, max_angle=0),
        op.scales,
        lambda: op.shifts(0),
        op.custom,
    ],
)
def test_bad_sets_are_refused(make):
    with pytest.raises(op.InputError):
        make()


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(8, 33),
    st.sampled_from(ALL_TURNS),
    st.sampled_from(["background", "reflect"]),
)
def test_framing_commutes_with_turns(height, width, size, turn, fill):
    image, scale = torch.rand(2, height, width), (size - 3) / max(height, width)
    assert torch.allclose(rescale(turn(image), size, scale, fill), turn(rescale(image, size, scale, fill)), atol=1e-5)


def test_framing_keeps_the_far_ends_of_a_long_image():
    image = torch.zeros(10, 100)
    image[4:6, :4] = 1
    framed = rescale(image, 20, 0.2, "background")
    assert framed[:, 0].max() > 0.05
    assert Turn(True)(framed)[:, 0].max() == 0
