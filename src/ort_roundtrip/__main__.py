import sys

from ort_roundtrip.cli import main

sys.exit(main())
