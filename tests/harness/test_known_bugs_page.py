import runpy

from ort_roundtrip.locations import suite_root


def test_page_says_what_the_ledger_says():
    tool = runpy.run_path(str(suite_root() / "tools" / "known_bugs_page.py"))
    written = tool["PAGE"].read_text(encoding="utf-8")
    assert written == tool["page"](), "run python tools/known_bugs_page.py"
