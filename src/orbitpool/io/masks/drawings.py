"""Finding each image's outlines among the files of a folder."""

import json
import re
from collections import Counter
from pathlib import Path, PurePosixPath

from orbitpool.errors import InputError
from orbitpool.io.datasets.listing import Listing
from orbitpool.io.masks import names
from orbitpool.io.outlines import coco, geojson, labelme
from orbitpool.io.outlines.drawing import Drawing, is_drawing, reading

_PROGRAMS_WORD = re.compile(r"[_. -]?roiset[_. -]?|[_. -]rois?$|\.(ome\.)?(tiff?|png|jpe?g)( - .*)?$")
# Where an image has several, the first kind is used. Notes in a .txt are too common for it to come earlier.
_PREFERRED = ".geojson", ".json", ".zip", ".roi", ".txt"


def _from_coco(path: str, entries: dict[str, coco.CocoImage], image_keys: dict[str, str]) -> dict[str, Drawing]:
    """A file name in COCO may start above the images' folder or below it, so the longest common ending decides."""
    endings: dict[tuple[str, ...], list[coco.CocoImage]] = {}
    for name, entry in entries.items():
        parts = PurePosixPath(names.key_of(name.lstrip("/"), "")).parts
        for start in range(len(parts)):
            endings.setdefault(parts[start:], []).append(entry)
    matches = {}
    for image, key in image_keys.items():
        parts = PurePosixPath(key).parts
        if ending := next((parts[start:] for start in range(len(parts)) if parts[start:] in endings), None):
            matches[image] = ending
    # An ending that is some image's own entry is no match for its namesake in another folder.
    longest = {id(endings[ending][0]): len(ending) for ending in sorted(matches.values(), key=len)}
    matches = {image: ending for image, ending in matches.items() if len(ending) == longest[id(endings[ending][0])]}
    claims = Counter(matches.values())
    for image, ending in matches.items():
        if len(endings[ending]) > 1 or claims[ending] > 1:
            raise InputError(f"In {path}, the name {'/'.join(ending)} fits several images, such as {image}.")
    return {image: Drawing(path, endings[ending][0]) for image, ending in matches.items()}


def find_drawings(image_keys: dict[str, str], source: Path) -> dict[str, Drawing]:
    """The outlines of those images that have any in this file or folder. `image_keys` has each image's key."""
    root, found, keys = source if source.is_dir() else source.parent, dict[str, Drawing](), dict[str, str]()
    for path in filter(is_drawing, Listing(source).skipped if source.is_dir() else [str(source)]):
        if path.lower().endswith("json"):
            with reading(path):
                document = json.loads(Path(path).read_bytes())
                entries = coco.images_of(document) if coco.is_coco(document) else None
            if entries is not None:
                own = _from_coco(path, entries, image_keys)
                if twice := sorted(own.keys() & found.keys()):
                    raise InputError(f"{twice[0]} is in both {found[twice[0]].path} and {path}. Give --masks one.")
                found |= own
                if not source.is_dir():
                    return found
            if not labelme.is_labelme(document) and geojson.features_of(document) is None:
                continue
        keys[path] = _PROGRAMS_WORD.sub("", names.key_of(path, root))
    if not source.is_dir() and len(image_keys) == 1:
        return {image: Drawing(str(source)) for image in image_keys}
    for suffix in _PREFERRED:
        kind = {path: key for path, key in keys.items() if path.lower().endswith(suffix)}
        if suffix == ".txt" and found:
            break
        for image, groups in zip(image_keys, names.candidates(list(image_keys.values()), kind), strict=True):
            # A folder for each image, with a `RoiSet.zip` in it, leaves only the folder as the key.
            beside = [path for path, key in kind.items() if key == image_keys[image].rpartition("/")[0] + "/"]
            best = groups[0] if groups else beside
            if len(best) > 1:
                raise InputError(f"The image {image} has two files of outlines, {best[0]} and {best[1]}. Keep one.")
            if best:
                found.setdefault(image, Drawing(best[0]))
    if shared := [path for path, count in Counter(d.path for d in found.values() if not d.entry).items() if count > 1]:
        raise InputError(f"The outlines in {shared[0]} fit several images. Give the file its image's name.")
    return found
