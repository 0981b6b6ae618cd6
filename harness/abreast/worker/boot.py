"""The script that a target's interpreter runs: `python boot.py SOCKET_FD`."""

import importlib
import importlib.util
import sys
from pathlib import Path


def main() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    # Loaded by location: putting our parent folder on sys.path would let the harness's
    # packages stand in for the target's.
    spec = importlib.util.spec_from_file_location("abreast_worker", here / "__init__.py")
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("abreast_worker.serve").serve(int(sys.argv[1]))


if __name__ == "__main__":
    main()
