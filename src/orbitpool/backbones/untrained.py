"""Features of images that no model has been trained for: those of the default's frozen trunk, in the canonical pose."""

import torch
from torch import Tensor

from orbitpool.backbones.auto import AutoBackbone
from orbitpool.backbones.base import Options
from orbitpool.data.preprocessing import framed_images
from orbitpool.data.statistics import measure_dataset
from orbitpool.errors import InputError
from orbitpool.io.images.sources import Images
from orbitpool.nn.cascade import maxima_by_level
from orbitpool.nn.trunks.quantised import QuantisedTrunk
from orbitpool.nn.trunks.timm_models import FROM_SCRATCH
from orbitpool.runtime.devices import full_precision, pick_device
from orbitpool.runtime.progress import progress
from orbitpool.transforms import flips, rotations

IMAGE_SIZE, BATCH = 98, 64


def untrained_features(images: Images, device: str) -> Tensor:
    """(image, feature), invariant to quarter turns and flips."""
    backbone, transforms, data = AutoBackbone("auto"), rotations(4) * flips(), measure_dataset(images)
    plan = backbone.plan(data, Options(transforms, "quick", IMAGE_SIZE, False, "rings"))
    spec, chosen = plan.schedules[0].trunk, pick_device(device)
    try:
        with torch.random.fork_rng([]):
            trunk = backbone.build(spec, data.pixels.channels, download=True).to(chosen).eval()
    except InputError as error:
        raise InputError(str(error).replace(FROM_SCRATCH, "or label some images of your own choice first.")) from error
    pool, framed, parts = (
        backbone.pool(spec, trunk, transforms, data.fill),
        framed_images(images, data.pixels, plan.framing),
        [],
    )
    with progress("Looking through the images", len(framed)) as advance, full_precision(chosen):
        if isinstance(trunk, QuantisedTrunk):
            trunk.quantise(framed[:: -(-len(framed) // BATCH)].to(chosen).float())
        for batch in framed.split(BATCH):
            parts.append(maxima_by_level(pool, batch.to(chosen).float(), [1])[:, 0].cpu())
            advance(len(batch))
    return torch.cat(parts)
