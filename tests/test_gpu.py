import copy

import numpy as np
import pytest
import torch
from samples import blobs, shapes

import orbitpool as op
from orbitpool.training.devices import full_precision, pick_device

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
