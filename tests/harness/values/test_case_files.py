"""A case goes to JSON, or to the text of a failure, and comes back the same."""

import json

import pytest
from hypothesis import given, seed

import ort_roundtrip
from ort_roundtrip import Case, ModelFile, Options, Recipe, Reload, cases
from ort_roundtrip.errors import InputError
from ort_roundtrip.report.wording import case_text
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.decode import decoded
from ort_roundtrip.values.files import read_case, write_case

OWN_MODEL = Case(
    ModelFile("modèle.onnx", dims=(("batch", 1),), shapes=(("x", (1, 128)),), rtol=1e-3),
    (Reload(sizes=((1,), (3, 5))),),
    Options(config=(("session.key", "1"),)),
)


@seed(1)
@given(case=cases())
def test_any_case_survives_json(case):
    text = json.dumps(to_json(case))
    read = decoded(json.loads(text), Case, "text")
    assert json.dumps(to_json(read)) == text
    assert read == case


@seed(1)
@given(case=cases())
def test_printed_case_needs_only_public_names(case):
    public = {name: getattr(ort_roundtrip, name) for name in ort_roundtrip.__all__}
    assert eval(case_text(case), public) == case


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_may_be_saved_by_a_windows_editor(tmp_path, encoding):
    path = tmp_path / "case.json"
    write_case(path, OWN_MODEL)
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert read_case(path) == OWN_MODEL


def with_step(step):
    return json.dumps({"format": 1, "case": to_json(Case(Recipe())) | {"steps": [step]}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1', "not valid JSON"),
        ("[]", 'no "format" number'),
        ('{"format": 99}', "Upgrade ort-roundtrip"),
        ('{"format": 1}', "holds no case"),
        (with_step({"type": "teleport"}), r"steps\[0\].type: Invalid value 'teleport'"),
        (with_step({"type": "save", "min_size": "8"}), r"steps\[0\].min_size: Expected `int`"),
        (with_step({"type": "save", "prepacks": "false"}), "prepacks: Expected `bool`"),
        (with_step({"type": "reload", "sizes": [2]}), r"sizes\[0\]: Expected `array`"),
        (with_step({"type": "options"}), "Invalid value 'options'"),
        (with_step({"type": "save", "colour": "red"}), "colour"),
        (with_step({"type": "save", "format": "onxx"}), "use one of onnx, ort"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_file_is_refused_by_name(tmp_path, text, message):
    path = tmp_path / "bad.json"
    path.write_text(text)
    with pytest.raises(InputError, match=message) as refusal:
        read_case(path)
    assert "bad.json" in str(refusal.value)
