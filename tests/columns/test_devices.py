"""Sharing out a machine's GPUs. A script stands in for nvidia-smi."""

import os
import threading

import pytest

from prep_ops.columns.signals import devices
from tests.support.functions import Functions, own, wide


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-busy, 100'\necho '1, GPU-free, 900'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "machine_folder", lambda: tmp_path)


def test_each_task_gets_its_own_gpu_and_one_too_many_waits(gpus):
    got = []

    def third():
        with devices.free_device() as machine:
            got.append(machine.gpu)

    with devices.free_device() as first:
        with devices.free_device() as second:
            (waiting := threading.Thread(target=third)).start()
            waiting.join(0.3)
            assert (first.gpu, second.gpu, got) == ("GPU-free", "GPU-busy", [])
        waiting.join(20)
    assert got == ["GPU-busy"]


@pytest.mark.parametrize(("visible", "expected"), [("0", "GPU-busy"), ("GPU-bu", "GPU-busy"), ("", None)])
def test_only_visible_gpus_are_taken(gpus, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("PREP_OPS_TASKS_PER_DEVICE", "2")

    with devices.free_device() as first, devices.free_device() as second:
        assert first.gpu == second.gpu == expected


@pytest.mark.scenario
def test_a_user_s_function_sees_only_its_task_s_gpu(project, listed, gpus):
    Functions(project, "def gpu(images):\n    return [os.environ.get('CUDA_VISIBLE_DEVICES')] * len(images)")
    listed([wide(40)])

    project.configure(signals={"on_cpu": own("gpu"), "on_gpu": own("gpu", runs_on="model", version=2)}).build()

    assert [(line["on_cpu"], line["on_gpu"]) for line in project.index()] == [(None, "GPU-free")]
