import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import OUTSIDE
from tests.support.listing import listed  # noqa: F401

SIGLIP, DINO, RESNET = "google/siglip-base-patch16-224", "facebook/dinov2-small", "microsoft/resnet-50"
DETR, SMOLVLM = "facebook/detr-resnet-50", "HuggingFaceTB/SmolVLM-256M-Instruct"
VAE, T5 = "stabilityai/sd-vae-ft-mse", "google-t5/t5-small"
DOWNLOAD = """
import sys, huggingface_hub
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.safetensors", "*.model", "*.txt"]))"""


@pytest.fixture(scope="session", autouse=True)
def snapshots():
    """Each model's folder. The tests' own cache gets a link to it, so that they load it by name without the network."""
    (cache := Path(os.environ["HF_HOME"], "hub")).mkdir(parents=True, exist_ok=True)
    folders = {}
    for name in (SIGLIP, DINO, RESNET, DETR, SMOLVLM, VAE, T5):
        command, environment = [sys.executable, "-c", DOWNLOAD, name], OUTSIDE | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        folders[name] = Path(subprocess.check_output(command, env=environment, text=True, timeout=400).strip())
        (cache / folders[name].parents[1].name).symlink_to(folders[name].parents[1])
    return folders
