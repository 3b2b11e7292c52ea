import runpy
from pathlib import Path

import numpy as np
import tifffile
import torch
from samples import blobs

ISBI = runpy.run_path(str(Path(__file__).parents[1] / "experiments" / "isbi_patches.py"))


def test_the_patch_protocol(tmp_path, capsys):
    images, masks = map(np.stack, blobs(20, shape=(64, 64), radius=14))
    patches, labels = ISBI["Patches"](masks, masks // 255).balanced(5)
    assert patches.shape == (10, 1, 46, 46)
    assert torch.equal((patches[:, 0, 23, 23] > 0).long(), labels)
    for name, stack in {"volume": images, "labels": masks}.items():
        tifffile.imwrite(tmp_path / f"train-{name}.tif", stack)
    ISBI["main"]([str(tmp_path), "--steps=1", "--batch=4", "--test-batches=1", "--methods", "MIL", "TI-pooling"])
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == ["MIL", "TI-pooling"]
