import pytest
import torch

import orbitpool as op


def test_equation_2_and_the_penalties():
    pool, codes = op.nn.RegionPool(3, (4, 5), 2, "random"), torch.randn(2, 3, 4, 5)
    w = pool.weight.detach()
    expected = [[(w[k, region] * image[k]).sum() for k in range(3) for region in range(2)] for image in codes]
    assert torch.allclose(pool(codes), torch.tensor(expected), atol=1e-5)
    rough = (w[..., 1:, :] - w[..., :-1, :]).square().sum() + (w[..., 1:] - w[..., :-1]).square().sum()
    assert torch.allclose(pool.penalty(l2=0.2, smooth=0.6), 0.1 * w.square().sum() + 0.3 * rough)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_values_and_gradients_equal_float64_under_autocast(layout):
    pool, codes = op.nn.RegionPool(6, (4, 5), 3, "random"), torch.randn(7, 6, 4, 5).to(memory_format=layout)
    inputs = codes.requires_grad_(), pool.weight
    with torch.autocast("cpu"):
        found = pool(codes)
    naive = (codes.double()[:, :, None] * pool.weight.double()).sum((3, 4)).flatten(1)
    got, want = ([y.float(), *torch.autograd.grad(y.square().sum(), inputs)] for y in (found, naive))
    assert all(torch.allclose(a, b, atol=1e-4) for a, b in zip(got, want, strict=True))


@pytest.mark.parametrize(
    ("init", "count", "layers"),
    [("quadrants", 4, 1), ("grid", 9, 1), ((2, 3), 6, 1), ("pyramid", 21, 3), ("global", 1, 1), ("rings", 3, 1)],
)
def test_starts_cover_the_map_evenly(init, count, layers):
    weight = op.nn.RegionPool(2, 9, count, init).weight
    assert weight.shape == (2, count, 9, 9)
    assert torch.allclose(weight.sum(1), torch.tensor(float(layers)), atol=1e-5)


def test_quadrants_sum_quadrants_and_random_is_the_papers():
    assert op.nn.RegionPool(1, 4)(torch.arange(16.0).view(1, 1, 4, 4)).tolist() == [[10, 18, 42, 50]]
    deviation, mean = torch.std_mean(op.nn.RegionPool(100, 9, init="random").weight.detach())
    assert (mean, deviation) == pytest.approx((0.5, 0.1), abs=0.005)


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.Adam])
def test_regions_stay_in_the_unit_cube_and_can_leave_its_faces(optimiser):
    pool, codes = op.nn.RegionPool(2, 3), torch.ones(1, 2, 3, 3)
    step = optimiser(pool.parameters(), lr=5)
    for sign, end in (1, 0), (-1, 1):
        for _ in range(5):
            step.zero_grad()
            (sign * (pool(codes) + pool(codes)).sum()).backward()
            step.step()
        assert pool.state_dict()["unprojected"].unique().tolist() == pool.weight.unique().tolist() == [end]


def test_a_map_of_another_size():
    assert torch.allclose(op.nn.RegionPool(2, 3, init="global")(torch.ones(1, 2, 7, 5)), torch.tensor(35.0))
