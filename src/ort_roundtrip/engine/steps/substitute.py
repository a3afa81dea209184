"""The step that goes on with another file, such as what some tool made of the model."""

from pathlib import Path

from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.shapes.casts import cast_like
from ort_roundtrip.storage.intake import read_sound_model
from ort_roundtrip.storage.references import Stamp
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.steps import Substitute


def substitute(recorder: Recorder, step: Substitute) -> None:
    given, path = Path(step.path), recorder.new_path()
    with Stamp(given).held():
        model, _ = read_sound_model(given)
        cast_like(model, recorder.record.source.model)
        path.parent.mkdir()
        path.write_bytes(model.SerializeToString())
        copy_data_files(model, given.parent, path.parent)
    recorder.wrote(path, graph_changed=True)
