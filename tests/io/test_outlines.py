import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from pycocotools import mask as run_lengths
from rasterio.features import rasterize
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from samples import SHARED, needs_shared
from skimage.measure import label, points_in_poly

import orbitpool as op
from orbitpool.io.images.placement import map_place
from orbitpool.io.images.reading import read_picture
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.paired_labels import paired_labels
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.masks.style import MaskStyle
from orbitpool.io.masks.training_masks import read_training_masks
from orbitpool.io.outlines.shapes import Sheet
from orbitpool.io.outlines.writing import Outline, polygons_of, write_geojson, write_rois
from orbitpool.targets.object_matching import Matching

BLANK = np.zeros((40, 60), np.uint8)
BOXES = {"cell": (4, 6, 14, 20), "dust": (30, 10, 50, 18)}  # Left, top, right and bottom, at the pixels' edges.
REAL = SHARED / "annotations"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Path("labels").mkdir()
    Image.fromarray(BLANK).save("images/a.png")


def objects(image, mask, **settings):
    return next(op.TIPoolInstanceSegmenter(**settings).true_objects(Images([image]), [mask]))


def corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def feature(box, name=None, holes=(), kind="annotation"):
    properties = {"objectType": kind} | ({"classification": {"name": name}} if name else {})
    geometry = {"type": "Polygon", "coordinates": [corners(*each) for each in (box, *holes)]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def save(path, document):
    Path(path).write_text(json.dumps(document))
    return path


def as_fiji():
    roiwrite("labels/a_RoiSet.zip", [ImagejRoi.frompoints(corners(*box), name=f"{n}-1") for n, box in BOXES.items()])


def as_qupath():
    save("labels/a.png.geojson", [feature(box, name) for name, box in BOXES.items()])


def as_labelme():
    shapes = [
        {"label": name, "points": corners(*np.subtract(box, [0, 0, 1, 1]).tolist())} for name, box in BOXES.items()
    ]
    save("labels/a.json", {"shapes": shapes})


def as_coco():
    dust = np.zeros(BLANK.shape, np.uint8, order="F")
    dust[10:18, 30:50] = 1
    drawn = (
        [np.ravel(corners(*BOXES["cell"])).tolist()],
        {"size": [40, 60], "counts": run_lengths.encode(dust)["counts"].decode()},
    )
    annotations = [{"image_id": 7, "category_id": k, "segmentation": shape} for k, shape in enumerate(drawn)]
    categories = [{"id": k, "name": name} for k, name in enumerate(BOXES)]
    images = [{"id": 7, "file_name": "D:\\set\\images\\a.png"}, {"id": 8, "file_name": "b.png"}]
    save("labels/all.json", {"images": images, "annotations": annotations, "categories": categories})


def as_yolo():
    Path("data.yaml").write_text("names:\n  0: cell\n  1: dust\n")
    points = (np.divide(corners(*box), [60, 40]).ravel() for box in BOXES.values())
    Path("labels/a.txt").write_text("".join(f"{k} {' '.join(map(str, own))}\r\n" for k, own in enumerate(points)))


@pytest.mark.parametrize("write", [as_fiji, as_qupath, as_labelme, as_coco, as_yolo])
def test_every_format_gives_the_same_objects_and_classes(write):
    write()
    expected = BLANK.copy()
    for number, (left, top, right, bottom) in enumerate(BOXES.values(), 1):
        expected[top:bottom, left:right] = number
    paths, masks = op.pair_masks("images", "labels")
    assert (objects(paths[0], masks[0]) == expected).all()
    found = read_training_masks(images := Images(paths), mask_source(masks, images))
    assert (found.style.names, found.background) == (["background", "cell", "dust"], 0)
    assert (found.labels[0] == expected).all()


def test_filling_agrees_with_a_test_of_each_pixel():
    random, centres = np.random.default_rng(0), np.indices((20, 30))[::-1].reshape(2, -1).T + 0.5
    for ring in random.uniform(-8, 38, (30, 7, 2)):
        box, mask = Sheet(20, 30).filled([ring])
        whole = np.zeros((20, 30), bool)
        whole[box] = mask
        assert (whole.ravel() == points_in_poly(centres, ring)).all()


def test_holes_overlaps_and_shapes_without_an_area():
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 1]}, "properties": {"name": "mark"}}
    boxes = [(32, 2, 36, 6), (30, 0, 50, 20), (45, 0, 60, 20), (45, 0, 60, 20)]
    features = [feature((0, 0, 20, 20), "a", [(5, 5, 15, 15)]), *(feature(box, "a") for box in boxes), point]
    with pytest.warns(UserWarning, match="point 'mark'"):
        found = objects(BLANK, save("a.geojson", features))
    assert np.bincount(found.ravel())[1:].tolist() == [300, 16, 300 - 16, 300]


def test_only_the_region_around_detections_is_background():
    cells = [feature((x, 5, x + 4, 9), "tumour", kind="cell") for x in (2, 10, 20)]
    with pytest.warns(UserWarning, match="labelled region"):
        (found,) = objects(BLANK, save("a.geojson", [feature((0, 0, 30, 20), "stroma"), *cells]))
    assert (found.max(), (found[:20, :30] >= 0).all(), (found >= 0).sum()) == (3, True, 600)


def test_classes_are_matched_by_name_and_may_be_drawn_alone():
    as_qupath()
    images = Images([BLANK])
    style = read_training_masks(images, mask_source(["labels/a.png.geojson"], images)).style
    only_dust = mask_source([save("b.json", [feature((0, 0, 5, 5), "dust")])], images).picture(0)
    assert style.labels(only_dust, "b").max() == 2
    with pytest.raises(op.InputError, match="'hair'"):
        style.labels(mask_source([save("c.json", [feature((0, 0, 5, 5), "hair")])], images).picture(0), "c")
    sparse = read_training_masks(images, mask_source(["labels/a.png.geojson"], images), unlabelled=0)
    assert (sparse.style.names, sparse.background, (sparse.labels[0] < 2).sum()) == (["cell", "dust"], None, 300)


def test_fijis_ovals_and_slices():
    oval = ImagejRoi(roitype=ROI_TYPE.OVAL, left=10, top=5, right=40, bottom=25, position=2)
    oval.tofile("a.roi")
    tifffile.imwrite("stack.tif", np.stack([BLANK] * 5), imagej=True, metadata={"axes": "ZYX"})
    y, x = np.indices(BLANK.shape) + 0.5
    found = objects("stack.tif", "a.roi")
    assert (found[1] == (np.hypot((x - 25) / 15, (y - 15) / 10) < 1)).all()
    assert found.sum() == found[1].sum()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"shapes": [', "a.json"),
        ("a.json", '{"shapes": [], "imageHeight": 80, "imageWidth": 120}', "drawn on 80 × 120"),
        ("a.geojson", json.dumps([feature((100, 100, 120, 120))]), "none of them lies on"),
        ("a.txt", "0 0.5 0.5 0.2 0.2", "no areas, only box"),
        ("a.txt", "0 5 5 20 5 20 20", "fractions"),
        ("a.zip", "no archive", "a.zip"),
        ("a.roi", "no selection", "a.roi"),
    ],
)
def test_bad_files_are_named(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(op.InputError, match=message):
        objects(BLANK, name)


def test_an_image_without_outlines_is_not_taken_for_empty_and_mask_images_come_first():
    as_qupath()
    Image.fromarray(BLANK).save("images/b.png")
    with pytest.raises(op.InputError, match=r"b\.png has no mask"):
        op.pair_masks("images", "labels")
    assert op.pair_masks("images", "labels", missing="empty")[1][1] is None
    for name in "ab":
        Image.fromarray(BLANK + 1).save(f"labels/{name}.png")
    with pytest.warns(UserWarning, match="images come first"):
        assert op.pair_masks("images", "labels")[1] == [str(Path(f"labels/{name}.png")) for name in "ab"]


def paired(*arguments, **options):
    pairs = zip(*op.pair_masks(*arguments, **options), strict=True)
    return {Path(image).as_posix(): mask and Path(mask).name for image, mask in pairs}


def create(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        if name.suffix == ".png":
            Image.fromarray(BLANK + ("mask" in name.stem)).save(name)
        else:
            name.write_text("[]" if name.suffix == ".geojson" else "")


def test_stray_files_and_predictions_take_no_images_place():
    create(
        "x/img1.png",
        "x/img1.zip",
        "x/img2.png",
        "x/img2.zip",
        "x/slide2.geojson",
        "x/img1_cp_masks.png",
        "x/good/c.png",
    )
    with pytest.warns(UserWarning, match="slide2"):
        assert paired("x", "x") == {"x/img1.png": "img1.zip", "x/img2.png": "img2.zip", "x/good/c.png": None}
    create("labels/a.png", "labels/a.roi", "one/cells.png", "one/RoiSet.zip")
    assert paired("images", "labels") == {"images/a.png": "a.roi"}  # The other a.png is a copy of the image.
    assert paired("one", "one") == {"one/cells.png": "RoiSet.zip"}


def test_splits_stay_apart():
    create(
        *(
            f"y/{kind}/{part}/1.{end}"
            for kind, end in (("images", "png"), ("labels", "txt"))
            for part in ("train", "val")
        )
    )
    assert paired("y", "y", split="test") == {"y/images/val/1.png": "1.txt"}
    images = [{"id": k, "file_name": f"{part}/1.png"} for k, part in enumerate(["train", "val"])]
    save("both.json", {"images": images, "annotations": []})
    assert op.pair_masks("y/images", "both.json", split="test")[1][0].entry.described["id"] == 1
    with pytest.raises(op.InputError, match="none of the images"):
        op.pair_masks("y/images", save("train.json", {"images": images[:1], "annotations": []}), split="test")


@pytest.mark.filterwarnings("ignore:.*crowds")
@pytest.mark.parametrize(("added", "count"), [({}, 1), ({"attributes": {}}, 2)])
def test_a_crowd_is_no_object_unless_cvat_wrote_it(added, count):
    as_coco()
    document = json.loads(Path("labels/all.json").read_text())
    document["annotations"][1] |= {"iscrowd": 1} | added
    assert objects(BLANK, op.pair_masks("images", save("all.json", document))[1][0]).max() == count


@pytest.mark.parametrize(
    ("given", "classes"),
    [
        (["CD4-1", "CD8-1", "cell7", "0001-0002-0003"], ["CD4", "CD8", "cell", "object"]),
        (["type 1", "type 1", "type 2"], ["type 1", "type 1", "type 2"]),
    ],
)
def test_fijis_names(given, classes):
    rois = [ImagejRoi.frompoints(corners(6 * k, 0, 6 * k + 5, 5), name=name) for k, name in enumerate(given)]
    roiwrite("a.zip", rois, name=map(str, range(len(rois))))
    assert list(mask_source(["a.zip"], Images([BLANK])).picture(0).object_classes) == classes


def test_a_thin_rim_of_another_class_stays():
    drawn = [feature((0, 0, 40, 40), "tissue"), feature((1, 1, 39, 39), "tumour"), feature((30, 0, 50, 10), "vessel")]
    assert np.bincount(objects(BLANK, save("a.json", drawn)).ravel())[1:].tolist() == [137, 38**2 - 81, 200]


def ragged():
    """Objects with holes, islands and corners that only just meet."""
    return label(np.random.default_rng(0).random(BLANK.shape) < 0.5).clip(max=6)


def outlines_of(labels):
    return [Outline(k, "cell", 0, polygons_of(labels == k, 0, 0)) for k in range(1, labels.max() + 1)]


def test_written_outlines_are_read_back_as_the_same_pixels():
    write_rois(Path("a.zip"), outlines_of(labels := ragged()), 1, 1)
    write_geojson(Path("a.geojson"), outlines_of(labels), 1, None)
    assert (objects(BLANK, "a.zip") == labels).all()
    assert (objects(BLANK, "a.geojson") == labels).all()


@pytest.mark.parametrize("anchor", ["Area", "Point"])
@pytest.mark.parametrize("skew", [0, 2])
def test_map_coordinates_agree_with_gdal(anchor, skew):
    transform, labels = rasterio.Affine(10, skew, 500_000, skew, -10, 4_000_000), ragged()
    with rasterio.open("map.tif", "w", "GTiff", 60, 40, 1, "EPSG:32633", transform, "uint8") as file:
        file.update_tags(AREA_OR_POINT=anchor)
        file.write(BLANK, 1)
    write_geojson(Path("map.geojson"), outlines_of(labels), 1, map_place(read_picture("map.tif").calibration))
    document = json.loads(Path("map.geojson").read_text())
    shapes = [(each["geometry"], each["properties"]["object"]) for each in document["features"]]
    assert (rasterize(shapes, BLANK.shape, transform=transform) == labels).all()
    assert (objects("map.tif", "map.geojson") == labels).all()
    Path("other.geojson").write_text(json.dumps(document).replace("::32633", "::4326"))
    with pytest.raises(op.InputError, match="EPSG:4326"):
        objects("map.tif", "other.geojson")


def test_outlines_are_the_objects_of_a_model_whose_background_is_white():
    images, style = Images([BLANK]), MaskStyle(values=[0, 255], dtype="|u1")
    masks = mask_source([save("a.json", [feature((0, 0, 5, 5))])], images)
    assert (next(paired_labels(images, masks, style, background=1, flip=None)) == 0).sum() == 25


@needs_shared
@pytest.mark.parametrize(
    ("images", "source", "least"),
    [
        ("labelme", "labelme", 0.999),
        ("coco/JPEGImages", "coco/annotations.json", 0.96),  # Its masks are LabelMe's, which include the outline.
        ("imagej/raw.tif", "imagej/RoiSet.zip", 0.98),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out images")
def test_real_outlines_match_their_makers_masks(images, source, least):
    for path, mask in zip(*op.pair_masks(REAL / images, REAL / source, missing="skip"), strict=True):
        made = "imagej/instances_ids.png" if "imagej" in source else f"labelme/makers_masks/{Path(path).stem}.png"
        matching = Matching.of(np.asarray(Image.open(REAL / made), int), objects(path, mask)[0].clip(min=0))
        assert matching.true == matching.predicted == len(matching.overlaps) > 2
        assert matching.overlaps.mean() > least
