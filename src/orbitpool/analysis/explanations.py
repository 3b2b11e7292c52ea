"""Questions to a fitted classifier: where it looks, and which pose it prefers."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from orbitpool.data.preprocessing import raw_batches
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.images.sources import Images
from orbitpool.nn import TIPool
from orbitpool.nn.patches.pool import PatchPool
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import border, positions

GRID = 6


def one_image(model: Predictor, image: object) -> Images:
    return image if isinstance(image, Images) else model.as_images([image])


def framed(model: ImagePredictor, images: Images) -> Tensor:
    return torch.cat([model.fitted_.framing(batch) for batch in raw_batches(images, model.fitted_.pixels)])


def as_stored(model: Predictor, raw: np.ndarray) -> np.ndarray:
    """Bytes again if the training images were, so that a picture of them isn't stretched."""
    return raw.clip(0, 255).round().astype(np.uint8) if model.fitted_.pixels.depth == 8 else raw


def unframed(model: ImagePredictor, image: Tensor) -> np.ndarray:
    """A network's input in the training images' units again, channels last."""
    framing = model.fitted_.framing
    return as_stored(model, image.permute(1, 2, 0).cpu().numpy() * framing.deviation + framing.mean)


def evidence(model: ImagePredictor, image: Tensor) -> tuple[int, np.ndarray]:
    """The predicted class, and for each cell of a grid how far its log-odds fall when that cell is faded out."""
    size = image.shape[-1]
    x, y = positions(size, size, image.dtype, image.device)
    centres = (torch.arange(GRID) + 0.5 - GRID / 2) * size / GRID
    spots = torch.stack(
        [torch.exp(-((x - right) ** 2 + (y - down) ** 2) * (GRID / size) ** 2) for down in centres for right in centres]
    )
    plain = border(image).median(-1).values if model.fitted_.framing.fill == "background" else image.mean((1, 2))
    faded = image.lerp(plain[:, None, None], (1.5 * spots[:, None]).clamp(max=1))
    with model.predicting() as device:  # A cascade's early exits would add the differences between its stages.
        logits = model.network_.head(model.network_.features(torch.cat([image[None], faded]).to(device))).cpu()
    best = int(logits[0].argmax())
    odds = logits[:, best] - logits.index_fill(1, torch.tensor(best), -torch.inf).logsumexp(1)
    return best, (odds[0] - odds[1:]).view(GRID, GRID).numpy()


def canonical(model: ImagePredictor, images: Tensor) -> list[Tensor]:
    """Each image under the member of Φ whose winning features say most for the predicted class."""
    pool = cast(TIPool | PatchPool, model.network_.pools[-1])
    with model.predicting() as device:
        images = images.to(device)
        features, winners = model.network_.features(images), pool.winners(images)
        weights = model.network_.head.weight[model.network_.head(features).argmax(1)]
        say = (weights * features).clamp(min=0)[:, -winners.shape[1] :]
        votes = say.new_zeros(len(images), len(pool.transforms)).scatter_add(1, winners, say)
        return [
            TransformSet([pool.transforms[index]])(image[None], fill=pool.fill)[0][0]
            for image, index in zip(images, votes.argmax(1).tolist(), strict=True)
        ]
