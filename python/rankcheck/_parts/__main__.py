"""Usage: python -m rankcheck._parts PREFIX [--fresh] [PART...]

Builds these parts for this interpreter's torch, unless they are there. The last line of the output
is a JSON object that says where they are, or why they are not: see harness/launch/parts.cpp.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from rankcheck._parts import progress
from rankcheck._parts.places import NEEDS, Installation, Parts
from rankcheck._parts.torch_build import NoTorchError, PartsError, find_torch


def _answer(prefix: str, *words: str) -> dict[str, object]:
    parts = Parts(Installation(Path(prefix)), find_torch())
    if words:
        from rankcheck._parts.build import build  # Most calls only ask, and so start sooner.

        with progress.reporting() as say:
            build(parts, [each for each in words if each in NEEDS], say, afresh="--fresh" in words)
    return {
        "version": parts.torch.version,
        "has_cuda": parts.torch.cuda is not None,
        "package": str(parts.torch.package),
        "library_folders": [str(each) for each in parts.torch.library_folders],
        "parts": str(parts.folder),
        "ready": parts.ready(),
    }


if __name__ == "__main__":
    try:
        answer = _answer(*sys.argv[1:])
    except PartsError as error:
        answer = {"error": str(error), "has_torch": not isinstance(error, NoTorchError)}
    print("\n" + json.dumps(answer))
