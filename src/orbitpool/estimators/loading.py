"""Open a model file."""

from typing import Any

import torch
from torch import nn

from orbitpool.errors import InputError
from orbitpool.estimators.classifier import TIPoolClassifier
from orbitpool.estimators.patch_codes import PatchCodes
from orbitpool.estimators.regions import RegionPoolClassifier
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io.atomic import PathLike
from orbitpool.io.model_file import read_model
from orbitpool.training.torch_state import torch_defaults
from orbitpool.transforms import TransformSet
from orbitpool.transforms.records import from_record

KINDS: dict[str, Any] = {
    estimator.kind: estimator for estimator in (TIPoolClassifier, TIPoolSegmenter, RegionPoolClassifier, PatchCodes)
}


def load(
    path: PathLike,
    *,
    transforms: TransformSet | None = None,
    augment: TransformSet | None = None,
    backbone: nn.Module | None = None,
    device: str = "auto",
) -> Any:
    """The fitted estimator that `save` or `orbitpool train` wrote. Nothing is run, unpickled or downloaded.

    Parameters
    ----------
    transforms, augment, backbone
        Needed only where the model was trained with your own function or module: pass the same again.
    """
    header, arrays = read_model(path)
    given: dict[str, Any] = {"transforms": transforms, "augment": augment}
    try:
        settings = dict(header.settings)
        for name, value in settings.items():
            if isinstance(value, dict) and "transforms" in value:
                settings[name] = from_record(value["transforms"], given[name])
            elif isinstance(value, dict):
                if backbone is None:
                    raise InputError(
                        f"It has your own {value['module']}; in Python, pass one to load(path, backbone=...)."
                    )
                settings[name] = backbone
        model = KINDS[header.kind](**settings | {"device": device})
        model._fitted_settings = header.settings
        with torch.random.fork_rng([]), torch_defaults():
            model._restore(header.fitted)
        model.network_.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except InputError as error:
        raise InputError(f"Can't load {path}. {error}") from None
    except (ValueError, KeyError, TypeError, RuntimeError, IndexError) as error:
        raise InputError(
            f"{path} is damaged, or doesn't match the backbone given: {str(error).splitlines()[0]}"
        ) from error
    return model
