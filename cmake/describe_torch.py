"""Prints, as JSON, what the build must know about this interpreter's torch."""

import json
import sys
from pathlib import Path

try:
    import torch
except ImportError as error:
    sys.exit(str(error))

package = Path(torch.__file__).parent
print(
    json.dumps(
        {
            "version": torch.__version__,
            "package": str(package),
            # conda keeps the libraries in its own lib/, and only links to them from the package.
            "library_dir": str((package / "lib/libtorch_cpu.so").resolve().parent),
            "cuda": torch.version.cuda or "",
            "has_gloo": torch.distributed.is_available() and torch.distributed.is_gloo_available(),
            "has_cxx11_abi": torch.compiled_with_cxx11_abi(),
            "has_nccl": torch.distributed.is_available() and torch.distributed.is_nccl_available(),
        }
    )
)
