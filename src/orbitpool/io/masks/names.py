"""What the names of files say about which mask belongs to which image.

A file's *key* is its path below its folder, in lower case and without the suffix.
"""

import re
import unicodedata
from pathlib import Path

from orbitpool.io.atomic import PathLike
from orbitpool.io.images.reading import image_stem

_ANNOTATOR = r"(?:manual|annotator|rater|observer|expert)[_ -]?\d|(?:1st|2nd)ho"
_MASK = f"masks?|labels?|seg|segmentation|gt|gtfine_labelids|annotations?|scribbles?|manual|{_ANNOTATOR}"
_ROLE = f"{_MASK}|images?|img|raw|leftimg8bit"
_AFFIX = re.compile(f"(?<=[^/])[_. -]({_ROLE})$|(?:^|(?<=/))({_ROLE})[_. -]?(?=[^/]+$)")
_MASK_ENDING = re.compile(f"(?<=[^/])[_. -]({_MASK})$")
_MASK_WORD = re.compile(r"(^|[_. /-])(masks?|labels?|seg|gt)($|[_. -])[^/]*$")
_FIRST_ANNOTATOR = re.compile(r"(manual|annotator|rater|observer|expert)[_ -]?1$|1stho$")

# The endings of what Cellpose, ilastik, annotation tools and `orbitpool predict` write beside an image or a mask.
# The first two groups serve as masks, in this order, where a folder has nothing better. The last never does.
_BY_PRODUCTS = (
    "cp_masks|simple[ _]segmentation|watershed_mask",
    "colou?r(?:ed)?(?:_mask)?|outlines?|pred(?:ictions?|icted)?|probs?|instanceids"
    "|object[ _](?:predictions|identities)",
    "flows?|dp|cellprob|cp_output|probabilit(?:y|ies)|uncertainty|overlay(?:ed|s)?|preview|thumb(?:nail)?"
    "|vi[sz]|visuali[sz]ation",
)
_BY_PRODUCT = re.compile(f"(?<=[^/])[_. -](?:cp_)??(?:{'|'.join(f'({group})' for group in _BY_PRODUCTS)})$")


def key_of(path: str, root: PathLike) -> str:
    relative = Path(path).relative_to(root).with_name(image_stem(path)).as_posix()
    return unicodedata.normalize("NFC", relative).casefold().removesuffix(".ome")


def without_role(key: str) -> str:
    """The key without a word such as `_mask` or `img_`."""
    return _AFFIX.sub("", key)


def is_by_product(key: str) -> bool:
    return _BY_PRODUCT.search(key) is not None


def is_marked_as_mask(key: str) -> bool:
    return _MASK_WORD.search(key) is not None


def derived_keys(keys: list[str]) -> set[str]:
    """The keys that are another of these with the ending of a mask or a by-product, such as `a_flows` beside `a`."""
    bases = {key: _MASK_ENDING.sub("", _BY_PRODUCT.sub("", key)) for key in keys}
    known = set(keys) | {without_role(key) for key, base in bases.items() if base == key}
    return {key for key, base in bases.items() if base != key and base in known}


def _by_name(keys: list[str], masks: dict[str, str]) -> list[list[list[str]]]:
    """For each image, groups of masks from the closest match of names to the loosest."""
    own = set(keys)
    exact, bare, shortened = (dict[str, list[str]]() for _ in range(3))
    for path, key in masks.items():
        exact.setdefault(key, []).append(path)
        if key not in own:  # Another image's own mask is never a match.
            bare.setdefault(without_role(key), []).append(path)
            shortened.setdefault(re.sub("[_. -][a-z]+$", "", key), []).append(path)

    def groups(key: str) -> list[list[str]]:
        case = key.removesuffix("_0000")  # nnU-Net ends an image's name, but not its mask's, with a channel number.
        tries = exact.get(key), bare.get(key), bare.get(without_role(key)), shortened.get(key), bare.get(case)
        return [group for group in tries if group]

    return [groups(key) for key in keys]


def _numbers(key: str) -> str:
    return " ".join(re.findall(r"\d+", without_role(key)))


def _by_number(keys: list[str], masks: dict[str, str]) -> list[list[list[str]]]:
    """For each image, the masks that have its numbers; none unless those tell all the images apart."""
    found: dict[str, list[str]] = {_numbers(key): [] for key in keys}
    if "" in found or len(found) < len(keys):
        return [[] for _ in keys]
    for path, key in masks.items():
        found.get(_numbers(key), []).append(path)
    return [[group] if group else [] for group in found.values()]


def candidates(keys: list[str], masks: dict[str, str], *, numbers: bool = True) -> list[list[list[str]]]:
    """For each image's key, groups of the masks that may be its own, with the best group first.

    `masks` holds each mask's key by its path. One kind of file serves the whole set, so that an image whose mask
    is missing isn't quietly given some program's output in its place.
    """
    own = set(keys) | {without_role(key) for key in keys}  # An image's own name may end like a by-product's.
    kinds: list[dict[str, str]] = [{} for _ in range(len(_BY_PRODUCTS) + 1)]
    for path, key in masks.items():
        ending = None if key in own or without_role(key) in own else _BY_PRODUCT.search(key)
        if ending is None:
            kinds[0][path] = key
        else:
            kinds[ending.lastindex or 0][path] = key[: ending.start()]
    for kind in kinds[:-1]:
        for match in (_by_name, _by_number) if numbers else (_by_name,):
            if any(found := match(keys, kind)):
                return found
    return [[] for _ in keys]


def of_first_annotator(paths: list[str]) -> list[str]:
    """The first annotator's mask if these are by several, as data sets such as DRIVE intend. Otherwise all of them."""
    stems = [image_stem(path).lower() for path in paths]
    first = [path for path, stem in zip(paths, stems, strict=True) if _FIRST_ANNOTATOR.search(stem)]
    return first if first and all(re.search(f"({_ANNOTATOR})$", stem) for stem in stems) else paths
