"""nnU-Net's raw layout, which keeps each channel of an image in a file of its own: case_0000.png, case_0001.png."""

import json
import re
from pathlib import Path

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.axes import MOST_CHANNELS
from orbitpool.io.images.picture import Picture

_FILE = re.compile(r"(.+)_(\d{4})(\.[A-Za-z][A-Za-z0-9.]*)")
_FOLDER = re.compile(r"images((?:Tr|Ts|Va|Te)\w*)")


def _declared_channels(root: Path) -> int:
    """The number of channels in the data set's description, or 0 if it gives none."""
    try:
        described = json.loads((root / "dataset.json").read_bytes())
        return len(described.get("channel_names") or described["modality"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return 0


def channel_files(path: Path) -> list[Path]:
    """The path of each of this image's channels. Outside nnU-Net's folders, numbered files are separate images."""
    if not (named := _FILE.fullmatch(path.name)):
        return [path]
    folder = path.parent if path.parent.name else path.parent.absolute()
    if not (split := _FOLDER.fullmatch(folder.name)) or not path.is_file():
        return [path]
    case, number, suffix = named.groups()
    declared = _declared_channels(folder.parent)
    *files, beyond = (path.with_name(f"{case}_{k:04}{suffix}") for k in range((declared or MOST_CHANNELS) + 1))
    # The number counts cases, not channels, if it goes too high or if the mask has it too.
    if int(number) >= len(files) or beyond.exists() or (folder.parent / f"labels{split[1]}" / path.name).exists():
        return [path]
    if declared:
        return files
    present = [k for k, file in enumerate(files) if file.exists()]
    return files[: present[-1] + 1] if present[0] == 0 else [path]


def merged(pictures: dict[Path, Picture]) -> Picture:
    """One picture with the channels of all these files."""
    (first_path, first), *_ = pictures.items()
    channels, gaps = [], []
    for path, picture in pictures.items():
        if picture.pixels.shape[:3] != first.pixels.shape[:3]:
            raise InputError(f"{first_path} and {path} are named as channels of one image, but differ in size.")
        pixels, missing = picture.shown(None, str(path))
        channels.append(pixels)
        gaps.append(np.zeros(pixels.shape, bool) if missing is None else missing)
    missing = np.concatenate(gaps, axis=-1)
    return Picture(
        np.concatenate(channels, axis=-1),
        missing=missing if missing.any() else None,
        calibration=first.calibration,
        stack=first.stack,
    )
