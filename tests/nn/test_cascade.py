import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import orbitpool as op
from orbitpool.data.preprocessing import Framing
from orbitpool.nn.canonical import canonical_pose
from orbitpool.nn.cascade import Cascade, EarlyStage, members_between, turns_of
from orbitpool.targets.classes import Classes
from orbitpool.training.image.stages import HeldOutTrunk, choose_stages
from orbitpool.transforms.framing import on_grid

PHI, TARGET = op.rotations(4) * op.flips(), Classes.learn([0, 1, 2])


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from(["background", "reflect"]), st.integers(0, 4))
def test_turned_images_reach_the_trunk_as_the_same_bits(height, width, fill, kind):
    image = torch.rand(1, 3, height, width) * 255
    if kind == 1:  # Symmetric, but for the last bits.
        image = (image + image.flip(-1) + image.flip(-2) + image.flip(-1, -2)) / 4
    elif kind == 2:  # Blank.
        image.fill_(7)
    elif kind == 3:  # No ramp tells an image from its half turn here.
        image = (image + image.flip(-1, -2)).round()
    elif kind == 4:  # Only the colours differ from place to place.
        image = torch.eye(3)[torch.randint(3, (1, height, width))].movedim(-1, 1) * 255
    framing = Framing(mean=[101.3] * 3, deviation=[37.1] * 3, size=33, span=31, fill=fill, exact=True)
    poses = torch.cat([canonical_pose(framing(turned), turns_of(PHI)) for turned in PHI(image)])
    assert (poses == poses[0]).all()
    assert any(turned.equal(poses[:1]) for turned in PHI(on_grid(framing(image))))
    assert (framing(image) - framing.model_copy(update={"exact": False})(image)).abs().max() < 5e-3


def test_only_turns_of_phi_are_used_and_noise_rarely_changes_the_pose():
    images = on_grid(nn.functional.interpolate(torch.randn(50, 1, 4, 4), 32, mode="bilinear"))
    posed = canonical_pose(images, turns_of(op.rotations(4)))
    assert torch.stack([(turned == posed).flatten(1).all(1) for turned in op.rotations(4)(images)]).any(0).all()
    noisy = canonical_pose(images + 0.02 * torch.randn_like(images), turns_of(op.rotations(4)))
    assert ((noisy - posed).abs().amax((1, 2, 3)) < 0.2).sum() >= 48


@pytest.mark.parametrize("phi", [PHI, op.rotations(6), op.rotations(8) * op.flips() * op.scales(1, 2), op.shifts(1)])
def test_the_stages_copies_add_up_to_phi(phi):
    parts = [members_between(phi, turn, turn + 1) for turn in range(len(turns_of(phi)))]
    assert sorted(str(member) for part in parts for member in part) == sorted(map(str, phi))
    assert {member.steps for member in parts[0]} == {member.steps for member in phi}


def cascade(first, second):
    torch.manual_seed(1)
    pools = [op.nn.TIPool(nn.Sequential(nn.Flatten(), nn.Linear(36, 4)), PHI) for _ in range(2)]
    stages = [EarlyStage(turns=[0, 1], features=4, margin=first), EarlyStage(turns=[1, 3], features=8, margin=second)]
    return Cascade(pools, 8, 3, stages, TARGET.lead).eval().requires_grad_(False)


def test_a_cascade_gives_what_one_image_at_a_time_gives():
    network, images, stages_reached = cascade(0.3, 0.2), torch.randn(200, 1, 6, 6), set()
    found, network = network(images), network.double()
    for image, answer in zip(canonical_pose(images, network.turns).double(), found, strict=True):
        copies = torch.cat(network.turns(image[None]))
        a, b = (pool.trunk(copies) for pool in network.pools)
        features = b[0], torch.cat([a[0], b[:3].amax(0)]), torch.cat([a.amax(0), b.amax(0)])
        *early, expected = (head(f) for head, f in zip([*network.early_heads, network.head], features, strict=True))
        leads = [float(scores.sort().values.diff()[-1]) for scores in early]
        doubts = np.interp(np.divide(leads, [0.3, 0.2]), [0.85, 1.15], [1, 0])
        for scores, doubt in zip(early[::-1], doubts[::-1], strict=True):
            expected = scores.lerp(expected, doubt)
        assert (answer - expected).abs().max() < 1e-4
        stages_reached.add(tuple(np.ceil(doubts.cumprod())))
    assert len(stages_reached) == 3


def test_sure_images_cost_one_pass_and_doubtful_ones_get_the_whole_maximum():
    images = torch.randn(10, 1, 6, 6)
    for margin, expected in (1e-6, 10), (1e6, 160):
        network, passes = cascade(margin, margin), []
        for pool in network.pools:
            pool.trunk.register_forward_hook(lambda _, inputs, output, passes=passes: passes.append(len(output)))
        outputs = network(images)
        assert sum(passes) == expected
        assert all(network(turned).equal(outputs) for turned in PHI(images))
    assert outputs.allclose(network.head(network.features(images)), atol=1e-6)
    one_copy = network.pools[1].trunk
    assert not one_copy(images.flip(-1)).allclose(one_copy(images), atol=0.01)


def held_out(signal, cost, count=400, noise=0.5):
    truth = 4 * torch.eye(3)[torch.arange(count) % 3] + 1.2 * torch.randn(count, 3)
    scores = {n: signal * (truth + noise * (1 / n - 1 / 8) ** 0.5 * torch.randn(count, 3)) for n in (1, 3, 8)}
    return HeldOutTrunk(scores, signal / 2, cost)


@pytest.mark.parametrize("useful", [0, 1])
def test_held_out_images_choose_the_trunks(useful):
    trunks = [held_out(1.99 if trunk == useful else 0.01, cost=0.5) for trunk in (0, 1)]
    stages = choose_stages(trunks, TARGET)
    assert stages[0].turns == ((1, 0), (0, 1))[useful]
    teacher, first = sum(trunk.scores[8] for trunk in trunks), stages[0].outputs
    leaving = TARGET.lead(first, first) > stages[0].margin
    assert leaving.float().mean() > 0.6
    assert first[leaving].argmax(1).equal(teacher[leaving].argmax(1))
    assert not first.argmax(1).equal(teacher.argmax(1))


def test_a_less_faithful_stage_lets_fewer_images_go_and_no_images_still_give_stages():
    steady, noisy = (choose_stages([held_out(2, 0.5, noise=noise)], TARGET)[0] for noise in (0.2, 0.8))
    assert noisy.margin > 2 * steady.margin
    assert choose_stages([held_out(1, 0.5, count=0), held_out(1, 2, count=0)], TARGET)[0].turns[0] > 0
