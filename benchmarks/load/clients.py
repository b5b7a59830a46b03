"""Sweep's client and whichever others are installed, each as the settings that select it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

ROOT = Path(__file__).parents[2]


def tokenizer() -> str:
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json"])


def installed() -> dict[str, dict[str, object]]:
    """$PEERS has a virtual environment for each: vllm, sglang and aiperf."""
    peers = Path(os.environ.get("PEERS", ROOT / ".tools/peers"))
    rust = next(peers.glob("vllm/lib/*/site-packages/vllm/vllm-rs"), peers / "vllm-rs")
    commands = {
        "vllm-rust": [rust, "bench", "serve"],
        "sglang-rust": [peers / "sglang/bin/python", "-m", "sglang.benchmark.rust_client"],
        "vllm-python": [peers / "vllm/bin/vllm", "bench", "serve"],
        "sglang-python": [peers / "sglang/bin/python", "-m", "sglang.benchmark.server_traffic"],
        "aiperf": [peers / "aiperf/bin/aiperf", "profile"],
    }
    return {"sweep": {}} | {
        name: {"client": name.split("-")[0], "client_command": list(map(str, command))}
        for name, command in commands.items()
        if Path(command[0]).exists()
    }


def start(url: str, folder: str, settings: dict[str, object]) -> subprocess.Popen[bytes]:
    argv = [sys.executable, "-m", "benchmarks.load.measure", url, folder, json.dumps(settings)]
    quiet = {"DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_TARGET_DEVICE": "cpu"}
    return subprocess.Popen(argv, cwd=ROOT, env=os.environ | quiet, stdout=subprocess.PIPE)
