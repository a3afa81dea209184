"""What tells one build of ORT from another of the same version."""

import re

from ort_roundtrip.runtime.worker import Worker

_SECONDS = 120
# By content, since a rebuilt library keeps its version and often its commit, and a path is private.
_IDENTIFY = """\
import glob, zlib
import onnxruntime as ort
checksum = 0
pattern = os.path.join(glob.escape(ort.__path__[0]), 'capi', '*onnxruntime_*')
for path in sorted(glob.glob(pattern)) if is_local else ():
    with open(path, 'rb') as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b''):
            checksum = zlib.crc32(chunk, checksum)
result = getattr(ort, 'get_build_info', str)(), checksum
"""


def identity(worker: Worker, is_local: bool) -> dict[str, str]:
    """Return the `commit` that the build reports and, for a local one, a `label` for its name."""
    info, checksum = worker.call(_IDENTIFY, _SECONDS, is_local=is_local)
    about = {"commit": "".join(re.findall(r"git-commit-id=(\w+)", info)[:1])}
    return about | {"label": f"local build {checksum:08x}"} if is_local else about
