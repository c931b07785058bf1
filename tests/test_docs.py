"""The manual agrees with the kit."""

import re
import shlex
from pathlib import Path

import pytest

import lidargaitbench as gait
from lidargaitbench import cli, outputs, report

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def test_the_results_page_is_what_the_kit_writes_from_the_stored_tables():
    results = outputs.stored(DOCS / "results", strict=True)
    assert (DOCS / "results.md").read_text("utf-8") == outputs.page_of(results, DOCS / "results", DOCS)
    assert results and all(result["simulated"] and result["scale"] == "small" for result in results)


def test_the_page_on_real_scans_holds_the_stored_tables():
    head_to_head, controls = outputs.stored(DOCS / "lreid", strict=True)
    for result in (head_to_head, controls):
        assert report.markdown(result, 2) in (DOCS / "lreid.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_command_is_one_that_the_kit_takes():
    blocks = re.findall(r"```sh\n(.*?)```", "".join(page.read_text("utf-8") for page in PAGES), re.DOTALL)
    text = "".join(blocks).replace("\\\n", "").replace("python reproduce.py", "lidargaitbench reproduce")
    commands = re.findall(r"lidargaitbench (.*)", text)
    assert len(commands) > 15
    for words in commands:
        cli._parser().parse_args(shlex.split(words, comments=True))


def test_the_citation_is_of_this_version():
    assert f"\nversion: {gait.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
