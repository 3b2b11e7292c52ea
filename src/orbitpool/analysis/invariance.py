"""Measure how much an answer changes when the image does."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from orbitpool.estimators.predictor import Predictor
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.runtime.devices import full_precision
from orbitpool.runtime.progress import progress
from orbitpool.runtime.torch_state import torch_defaults
from orbitpool.targets.base import DenseTarget
from orbitpool.transforms import Member, TransformSet
from orbitpool.transforms.warps import central_disc


def _map_change(before: Tensor, after: Tensor, member: Member) -> float:
    """Between `member` of one map and the other. Off the grid, only the disc that every angle keeps is compared."""
    difference = (TransformSet([member])(before, fill="reflect")[0] - after).abs()
    if member.exact:
        return float(difference.max())
    return float(difference.cpu()[..., central_disc(*after.shape[-2:])].max())


def _module_change(module: nn.Module, images: Tensor, transforms: TransformSet) -> float:
    modes = {part: part.training for part in module.modules()}
    try:
        with full_precision(images.device):
            before, changes = module.eval()(images), []
            for member in transforms:
                after = module(TransformSet([member])(images, fill="reflect" if before.ndim == 4 else "background")[0])
                changes.append(
                    _map_change(before, after, member) if after.ndim == 4 else float((after - before).abs().max())
                )
    finally:
        for part, training in modes.items():
            part.training = training
    return float(np.max(changes))


def copies_of(model: Predictor, image: np.ndarray, name: str, transforms: TransformSet) -> list[np.ndarray]:
    """The image under each member, in the training images' units, as `conformed_activations` takes it."""
    with torch_defaults():
        raw = torch.from_numpy(model.fitted_.pixels.conform(image, name)).permute(2, 0, 1)[None]
        return [copy[0].permute(1, 2, 0).numpy() for copy in transforms(raw, fill=model.fill_)]


def _estimator_change(model: Predictor, images: Images, transforms: TransformSet) -> float:
    changes, members = [], TransformSet([Member(), *transforms])
    with model.working(), progress("Measuring the invariance", len(images)) as advance:
        for index, image in images.read():
            answers = model.conformed_activations(copies_of(model, image, images.name(index), members))
            for member, after in zip(members, answers, strict=True):
                if model.dense:
                    scalars = -2 if cast(DenseTarget, model.target_).ends_in_vector else None
                    maps = (torch.from_numpy(found).permute(2, 0, 1)[None, :scalars] for found in (answers[0], after))
                    changes.append(_map_change(next(maps), next(maps), member))
                else:
                    changes.append(float(np.abs(after - answers[0]).max()))
            advance(1)
    return float(np.max(changes))


def invariance_error(model: Predictor | nn.Module, images: ImageInput, transforms: TransformSet | None = None) -> float:
    """The largest change in any output of `model`, over the images and the members of `transforms`.

    Parameters
    ----------
    model
        A fitted estimator, whose outputs are its probabilities; or a torch module, which is run in evaluation
        mode on (batch, channel, height, width). A map is compared after being transformed with the image.
    transforms
        By default the estimator's own Φ.
    """
    if not isinstance(model, nn.Module):
        return _estimator_change(model, model.planes(model.as_images(images)), transforms or model.transforms_)
    pools = (part for part in model.modules() if hasattr(part, "transforms"))
    if (transforms := transforms or getattr(next(pools, None), "transforms", None)) is None:
        raise ValueError("This model has no set Φ of its own: pass the transforms to measure.")
    return _module_change(model, torch.as_tensor(images), transforms)
