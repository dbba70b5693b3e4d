"""Finds out whether PyTorch can serve a device, without the seconds that importing it takes."""

import re
from importlib.util import find_spec
from pathlib import Path


def torch_version(backend: str) -> str | None:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    facts = dict(re.findall(r"(?m)^(\w+)[^=\n]*= '(.*)'", Path(spec.origin).with_name("version.py").read_text()))
    return facts.get("__version__") if backend == "cpu" or "cuda" in facts else None
