import sys
from pathlib import Path

# `python -m` puts the working folder first, where a user's onnx.py would pass for the library.
if sys.path[0] == str(Path.cwd()):
    del sys.path[0]

from ort_roundtrip.cli import main

sys.exit(main())
