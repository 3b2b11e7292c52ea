import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import blobs, shapes

import orbitpool as op
from orbitpool.nn.patches.encoder import PatchEncoder
from orbitpool.runtime.devices import full_precision, pick_device

DEVICE = pick_device("auto")
pytestmark = pytest.mark.skipif(DEVICE.type == "cpu", reason="needs a GPU")


def test_paper_net_has_the_cpus_values_and_gradients():
    model, images = op.nn.PaperNet().eval(), torch.randn(8, 1, 32, 32)
    moved = copy.deepcopy(model).to(DEVICE)
    with full_precision(DEVICE), torch.enable_grad():
        outputs = model(images), moved(images.to(DEVICE))
        grads = [
            torch.autograd.grad(y.square().sum(), m.parameters()) for y, m in zip(outputs, (model, moved), strict=True)
        ]
    for here, there in (outputs, *zip(*grads, strict=True)):
        assert (here - there.cpu()).norm() < 5e-3 * here.norm()


@pytest.mark.parametrize("name", ["classifier", "patch_model", "segmenter"])
def test_trained_on_the_gpu_it_predicts_on_the_cpu(name, request, files):
    model = request.getfixturevalue(name)
    images = np.stack(blobs(2, shape=(37, 50))[0] if name == "segmenter" else shapes(9, 1)[0])
    on_gpu = model.predict_proba(images)
    assert next(model.network_.parameters()).device.type == DEVICE.type
    assert np.allclose(op.load(getattr(files, name), device="cpu").predict_proba(images), on_gpu, atol=1e-4)
    assert op.invariance_error(model, images) < 1e-4


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs CUDA")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("height", "width", "channels", "outputs", "size", "pad"),
    [(32, 32, 1, 40, 3, 1), (9, 12, 3, 72, 3, 0), (7, 10, 40, 80, 3, 1)],
)
def test_the_triton_kernels(height, width, channels, outputs, size, pad, dtype):
    conv_pool = pytest.importorskip("orbitpool.kernels.conv_pool_cuda").conv_pool
    shapes = (5, height, width, channels), (outputs, channels, size, size), (outputs,)
    # Small whole numbers are exact in bfloat16, and tie often.
    x, weight, bias = (torch.randint(-2, 3, shape, device=DEVICE).float() for shape in shapes)
    inputs = [tensor.requires_grad_() for tensor in (weight, bias, *[x] * (channels > 3))]
    with torch.autocast("cuda", torch.bfloat16, enabled=dtype == torch.bfloat16):
        found = conv_pool(x, weight, bias, pad, dtype)
    full = F.conv2d(x.double().cpu().permute(0, 3, 1, 2), weight.double().cpu(), bias.double().cpu(), padding=pad)
    expected, grad = F.max_pool2d(full.relu(), 2).permute(0, 2, 3, 1), torch.randint_like(found, -2, 3)
    got, want = ([y.to(x), *torch.autograd.grad(y, inputs, grad.to(y))] for y in (found, expected))
    for here, there in zip(got, want, strict=True):
        assert (here - there).abs().max() <= (1e-5 if dtype == torch.float32 else 1e-2) * there.abs().max()


@pytest.mark.parametrize(("codes", "channels", "side", "stride", "cell"), [(70, 3, 6, 1, 3), (5, 7, 3, 2, 4)])
def test_the_encoder(codes, channels, side, stride, cell):
    encoder, images = PatchEncoder(codes, channels, side, stride, cell), torch.rand(3, channels, 14, 19) * 255
    for buffer in encoder.buffers():
        buffer.add_(torch.randn_like(buffer) * 0.1)
    found = copy.deepcopy(encoder).to(DEVICE)(images.to(DEVICE))
    assert torch.allclose(found.cpu().double(), encoder.double()(images.double()), atol=1e-4)


@pytest.mark.usefixtures("untrained")
def test_the_default_cascade_is_invariant_and_close_to_the_cpus():
    images, labels = shapes(30)
    model = op.TIPoolClassifier(effort="quick", image_size=32, random_state=0).fit(images, labels)
    on_gpu = model.predict_proba(images)
    assert op.invariance_error(model, images[:4]) < 1e-4
    assert np.abs(model.set_params(device="cpu").predict_proba(images) - on_gpu).mean() < 0.005
