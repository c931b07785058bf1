"""The page that joins tables which were run apart."""

import json
import shutil

import pytest

import lidargaitbench as gait
from lidargaitbench import report


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for table in ("beams", "1"):
        gait.reproduce(table, scale="tiny", rows=["gaitcloud"], out=folder)
    return folder


@pytest.fixture
def kept(ran, tmp_path):
    """The JSON files alone."""
    (folder := tmp_path / "my tables").mkdir()
    for path in ran.glob("*.json"):
        shutil.copy(path, folder)
    return folder


def test_the_json_files_alone_give_the_same_page_and_pictures(ran, kept, command):
    assert command("report", kept)[0] == 0
    page = (kept / "report.md").read_text("utf-8")
    assert page == (ran / "report.md").read_text("utf-8") and page.startswith("# Simulated results")
    assert page.index("## GaitCloud's Table 1") < page.index("## Rank-1 with fewer beams")
    assert (kept / "beams.png").read_bytes() == (ran / "beams.png").read_bytes()


def test_a_page_elsewhere_links_to_the_pictures_and_overwrites_only_a_report(kept, command, tmp_path):
    for _ in range(2):
        assert command("report", kept, "--out", "page.md")[0] == 0
    assert "](my%20tables/beams.png)" in (tmp_path / "page.md").read_text("utf-8")
    (tmp_path / "notes.md").write_text("mine")
    status, _, error = command("report", kept, "--out", "notes.md")
    assert status == 1 and "notes.md" in error and (tmp_path / "notes.md").read_text() == "mine"


def test_simulated_tables_among_real_ones_stay_labelled(kept, command):
    path = kept / "beams.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"simulated": False}))
    command("report", kept)
    assert (kept / "report.md").read_text("utf-8").startswith("# Results\n\n**Some tables here")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:99], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"cells"', '"other"'), "damaged"),
        (lambda text: text.replace('"axis"', '"other"'), "damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade"),
        (lambda text: text.replace('"table": "beams"', '"table": "../x"'), "another table"),
    ],
)
def test_a_bad_file_is_named_and_no_page_is_written(kept, command, spoil, cause):
    (kept / "beams.json").write_text(spoil((kept / "beams.json").read_text()))
    status, _, error = command("report", kept)
    assert status == 1 and "beams.json" in error and cause in error and not (kept / "report.md").exists()


def test_shipped_weights_are_claimed_only_for_the_data_that_they_served(ran):
    result = json.loads((ran / "gaitcloud-1.json").read_bytes())
    row = result["rows"][0]
    result["rows"] = [row | {"data": "one", "weights": "shipped"}, row | {"data": "two", "weights": "trained"}]
    assert [note for note in report.notes(result) if "Shipped" in note] == ["Shipped weights on one: GaitCloud."]


def test_a_folder_with_no_results_says_so(command):
    status, _, error = command("report", "nowhere")
    assert status == 1 and "no table's JSON file" in error
