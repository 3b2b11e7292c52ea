"""Images whose label disagrees with those of their nearest neighbours."""

import numpy as np
import torch
import torch.nn.functional as F

NEIGHBOURS, MOST_IMAGES = 7, 20_000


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
