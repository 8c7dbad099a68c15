"""Give ONNX Runtime's outputs to test folders that have only inputs.

    python expect.py FOLDER ...

Those whose models it refuses are listed.
"""

import sys
from pathlib import Path

from export import feeds, write_data_sets

if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        try:
            write_data_sets(folder, feeds(folder))
        except Exception as error:  # noqa: BLE001 (its exceptions share no other base)
            print(f"{folder.name}: {error}")
