"""The step in which a provider writes out the model that it was given."""

import textwrap

from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.sessions import CLOSE, session_script
from ort_roundtrip.engine.steps.save import prepare_folder
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.providers import PROVIDERS
from ort_roundtrip.values.steps import Dump

# The worker lives on, and later sessions must not dump.
_DUMP = """\
os.chdir(os.path.dirname({path}))
os.environ[{variable!r}] = '1'
try:
{opening}
finally:
    del os.environ[{variable!r}]
if not os.path.isfile({name!r}):
    raise RuntimeError({variable!r} + ' had no effect: there is no ' + {name!r})
os.replace({name!r}, {path})"""


def dump(recorder: Recorder, step: Dump) -> None:
    record = recorder.record
    provider, path = recorder.runtime.provider, recorder.new_path()
    if provider.dump_variable is None:
        able = " or ".join(short for short, other in PROVIDERS.items() if other.dump_variable)
        raise Unsupported(f"{provider.name} dumps no model; that needs --ort-provider={able}")
    # The provider names the file after the graph.
    name = f"{recorder.read.model.graph.name}.onnx"
    if "/" in name or "\\" in name:
        raise Unsupported("the graph's name would put the dump in another folder")
    opening = textwrap.indent("\n".join(session_script(record, recorder.read)), "    ")
    recorder.run(
        *prepare_folder(recorder, None, keeps_references=True),
        _DUMP.format(
            path=record.spell(path), variable=provider.dump_variable, opening=opening, name=name
        ),
        CLOSE,
    )
    recorder.scripted(path, graph_changed=True)
