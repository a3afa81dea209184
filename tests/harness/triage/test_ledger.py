"""The ledger is read strictly, and an entry matches only its own fault."""

from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from ort_roundtrip import Block, Case, Finding, ModelFile, OrtSave, Recipe, Reload
from ort_roundtrip.errors import InputError
from ort_roundtrip.locations import suite_root
from ort_roundtrip.triage.ledger import open_ledger, read_ledger, read_pinned, shipped_entries

LEDGER = """\
format = 1

[[bug]]
id = "sample"
title = "A sparse half-precision weight is lost"
releases = [">=1.21,<1.24", "==1.30.0"]
provider = "openvino"
stages = ["save", "reload"]
symptoms = "error"
message = 'weight \\S+ is lost'
trigger = [
    {part = "block", holder = ["sparse", "sparse-constant"], dtype = "float16"},
    {any = [{part = "save", prepacks = true}, {part = "files", have = "prepacks"}]},
]
"""
SPARSE_HALF = Block(holder="sparse", dtype="float16")
CASE = Case(Recipe((SPARSE_HALF,)), (Reload(), OrtSave(data_file="w", prepacks=True)))
FINDING = Finding("save", "error", "Fail: weight w_1\n  is lost", steps_begun=2)


@pytest.fixture
def written(tmp_path):
    def write(text, **how):
        (tmp_path / "ledger.toml").write_text(text, **how)
        return tmp_path / "ledger.toml"

    return write


@pytest.fixture
def matches(written):
    ledger = open_ledger(str(written(LEDGER)))

    def match(case=CASE, release="1.22.0", provider="OpenVINOExecutionProvider", **changes):
        entry, finding = ledger.get("sample"), replace(FINDING, **changes)
        is_alike = entry.covers(Version(release), provider) and entry.looks_like(finding)
        return is_alike and entry.fits(case, finding, frozenset())

    return match


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"release": "1.30.0"},
        {"release": "1.21.0.dev20250101"},
        {"stage": "reload"},
        {"steps_begun": 1, "facts": ("prepacks",)},
        {"case": replace(CASE, model=Recipe((Block(), SPARSE_HALF)))},
    ],
    ids=["as written", "came back", "nightly", "other stage", "alternative", "among others"],
)
def test_entry_matches_its_fault(matches, change):
    assert matches(**change)


@pytest.mark.parametrize(
    "change",
    [
        {"release": "1.24.0"},
        {"release": "1.20.1"},
        {"provider": "CPUExecutionProvider"},
        {"stage": "baseline"},
        {"symptom": "crash"},
        {"message": "weight w_1 is too large"},
        {"steps_begun": 1},
        {"case": replace(CASE, steps=(Reload(), OrtSave(data_file="w")))},
        {"case": replace(CASE, model=Recipe((Block(holder="sparse"), Block(dtype="float16"))))},
    ],
    ids=[
        *("fixed", "too early", "provider", "stage", "symptom", "message"),
        *("step not begun", "no pre-packs", "features in different blocks"),
    ],
)
def test_entry_misses_a_fault_that_differs_in_one_way(matches, change):
    assert not matches(**change)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "", 'no "format" number'),
        ("format = 1", "format = 3", "Upgrade"),
        ("[[bug]]", "[[bug]", "not valid TOML"),
        ("[[bug]]", "[bug]", r"Entries are \[\[bug\]\]"),
        ("stages =", "stage =", r"'sample'.*unknown field `stage`"),
        ("message =", "notes =", "it needs message"),
        ("stages =", 'system = "Win"\nstages =', "at system: Invalid enum value 'Win'"),
        ('"error"', '"eror"', "at symptoms: Invalid enum value 'eror'"),
        ("==1.30.0", "1.30.0", "'sample'.*1.30.0"),
        ("is lost'", "is (lost'", "'sample'"),
        ('id = "sample"', "id = 1234", "at id: Expected `str`, got `int`"),
        ("stages =", 'unsteady = "false"\nstages =', "at unsteady: Expected `bool`, got `str`"),
        ('part = "block", ', "", "each trigger is a table"),
        ("format = 1", LEDGER, "two entries with the id 'sample'"),
    ],
    ids=lambda value: value[:20],
)
def test_mistake_is_refused_with_its_place(written, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        read_ledger(written(LEDGER.replace(old, new)))
    assert "ledger.toml" in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_may_be_saved_by_a_windows_editor(written, encoding):
    plain = read_ledger(written(LEDGER))
    assert read_ledger(written(LEDGER, encoding=encoding, newline="\r\n")) == plain


def test_entry_for_one_system_hides_nothing_on_another(written):
    ledger = open_ledger(str(written(LEDGER.replace("stages =", 'system = "Windows"\nstages ='))))
    assert ledger.on("Windows").get("sample")
    assert not ledger.on("Linux").get("sample")


@pytest.mark.parametrize(("owners", "is_met"), [(("if",), False), (("if", "loop"), True)])
def test_clause_can_ask_how_deep_a_block_lies(written, owners, is_met):
    (entry,) = read_ledger(written(LEDGER.replace('dtype = "float16"', "depth = 2")))
    case = replace(CASE, model=Recipe((replace(SPARSE_HALF, owners=owners),)))
    assert entry.may_fit(case, frozenset()) == is_met


def test_own_file_adds_to_the_shipped_entries(written):
    ids = [entry.id for entry in open_ledger(str(written(LEDGER))).entries]
    assert ids == [*(entry.id for entry in shipped_entries()), "sample"]


def test_each_shipped_bug_of_the_cpu_is_rated_or_is_the_same_as_another():
    faults = (e for e in shipped_entries() if e.provider.startswith("CPU") and not e.is_limit)
    assert [entry.id for entry in faults if not entry.likelihood and not entry.same_as] == []


@pytest.mark.parametrize("other", ["sample", "qdq-reduce-old-opset", "where-slower", "gather-*"])
def test_twin_must_name_a_bug_that_is_no_twin(written, other):
    with pytest.raises(InputError, match="'sample', at same_as: there is no bug"):
        open_ledger(str(written(LEDGER.replace("stages =", f"same_as = {other!r}\nstages ="))))


def test_own_entry_with_the_id_of_a_twin_stands_by_itself(written):
    twin = "qdq-reduce-old-opset"
    assert open_ledger(None).cause_of(twin).id == "qdq-dropped-in-old-opset"
    own = open_ledger(str(written(LEDGER.replace("sample", twin))))
    assert own.cause_of(twin).file.name == "ledger.toml"


def test_off_drops_the_bugs_and_keeps_the_documented_limits():
    assert list(open_ledger("off").entries) == [e for e in shipped_entries() if e.is_limit]


def test_pinned_cases_and_shipped_entries_pair_off():
    pinned = sorted((suite_root() / "fixtures" / "cases").rglob("*.json"))
    assert sorted(e.pinned_case for e in shipped_entries() if e.pinned_case.exists()) == pinned
    assert all(e.pinned_case.exists() or e.is_limit or e.growth for e in shipped_entries())
    for path in pinned:
        model = read_pinned(path).model
        assert not isinstance(model, ModelFile) or Path(model.path).is_relative_to(path.parent)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ('"reload"]', '"relaod"]', "no stage 'relaod'"),
        ('part = "block"', 'part = "blocks"', "no part 'blocks'"),
        ('"sparse-constant"', '"sparse-konstant"', "no holder 'sparse-konstant'; use .*sparse-con"),
        ('"float16"', '"fp16"', "no dtype 'fp16'"),
        ('have = "prepacks"', 'have = "pre-packs"', "no have 'pre-packs'; use prepacks"),
        ("prepacks = true", 'prepacks = "true"', "no prepacks 'true'"),
        ("prepacks = true", "prepack = true", "'save' has no 'prepack'"),
    ],
)
def test_misspelt_name_is_an_error(written, right, wrong, complaint):
    with pytest.raises(InputError, match=complaint):
        read_ledger(written(LEDGER.replace(right, wrong)))
