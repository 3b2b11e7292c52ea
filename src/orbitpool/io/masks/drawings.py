"""Finding each image's outlines among the files of a folder."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from orbitpool.errors import InputError
from orbitpool.io.datasets.divisions import part_named
from orbitpool.io.masks import names
from orbitpool.io.outlines import coco, geojson, labelme
from orbitpool.io.outlines.drawing import Drawing, reading
from orbitpool.io.outlines.yolo import NAME_FILES

_PROGRAMS_WORD = re.compile(r"[_. -]?roiset[_. -]?|[_. -]rois?$|\.(ome\.)?(tiff?|png|jpe?g)( - .*)?$")
# Where an image has several, the first kind is used. Notes in a .txt are too common for it to come earlier.
_PREFERRED = ".geojson", ".json", ".zip", ".roi", ".txt"


def _split_of(parts: Sequence[str]) -> str | None:
    return next(filter(None, map(part_named, reversed(parts[-3:-1]))), None)


def _from_coco(path: str, entries: dict[str, coco.CocoImage], images: Iterable[str]) -> dict[str, Drawing]:
    """A file name in COCO may start above the images' folder or below it, so the longest common ending decides."""
    endings: dict[tuple[str, ...], list[tuple[str | None, coco.CocoImage]]] = {}
    for name, entry in entries.items():
        parts = PurePosixPath(names.key_of(name.lstrip("/"), "")).parts
        for start in range(len(parts)):
            endings.setdefault(parts[start:], []).append((_split_of(parts), entry))
    claims: dict[int, list[tuple[int, str, list[coco.CocoImage]]]] = {}
    for image in images:
        whole = Path(image).absolute()
        parts = PurePosixPath(names.key_of(str(whole), whole.anchor)).parts
        for start in range(len(parts)):
            splits = (None, _split_of(parts))  # `train/1.png` is not `test/1.png`.
            if fitting := [own for split, own in endings.get(parts[start:], ()) if split in splits or not splits[1]]:
                claims.setdefault(id(fitting[0]), []).append((len(parts) - start, image, fitting))
                break
    found = {}
    for rivals in claims.values():  # An image's own entry is no match for its namesake in another folder.
        longest = max(length for length, *_ in rivals)
        (_, image, fitting), *others = (rival for rival in rivals if rival[0] == longest)
        if others or len(fitting) > 1:
            raise InputError(f"The file names in {path} don't tell {image} from its namesakes in other folders.")
        found[image] = Drawing(path, fitting[0])
    return found


def _by_their_names(image_keys: dict[str, str], keys: dict[str, str], *, numbers: bool) -> dict[str, Drawing]:
    found = dict[str, Drawing]()
    for suffix in _PREFERRED:
        if suffix == ".txt" and found:
            break
        kind = {path: key for path, key in keys.items() if path.lower().endswith(suffix)}
        by_key = {key: path for path, key in kind.items()}
        matches = names.candidates(list(image_keys.values()), kind, numbers=numbers)
        for (image, key), groups in zip(image_keys.items(), matches, strict=True):
            if groups and len(groups[0]) > 1:
                raise InputError(f"{image} has two files of outlines, {groups[0][0]} and {groups[0][1]}. Keep one.")
            # Of a plain `RoiSet.zip`, only its folder is left as the key.
            beside = None if names.is_by_product(key) else by_key.get("".join(key.rpartition("/")[:2]))
            if best := groups[0][0] if groups else beside:
                found.setdefault(image, Drawing(best))
    if shared := [path for path, count in Counter(own.path for own in found.values()).items() if count > 1]:
        raise InputError(f"The outlines in {shared[0]} fit several images. Give the file its image's name.")
    return found


def find_drawings(
    image_keys: dict[str, str], files: list[str], source: Path
) -> tuple[dict[str, Drawing], dict[str, str]]:
    """The outlines of those images that have any, and the unused files' keys. `source` is the file, or their folder."""
    root, found, keys = source if source.is_dir() else source.parent, dict[str, Drawing](), dict[str, str]()
    for path in files:
        if path.lower().endswith("json"):
            with reading(path):
                document = json.loads(Path(path).read_bytes())
                entries = coco.images_of(document) if coco.is_coco(document) else None
            if entries is not None:
                own = _from_coco(path, entries, image_keys)
                if twice := sorted(own.keys() & found.keys()):
                    raise InputError(f"{twice[0]} is in both {found[twice[0]].path} and {path}. Give --masks one.")
                found |= own
                continue
            if source.is_dir() and not labelme.is_labelme(document) and geojson.features_of(document) is None:
                continue
        key = _PROGRAMS_WORD.sub("", names.key_of(path, root))
        if not (names.is_by_product(key) or Path(path).name in NAME_FILES):
            keys[path] = key
    if keys and not source.is_dir() and len(image_keys) == 1:
        return {image: Drawing(str(source)) for image in image_keys}, {}
    found = found or _by_their_names(image_keys, keys, numbers=False) or _by_their_names(image_keys, keys, numbers=True)
    used = {own.path for own in found.values()}
    is_yolo = any(path.lower().endswith(".txt") for path in used)
    return found, {p: key for p, key in keys.items() if p not in used and (is_yolo or not p.lower().endswith(".txt"))}
