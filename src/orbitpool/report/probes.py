"""Questions to a fitted classifier: where it looks, which pose it prefers, and whose label looks wrong."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.io.sources import Images
from orbitpool.training.inputs import tensors
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import border, positions

GRID, NEIGHBOURS, MOST_IMAGES = 6, 7, 20_000


def one_image(model: Any, image: Any) -> Images:
    return image if isinstance(image, Images) else model._images([image])


def framed(model: Any, images: Images) -> Tensor:
    return torch.cat([model.fitted_.framing(batch) for batch in tensors(images, model.fitted_.pixels)])


def as_stored(model: Any, raw: np.ndarray) -> np.ndarray:
    """Bytes again if the training images were, so that a picture of them isn't stretched."""
    return raw.clip(0, 255).round().astype(np.uint8) if model.fitted_.pixels.depth == 8 else raw


def unframed(model: Any, image: Tensor) -> np.ndarray:
    """A network's input in the training images' units again, channels last."""
    framing = model.fitted_.framing
    return as_stored(model, image.permute(1, 2, 0).cpu().numpy() * framing.deviation + framing.mean)


def evidence(model: Any, image: Tensor) -> tuple[int, np.ndarray]:
    """The predicted class, and for each cell of a grid how far its log-odds fall when that cell is faded out."""
    size = image.shape[-1]
    x, y = positions(size, size, image.dtype, image.device)
    centres = (torch.arange(GRID) + 0.5 - GRID / 2) * size / GRID
    spots = torch.stack(
        [torch.exp(-((x - right) ** 2 + (y - down) ** 2) * (GRID / size) ** 2) for down in centres for right in centres]
    )
    plain = border(image).median(-1).values if model.fitted_.framing.fill == "background" else image.mean((1, 2))
    faded = image.lerp(plain[:, None, None], (1.5 * spots[:, None]).clamp(max=1))
    with model._predicting() as device:
        logits = model.network_(torch.cat([image[None], faded]).to(device)).cpu()
    best = int(logits[0].argmax())
    odds = logits[:, best] - logits.index_fill(1, torch.tensor(best), -torch.inf).logsumexp(1)
    return best, (odds[0] - odds[1:]).view(GRID, GRID).numpy()


def canonical(model: Any, images: Tensor) -> list[Tensor]:
    """Each image under the member of Φ whose winning features say most for the predicted class."""
    pool = model.network_.pools[-1]
    with model._predicting() as device:
        images = images.to(device)
        features, winners = model.network_.features(images), pool.winners(images)
        weights = model.network_.head.weight[model.network_.head(features).argmax(1)]
        say = (weights * features).clamp(min=0)[:, -winners.shape[1] :]
        votes = say.new_zeros(len(images), len(pool.transforms)).scatter_add(1, winners, say)
        return [
            TransformSet([pool.transforms[index]])(image[None], fill=pool.fill)[0][0]
            for image, index in zip(images, votes.argmax(1).tolist(), strict=True)
        ]


def mislabelled(features: np.ndarray, labels: np.ndarray) -> list[tuple[int, int, int, int]]:
    """(image, other class, votes, neighbours) where nearly all nearest neighbours have one other label.

    It asks the neighbours and not the head, which may have learned the wrong label by heart.
    """
    points, classes = torch.from_numpy(features[:MOST_IMAGES]), torch.from_numpy(labels[:MOST_IMAGES])
    if len(points) < 4:
        return []
    points = F.normalize((points - points.mean(0)) / (points.std(0) + 1e-6))
    count = min(NEIGHBOURS, len(points) - 1)
    nearest = torch.cat([(part @ points.T).topk(count + 1).indices[:, 1:] for part in points.split(1024)])
    votes, others = F.one_hot(classes[nearest]).sum(1).max(1)
    suspect = (others != classes) & (votes >= count - 1) & (classes.bincount()[classes] > 2)
    return sorted(
        ((k, int(others[k]), int(votes[k]), count) for k in suspect.nonzero()[:, 0].tolist()), key=lambda row: -row[2]
    )
