"""Builds a submission with PyTorch's load_inline, in an empty cache, then verifies and times it on the same GPU."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.utils.cpp_extension import load_inline


def main(file: Path) -> None:
    question = json.loads(file.read_text())
    os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
    x = torch.rand(question["elements"], device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        declaration = "torch::Tensor forward(torch::Tensor x);"
        module = load_inline(
            "submission", declaration, question["source"], functions=["forward"], build_directory=folder
        )
        right = torch.allclose(module.forward(x), 2 * x + 1)
        start.record()
        module.forward(x)
        stop.record()
        stop.synchronize()
        milliseconds = 1000 * (time.perf_counter() - began)
    file.write_text(json.dumps({"right": right, "milliseconds": milliseconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
