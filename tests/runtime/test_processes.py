import json
import os
import socket
import subprocess
import sys
import time

import joblib
import pytest
import torch
from samples import python, shapes

import orbitpool as op

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback settings are Linux's")
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
ONE_STEP = """
import pathlib, sys, torch, orbitpool as op
from orbitpool.io.masks.style import MaskStyle
from orbitpool.runtime.processes import process_group, rank
from orbitpool.runtime.run import Run
from orbitpool.targets.masks import PixelClasses
from orbitpool.training.dense.pipeline import UNetSpec
from orbitpool.training.loop import Stage, train
pixel_loss = PixelClasses(style=MaskStyle(values=[0, 1], dtype="u1"), counts=[1, 1], background=0).loss
with process_group("cpu"):
    torch.manual_seed(0)
    network = UNetSpec(widths=[8], features=4).build(1, 2, op.flips()).double()
    before = [parameter.detach().clone() for parameter in network.parameters()]
    dense = lambda x, y: pixel_loss(network.eval()(x), y)
    pooled = lambda x, y: torch.nn.functional.cross_entropy(network.eval()(x).mean((2, 3)), y[..., 0, 0])
    draw = lambda count: lambda step: (torch.randn(count, 1, 8, 8).double(), torch.randn(count, 2, 8, 8).softmax(1))
    stages = Stage(1, draw(4), dense), Stage(1, draw(5), pooled)
    train(network, stages, [torch.optim.SGD(network.parameters(), 1)], Run(0, torch.device("cpu")))
    if not rank():
        torch.save([after.detach() - start for after, start in zip(network.parameters(), before)], sys.argv[1])
threads = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in threads), "A thread that is left can abort the interpreter as it exits."
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(*arguments):
    launcher = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    )
    result = python(*launcher, *arguments, env=os.environ | LOOPBACK)
    assert result.returncode == 0, result.stderr
    return result


def test_two_processes_have_the_gradients_of_one(tmp_path):
    (tmp_path / "step.py").write_text(ONE_STEP)
    python(tmp_path / "step.py", tmp_path / "one")
    torchrun(tmp_path / "step.py", tmp_path / "two")
    for one, two in zip(torch.load(tmp_path / "one"), torch.load(tmp_path / "two"), strict=True):
        assert (one - two).norm() < 1e-4 * one.norm()


@pytest.mark.parametrize("segmenting", [False, True])
def test_training_and_prediction_under_torchrun(segmenting, files, command, tmp_path):
    data = (files.images, "--masks", files.masks) if segmenting else (files.shapes,)
    result = torchrun(
        "-m", "orbitpool", "train", *data, "-o", tmp_path / "model", "--backbone", "compact", "--effort", "quick"
    )
    assert result.stdout.count("Wrote") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert json.loads(command("info", tmp_path / "model", "--json").out)["processes"] == 2
    assert (
        json.loads(command("evaluate", tmp_path / "model", *data, "--json").out)["dice" if segmenting else "accuracy"]
        > 0.85
    )
    if not segmenting:
        torchrun("-m", "orbitpool", "predict", tmp_path / "model", files.shapes, "-o", tmp_path / "two.csv")
        command("predict", tmp_path / "model", files.shapes, "-o", tmp_path / "one.csv")
        one, two = (
            [line.split(",")[:2] for line in (tmp_path / name).read_text().splitlines()]
            for name in ("one.csv", "two.csv")
        )
        assert one == two


def test_when_a_worker_dies_the_other_stops_cleanly(files, tmp_path):
    arguments = [
        sys.executable,
        "-m",
        "orbitpool",
        "train",
        files.shapes,
        "-o",
        tmp_path / "model",
        "--backbone",
        "compact",
    ]
    environment = os.environ | LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    first, second = (
        subprocess.Popen(arguments, env=environment | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    )
    try:
        deadline = time.monotonic() + 120
        while not list(tmp_path.glob(".*/phase-1*")) and time.monotonic() < deadline:
            time.sleep(0.02)
        second.kill()
        message = first.communicate(timeout=60)[1]
    finally:
        for process in first, second:
            process.kill()
            process.communicate()
    assert first.returncode == 1
    assert message.splitlines()[-1].startswith("Error: Another process")
    assert not (tmp_path / "model").exists()


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import numpy as np, orbitpool as op\n"
        "print('started')\n"
        "images = np.random.default_rng(0).integers(256, size=(12, 10, 10), dtype=np.uint8)\n"
        "model = op.RegionPoolClassifier(8, code_batch=4, n_jobs=2, max_iter=3).fit(images, [0, 1] * 6)\n"
        "print(len(model.predict(images)))\n"
    )
    assert python(tmp_path / "script.py").stdout.split() == ["started", "12"]


def test_folds_in_threads_give_what_they_give_in_turn():
    model, data = op.RegionPoolClassifier(8, smooth=[0, 1], cv=4, max_iter=20, random_state=0), shapes(60, size=12)
    expected = model.fit(*data).cv_results_
    with joblib.parallel_config("threading"):
        assert model.set_params(n_jobs=4).fit(*data).cv_results_ == expected
