import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orbitpool.kernels.nearest import Nearest
from orbitpool.nn.patches.encoder import PatchEncoder, cell_spans
from orbitpool.nn.patches.pool import region_sums, to_blocks
from orbitpool.nn.patches.views import plan_views
from orbitpool.transforms import flips, rotations, shifts
from orbitpool.transforms.members import ALL_TURNS


def naive_codes(encoder, image):
    mean, whitening, centroids = (buffer.double().numpy() for buffer in encoder.buffers())

    def code(y, x):
        patch = image[:, y : y + encoder.side, x : x + encoder.side].permute(1, 2, 0).double().numpy().ravel()
        white = ((patch - patch.mean()) / np.sqrt(patch.var(ddof=1) + 10) - mean) @ whitening
        distances = np.linalg.norm(white - centroids, axis=1)
        return np.maximum(0, distances.mean() - distances)

    rows, columns = map(encoder.spans, image.shape[1:])
    return np.array([[sum(code(y, x) for y in ys for x in xs) for xs in columns] for ys in rows])


@pytest.mark.parametrize(
    ("codes", "channels", "side", "stride", "cell"), [(70, 3, 6, 1, 3), (16, 1, 6, 1, 1), (5, 7, 3, 2, 4)]
)
def test_encoder(codes, channels, side, stride, cell):
    encoder = PatchEncoder(codes, channels, side, stride, cell)
    for buffer in encoder.buffers():
        buffer.add_(torch.randn_like(buffer) * 0.1)
    images = torch.rand(2, channels, 14, 19) * 255
    expected = np.array([naive_codes(encoder, image) for image in images])
    assert np.allclose(encoder(images), expected, atol=1e-4)
    assert np.allclose(encoder.double()(images.double()), expected, atol=1e-9)  # The path of GPUs and ONNX.


@given(st.integers(6, 300), st.integers(1, 40))
def test_cells_drop_nothing_and_lie_symmetrically(length, cell):
    spans = cell_spans(length, 6, 1, cell)
    assert {position for span in spans for position in span} == set(range(length - 5))
    assert [[length - 6 - position for position in reversed(span)] for span in reversed(spans)] == list(
        map(list, spans)
    )


def test_nearest():
    points, centroids = torch.randn(333, 20), torch.randn(37, 20)
    assert Nearest(points)(centroids).equal(torch.cdist(points.double(), centroids.double()).argmin(1))


@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_region_sums(root, dtype):
    table = plan_views(list(rotations(4) * flips() * shifts(2)), ALL_TURNS, 4, 2)[2]
    codes, rows, views = (
        torch.randint(256, (5, 16, 160)).to(dtype),
        torch.randint(5, (9,)),
        torch.randint(len(table), (9,)),
    )
    weight = torch.rand(160, 3, 4, 4, requires_grad=True)
    by_turn = codes.double().unflatten(2, (8, 20)).transpose(1, 2).flatten(1, 2)
    viewed = torch.stack(
        [by_turn[row][table[view]].transpose(1, 2).flatten(0, 1) for row, view in zip(rows, views, strict=True)]
    )
    expected = (viewed[:, :, None] * weight.double().flatten(2)).sum(3).transpose(1, 2)
    expected = (1 + expected) ** 0.25 if root else expected
    found, grad = region_sums(weight, to_blocks(codes, 8), rows, views, table, root), torch.randn(9, 3, 160)
    assert torch.allclose(found.double(), expected, rtol=1e-5)
    got, want = (torch.autograd.grad(output, weight, grad.to(output))[0] for output in (found, expected))
    assert (got - want).abs().max() < 1e-5 * want.abs().max()
