"""OME-TIFF, whose XML can spread one image over several files and can itself lie in a companion file."""

import copy
import math
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from orbitpool.errors import InputError
from orbitpool.io.images.picture import check_size

COMPANION = ".ome"
SUFFIXES = (".ome.tif", ".ome.tiff", ".ome.btf", ".ome.tf2", ".ome.tf8", COMPANION)


def _xml_in(path: Path) -> Element | None:
    if path.suffix.lower() == COMPANION or path.suffix.lower() == ".xml":
        return ElementTree.parse(path).getroot()
    with tifffile.TiffFile(path) as file:
        return parsed(file)


@lru_cache(maxsize=2)
def _shared_xml(path: Path, modified: int, size: int) -> Element | None:
    """Parse the large XML that all files of a plate point to only once. `modified` and `size` key the cache."""
    return _xml_in(path)


def parsed(file: tifffile.TiffFile) -> Element | None:
    """The file's own XML. If that is malformed, the file is read as a plain TIFF."""
    try:
        return ElementTree.fromstring(file.ome_metadata) if file.ome_metadata else None
    except ElementTree.ParseError:
        return None


def _is_beside(path: Path, name: str) -> bool:
    return PureWindowsPath(name).name == name and (path.parent / name).is_file()


@dataclass(frozen=True)
class OmeImage:
    """The image that one file is part of."""

    path: Path
    own_uuid: str | None
    document: Element
    images: list[Element]
    """The images with planes in this file. The first is the one that is read."""
    metadata_file: str | None
    """The name of the file that holds the XML, if it is another."""

    @property
    def pixels(self) -> dict[str, str]:
        """The attributes of the Pixels element: the image's shape and pixel size."""
        element = self.images[0].find("{*}Pixels") if self.images else None
        return {} if element is None else element.attrib

    def file_name(self, reference: Element) -> str:
        """The file that a UUID element stands for. A file that was renamed is still known by its UUID."""
        name = reference.get("FileName", self.path.name).removeprefix("./")
        return self.path.name if self.own_uuid and reference.text == self.own_uuid else name

    def members(self) -> list[str]:
        """The names of the files that hold the planes, in the order of the XML."""
        names = [self.file_name(reference) for image in self.images[:1] for reference in image.iterfind(".//{*}UUID")]
        names = list(dict.fromkeys(names))
        return names if len(names) > 1 else [self.path.name]

    def files(self) -> list[Path]:
        """The image's TIFFs that exist, followed by the file with its XML."""
        names = dict.fromkeys(filter(None, [*self.members(), self.metadata_file]))
        return [self.path.with_name(name) for name in names if _is_beside(self.path, name)]

    def xml_for_tifffile(self) -> str | None:
        """The XML of this image alone, once it is known to name no file that is missing or in another folder."""
        if not self.images:
            if self.metadata_file:
                warnings.warn(
                    f"{self.path} is read on its own: {self.metadata_file}, which describes it, is missing or "
                    "doesn't list it.",
                    stacklevel=2,
                )
            return None
        members = self.members()
        if absent := [name for name in members if not _is_beside(self.path, name)]:
            raise InputError(f"part of it is in {absent[0]}, which isn't in its folder. Keep an image's files together")
        image = copy.deepcopy(self.images[0])
        counts = [int(data.get("PlaneCount", data.get("NumPlanes", 1))) for data in image.iterfind(".//{*}TiffData")]
        check_size((), max([math.prod(int(self.pixels.get(f"Size{axis}", 1)) for axis in "ZCT") // 4, *counts]))
        for reference in image.iterfind(".//{*}UUID"):
            reference.text = self.file_name(reference) if len(members) > 1 else self.path.name
            reference.set("FileName", reference.text)
        root = Element(self.document.tag, UUID=self.path.name)
        root.extend([image, *self.document.iterfind("{*}StructuredAnnotations")])
        return ElementTree.tostring(root, encoding="unicode")


def ome_image(path: Path, own: Element) -> OmeImage:
    """The image that the file at `path` is part of, given the XML in that file."""
    document, pointer = own, own.find("{*}BinaryOnly")
    name = None if pointer is None else pointer.get("MetadataFile", "").removeprefix("./")
    if name and _is_beside(path, name):
        status = path.with_name(name).stat()
        shared = _shared_xml(path.with_name(name).absolute(), status.st_mtime_ns, status.st_size)
        document = own if shared is None else shared
    found = OmeImage(path, own.get("UUID"), document, [], name)
    images = [image for image in document.iterfind("{*}Image") if image.find(".//{*}TiffData") is not None]
    for image in images:
        names = {found.file_name(reference) for reference in image.iterfind(".//{*}UUID")}
        if path.name in names or (not names and document is own):
            found.images.append(image)
    if not found.images and document is own:  # The file was renamed, and has no UUID of its own to be known by.
        found.images.extend(images)
    return found


def first_member(companion: Path) -> Path:
    """The TIFF that stands for the first image in a companion file."""
    references = ElementTree.parse(companion).iterfind(".//{*}UUID")
    names = [reference.get("FileName", "").removeprefix("./") for reference in references]
    if not (present := [name for name in names if _is_beside(companion, name)]):
        raise InputError("none of the TIFFs that it describes is in its folder")
    return companion.with_name(present[0])


def ome_files(path: Path) -> list[Path]:
    """Every file of the image that `path` is part of."""
    member = first_member(path) if path.suffix.lower() == COMPANION else path
    own = _xml_in(member)
    files = [member] if own is None else ome_image(member, own).files()
    return files if path in files else [*files, path]
