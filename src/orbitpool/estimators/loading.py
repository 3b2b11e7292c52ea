"""Find an estimator by its name, and open a model file."""

from pathlib import Path
from typing import Any

from torch import nn

from orbitpool.discovery import import_every_module
from orbitpool.errors import InputError, first_line
from orbitpool.estimators.base import ESTIMATORS, Estimator
from orbitpool.estimators.dense_predictor import DensePredictor
from orbitpool.estimators.predictor import Predictor
from orbitpool.estimators.settings import restored_settings
from orbitpool.estimators.ti_pool import TIPoolEstimator
from orbitpool.io.atomic import PathLike
from orbitpool.io.models.model_file import read_model
from orbitpool.transforms import TransformSet


def estimator_classes() -> dict[str, type[Estimator]]:
    """By their `kind`: orbitpool's own, and any other that has been imported."""
    import_every_module("orbitpool.estimators")
    return ESTIMATORS


def estimator_for_task(task: str) -> type[Predictor]:
    """The estimator that `orbitpool train --task` trains: the one of TI-pooling whose target has this name."""
    families = TIPoolEstimator, DensePredictor
    by_task = {cls.target_type.task: cls for cls in estimator_classes().values() if issubclass(cls, families)}
    if task not in by_task:
        raise InputError(f"The task must be one of {', '.join(sorted(by_task))}, not {task!r}.")
    return by_task[task]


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
    if header.kind not in estimator_classes():
        raise InputError(f"{path} is damaged, or needs the package that defines {header.kind!r} to be imported first.")
    try:
        settings = restored_settings(header.settings, {"transforms": transforms, "augment": augment}, backbone)
        model = ESTIMATORS[header.kind](**settings | {"device": device}).restore(header, arrays)
    except InputError as error:
        raise InputError(f"Can't load {path}. {error}") from None
    except (ValueError, KeyError, TypeError, RuntimeError, IndexError) as error:
        raise InputError(f"{path} is damaged, or doesn't match the backbone given: {first_line(error)}") from error
    model.files = (Path(path).absolute(),)
    return model
