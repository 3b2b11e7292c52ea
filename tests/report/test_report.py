import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from samples import blobs, shapes

import orbitpool as op
from orbitpool.analysis import explanations
from orbitpool.io.images.display import displayable

MARKUP = "<img src=x onerror=alert(1)>$\\bad$"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    images, labels = shapes(45)
    labels = np.where(labels == "bar", MARKUP, labels)
    model = op.TIPoolClassifier(backbone="compact", effort="quick", random_state=0).fit(images, labels)
    labels[4] = "wedge"
    op.report.write_report(model, images, labels, path := tmp_path_factory.mktemp("report") / "report.html")
    return path


def test_the_page_is_self_contained_and_finds_the_wrong_label(page):
    text = page.read_text("utf-8")
    assert MARKUP not in text
    assert {source[:11] for source in re.findall('src="([^"]*)"', text)} == {"data:image/"}
    assert re.findall("<code>(.*?)</code>", text) == ["image 4", "image 4"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_names_stay_text_and_a_phone_needs_no_scrolling(page, tmp_path):
    (tmp_path / "frame.html").write_text(
        f'<iframe width="375" src="{page.as_uri()}" onload="const d = this.contentDocument; document.body.innerText = '
        "[d.documentElement.scrollWidth <= 375, [...d.images].every(i => i.naturalWidth), "
        "d.body.innerText.includes('onerror=alert')]\"></iframe>"
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " allow-file-access-from-files dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "frame.html").as_uri(),
    ]
    assert (
        "<body>true,true,true"
        in subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout
    )


def test_pages_for_region_models_and_segmenters(command, files, tmp_path):
    assert command("report", files.patch_model, files.shapes, "-o", tmp_path / "a.html").code == 0
    assert command("report", files.segmenter, files.images, "--masks", files.masks, "-o", tmp_path / "b.html").code == 0
    assert "Pooling regions" in (tmp_path / "a.html").read_text("utf-8")
    assert (tmp_path / "b.html").read_text("utf-8").count("Image, prediction and errors") == 3


def test_plots_are_figures(patch_model, segmenter):
    images, masks = blobs(1)
    figures = op.report.plot_confusion(patch_model, *shapes(9)), op.report.plot_confusion(segmenter, images, masks)
    assert [figure.axes[0].images[0].get_array().shape for figure in figures] == [(3, 3), (2, 2)]
    assert isinstance(op.report.plot_overlay(segmenter, images[0]), Figure)


def test_turned_copies_share_a_canonical_pose_and_the_evidence_is_on_the_object(classifier):
    image = shapes(2, 3)[0][1]
    framed = explanations.framed(classifier, classifier.as_images([image, np.rot90(image), image.T]))
    first, *others = explanations.canonical(classifier, framed)
    assert all(first.allclose(other, atol=1e-4) for other in others)
    _, fall = explanations.evidence(classifier, framed[0])
    assert abs(fall[1:-1, 1:-1]).max() > 5 * abs(fall[::5, ::5]).max()


@pytest.mark.parametrize("channels", [1, 2, 7])
def test_dim_16_bit_images_are_shown_with_contrast(channels):
    image = np.random.default_rng(0).integers(300, 700, (30, 30, channels), dtype=np.uint16)
    image[0, 0] = 65535
    assert displayable(image).std() > 25
