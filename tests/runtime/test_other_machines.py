"""Machines that lack something, simulated: each gets the right result by a slower path, or a clear error."""

import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from numba.core.registry import cpu_target
from samples import python, shapes

import orbitpool as op
from orbitpool.kernels import processor
from orbitpool.nn.execution import fusion
from orbitpool.nn.trunks import timm_models
from orbitpool.runtime import devices, processes

GPU = torch.device("cuda", 1)


@pytest.fixture
def unsupported_gpu(monkeypatch):
    """A card that torch lists, but for which its build has no kernels."""
    ones = torch.ones

    def failing(*shape, device=None, **options):
        if device is not None and torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch, "ones", failing)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_failure_on", devices._failure_on.__wrapped__)


def test_an_old_nvidia_card_gives_way_to_the_cpu(files, request):
    images = shapes(3)[0]
    expected = op.load(files.classifier, device="cpu").predict_proba(images)
    request.getfixturevalue("unsupported_gpu")
    with pytest.warns(UserWarning, match="The CPU is used.*no kernel image"):
        assert np.array_equal(op.load(files.classifier).predict_proba(images), expected)
    with pytest.raises(op.InputError, match=r"can't use cuda.*no kernel image"):
        op.load(files.classifier, device="cuda").predict(images)


@pytest.mark.parametrize(("capability", "builds", "used"), [(8, True, True), (8, False, False), (7, True, False)])
def test_triton_is_used_only_where_a_kernel_launches(capability, builds, used, monkeypatch):
    def launches(device):
        if not builds:
            raise FileNotFoundError("Python.h")
        return True

    monkeypatch.setattr(fusion, "find_spec", lambda name: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", {GPU: (capability, 0)}.get)
    monkeypatch.setitem(sys.modules, "orbitpool.kernels.probe_cuda", SimpleNamespace(launches=launches))
    assert fusion._triton_works.__wrapped__(GPU) == used


def test_bfloat16_is_decided_by_the_gpu_that_is_used(monkeypatch):
    current, enabled = [0], []

    class Choosing:
        def __init__(self, device):
            self.index = device.index

        def __enter__(self):
            current.append(self.index)

        def __exit__(self, *_):
            current.pop()

    monkeypatch.setattr(torch.cuda, "device", Choosing)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current[-1] == 0)
    monkeypatch.setattr(torch, "autocast", lambda *_, **options: enabled.append(options["enabled"]) or torch.no_grad())
    for index in 0, 1:
        with devices.fast_precision(torch.device("cuda", index)):
            pass
    assert enabled == [True, False]


@pytest.mark.parametrize(("machine", "registers"), [("arm64", 32), ("aarch64", 32), ("x86_64", 16)])
def test_registers_where_llvm_lists_no_features(machine, registers, monkeypatch):
    monkeypatch.setattr(type(cpu_target.target_context.codegen()), "magic_tuple", lambda self: ("", "", ""))
    monkeypatch.setattr("platform.machine", lambda: machine)
    found = runpy.run_path(processor.__file__)
    assert (found["LANES"], found["REGISTERS"]) == (4, registers)


WITHOUT_DISTRIBUTED = """
import os, sys, numpy as np, torch, torch._dynamo
import torch.distributed as dist
for name in "is_initialized get_rank get_world_size barrier broadcast all_reduce all_gather_object DistError".split():
    delattr(dist, name)
dist.is_available, sys.modules["torch.distributed.nn"] = lambda: False, None
import orbitpool as op
from orbitpool.cli import main
mask = np.kron(np.eye(2, dtype=np.uint8), np.ones((8, 8), np.uint8))
op.TIPoolSegmenter(op.rotations(1), effort="quick").fit([mask * 99], [mask]).save("model")
print((op.load("model").predict([mask * 99])[0] == mask).mean() > 0.9)
os.environ.update(WORLD_SIZE="2", RANK="0")
main(["predict", "model", "model", "-o", "masks"])
"""


def test_a_build_of_torch_without_distributed(tmp_path):
    result = python("-c", WITHOUT_DISTRIBUTED, cwd=tmp_path)
    assert result.stdout == "True\n", result.stderr
    assert "without torchrun" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("device", "local_processes", "nccl", "expected"),
    [
        ("cuda", 2, True, [("cuda:0", "nccl"), ("cuda:1", "nccl")]),
        ("cuda", 2, False, [("cuda:0", "gloo"), ("cuda:1", "gloo")]),
        ("cuda", 3, True, [("cuda:0", "gloo"), ("cuda:1", "gloo"), ("cuda:0", "gloo")]),
        ("cuda:1", 2, True, [("cuda:1", "gloo")] * 2),
        ("mps", 2, False, [("cpu", "gloo")] * 2),
    ],
)
def test_processes_spread_over_two_gpus(device, local_processes, nccl, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: nccl, raising=False)
    found = (processes.device_and_backend(torch.device(device), k, local_processes) for k in range(local_processes))
    assert [(str(own), backend) for own, backend in found] == expected


def test_a_process_that_ends_early_waits_for_days(monkeypatch):
    given = {}
    monkeypatch.setattr("os.environ", {"WORLD_SIZE": "2", "RANK": "0"})
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend, **options: given.update(options))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    with processes.process_group("cpu"):
        assert given["timeout"].days >= 7


def test_a_folder_that_denies_writing_is_refused_at_once(command, files, monkeypatch, tmp_path):
    def denied(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr("pathlib.Path.touch", denied)
    result = command("train", files.shapes, "-o", tmp_path / "model")
    assert result.err == f"Error: Can't write {tmp_path / 'model'}: Permission denied."


@pytest.mark.parametrize("name", timm_models.REVISIONS)
def test_the_default_weights_are_asked_for_by_commit(name, monkeypatch):
    asked = []

    def download(repo_id, filename, *, revision, **_):
        asked.append((repo_id, revision))
        raise ConnectionError

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", download)
    with pytest.raises(op.InputError, match="could not be downloaded"):
        timm_models.create_model(name, 32, 3, download=True)
    assert set(asked) == {(f"timm/{name}", timm_models.REVISIONS[name])}


def test_a_model_records_timms_version(classifier):
    assert classifier.fitted_.provenance.versions["timm"] == timm.__version__
