"""What a network learns from numbered objects: where they are, how deep inside a pixel lies, and the way to the centre.

The way is the direction in which heat from the object's centre grows, as in Cellpose (Stringer et al., 2021), so it
stays inside a curved object. Here the steady state is solved for directly.
"""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve

WEIGHT, INSIDE, DEPTH, FLOW = 0, 1, 2, slice(3, 5)  # The channels of `object_maps`.
RIM = 3  # The background within this many pixels of an object has that object's weight.
# Where only some objects are labelled, the rest is background with this weight. It teaches what empty areas look like,
# and is too little to outweigh the labelled objects.
UNKNOWN_WEIGHT = 0.02
SOLVED_PIXELS = 10_000  # A larger object's heat is found on a coarser grid.


def _neighbours(mask: np.ndarray) -> sparse.csr_array:
    """The graph of a mask's pixels, in the order of `np.nonzero`. The mask's outermost pixels must be empty."""
    numbers, count = np.cumsum(mask).reshape(mask.shape) - 1, int(mask.sum())
    below, beside = mask[:-1] & mask[1:], mask[:, :-1] & mask[:, 1:]
    first, second = (
        np.r_[numbers[:-1][below], numbers[:, :-1][beside]],
        np.r_[numbers[1:][below], numbers[:, 1:][beside]],
    )
    return sparse.csr_array((np.ones(2 * len(first)), (np.r_[first, second], np.r_[second, first])), (count, count))


def _centre(graph: sparse.csr_array, depths: np.ndarray) -> int:
    """The deepest of the pixels that lie about halfway between the object's two ends."""
    distances = [dijkstra(graph, indices=depths.argmax())]
    for _ in range(2):
        distances.append(dijkstra(graph, indices=np.nan_to_num(distances[-1], posinf=0).argmax()))
    first, second = np.nan_to_num(distances[1], posinf=1e6), np.nan_to_num(distances[2], posinf=0)
    return int(np.argmax(depths - np.abs(first - second) / 4))


def _flow(mask: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """(2, height, width) unit vectors toward the centre, for a mask whose outermost pixels are empty."""
    graph = _neighbours(mask)
    source, heat = np.zeros(graph.shape[0]), np.zeros(mask.shape)
    source[_centre(graph, depth[mask])] = 1
    heat[mask] = spsolve(4 * sparse.eye_array(len(source), format="csr") - graph, source)
    slope = np.stack([ndimage.sobel(heat, 1), ndimage.sobel(heat, 0)])
    return slope / (np.hypot(*slope) + 0.1 * heat + 1e-300)


def _depth_and_flow(mask: np.ndarray) -> np.ndarray:
    """(3, height, width) for one object. Its pieces are joined, if another object that crosses it has cut it."""
    padded = np.pad(mask, 1)
    depth = ndimage.distance_transform_edt(padded)
    if ndimage.label(padded)[1] > 1:
        reach = int(2 * depth.max()) + 1
        near = ndimage.distance_transform_edt(~np.pad(padded, reach)) <= reach
        padded |= (ndimage.distance_transform_edt(near) > reach - 1.5)[reach:-reach, reach:-reach]
        padded = np.pad(padded[1:-1, 1:-1], 1)
    step = int(np.ceil((padded.sum() / SOLVED_PIXELS) ** 0.5))
    if step == 1:
        flow = _flow(padded, depth)
    else:
        coarse, deep = (np.pad(ndimage.maximum_filter(part, step)[::step, ::step], 1) for part in (padded, depth))
        flow = _flow(coarse, deep / step)[:, 1:, 1:].repeat(step, 1).repeat(step, 2)[:, : len(depth), : depth.shape[1]]
    return np.concatenate([depth[None] / depth.max(), flow])[:, 1:-1, 1:-1]


def object_maps(labels: np.ndarray, usual_area: float, *, only_some: bool = False) -> np.ndarray:
    """(channel, height, width) from a label image in which 0 is background and negative numbers are unlabelled.

    With `only_some`, the unlabelled pixels are taken for background, surely near an object and else barely.
    """
    maps, objects = np.zeros((5, *labels.shape), np.float32), labels.clip(min=0)
    for number, box in enumerate(ndimage.find_objects(objects), 1):
        if box is None:
            continue
        mask = labels[box] == number
        # Training reflects an image at its border, so an object there continues in its mirror image.
        mirrored = [
            ((side.start == 0) * length, (side.stop == whole) * length)
            for side, length, whole in zip(box, mask.shape, labels.shape, strict=True)
        ]
        found = _depth_and_flow(np.pad(mask, mirrored, "symmetric"))[:, mirrored[0][0] :, mirrored[1][0] :]
        maps[DEPTH:, *box][:, mask] = found[:, : mask.shape[0], : mask.shape[1]][:, mask]
    # Small objects count for as much as large ones in the end, so their few pixels weigh more.
    weights = np.sqrt(usual_area / np.bincount(objects.ravel()).clip(min=1)).clip(0.7, 3)
    near = ndimage.maximum_filter(np.where(objects > 0, weights[objects], 0), 2 * RIM + 1)
    elsewhere = np.where(labels < 0, UNKNOWN_WEIGHT * only_some, 1)
    maps[WEIGHT], maps[INSIDE] = np.where((near > 0) & ((labels >= 0) | only_some), near, elsewhere), objects > 0
    return maps
