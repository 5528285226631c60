"""The audit page, in headless Chromium."""

import csv
import re

import openpyxl
import pytest
from playwright.sync_api import expect

from hetmatch_tf.serve import limits
from tests.serve.audit_reports import (
    CAMPAIGN,
    CONVERTING_QUERY,
    HTML_INJECTION,
    WASTEFUL_QUERY,
    create_keywords,
    create_search_terms,
    format_report,
)
from tests.serve.support import StubModel, run_test_server

pytestmark = pytest.mark.slow

DROP_FILE_SCRIPT = """([name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([content], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def choose_files(page, contents):
    files = [{"name": name, "mimeType": "text/csv", "buffer": content} for name, content in contents.items()]
    file_input = page.get_by_label("choose files")
    expect(page.locator("#main")).to_be_visible()
    expect(file_input).to_be_enabled()
    file_input.set_input_files(files)


def run_audit(page, max_cpa):
    page.get_by_label("Target value").fill(max_cpa)
    page.get_by_role("button", name="Run audit").click()
    expect(page.get_by_label("Target value")).to_be_hidden()


def download_file(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    return download.value.path()


def test_page_reviews_changes_and_downloads_files(page, audit_client):
    response = page.goto(f"{audit_client.base_url}/")
    assert "default-src 'none'" in response.headers["content-security-policy"]
    choose_files(page, {f"{HTML_INJECTION}.csv": create_search_terms()})
    expect(page.get_by_role("button", name="Run audit")).to_be_enabled()
    page.evaluate(DROP_FILE_SCRIPT, ["keywords.csv", create_keywords().decode()])
    expect(page.locator("#files bdi")).to_have_text([f"{HTML_INJECTION}.csv", "keywords.csv"])
    run_audit(page, "10")
    expect(page.locator(".figures dd").first).to_have_text("2,600.00")
    expect(page.get_by_role("figure", name="Money at stake")).to_contain_text("Add 3 changes")
    expect(page.get_by_role("button", name="Create upload file")).to_be_disabled()

    expect(page.get_by_role("tab", name="Summary")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.locator("td.column-keyword .note").first).to_contain_text(CAMPAIGN)
    page.get_by_label(f"Accept add {CONVERTING_QUERY}").press("Space")
    page.get_by_label(f"Match type of add {CONVERTING_QUERY}").select_option("phrase")
    page.get_by_label(f"Reject negative {WASTEFUL_QUERY}").click()
    page.get_by_label("Keyword of add glass kettle").fill(HTML_INJECTION)
    page.get_by_label("Accept add glass kettle").check()
    bid_input = page.get_by_label(f"Bid of add {CONVERTING_QUERY}")
    for bid in ["0.85", "-3"]:
        bid_input.fill(bid)
        bid_input.press("Enter")
    expect(page.locator("#save-state")).to_have_text("Saved")

    page.reload()
    expect(page.locator("#decision-counts")).to_have_text("2 accepted, 1 rejected")
    expect(bid_input).to_have_value("0.85")
    page.get_by_text("Files and target").click()
    expect(page.get_by_label("Target value")).to_have_value("10")
    run_audit(page, "9.5")
    expect(page.get_by_label(f"Accept add {CONVERTING_QUERY}")).to_be_checked()
    page.get_by_label("Accept add glass kettle").check()

    with download_file(page, "Download workbook").open("rb") as stream:
        assert ("yes", CONVERTING_QUERY, "phrase") in [
            row[:3] for row in openpyxl.load_workbook(stream)["Add"].values
        ]
    page.get_by_role("button", name="Create upload file").click()
    expect(page.get_by_role("dialog").locator("td.column-keyword")).to_have_text([HTML_INJECTION])
    with download_file(page, "Download upload file").open(encoding="utf-8-sig") as stream:
        assert [(row["Keyword"], row["Max CPC"]) for row in csv.DictReader(stream)] == [
            (CONVERTING_QUERY, "0.85")
        ]
    assert CONVERTING_QUERY in download_file(page, "Download undo file").read_text("utf-8-sig")
    page.keyboard.press("Escape")

    page.set_viewport_size({"width": 390, "height": 800})
    for tab_name in ["Summary", "Changes", "Phrases"]:
        page.get_by_role("tab", name=tab_name).click()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_label("Search Phrases").fill("teapot")
    expect(page.locator("td.column-phrase")).to_have_text(["teapot"])


def test_page_filters_sorts_and_accepts_many_rows(page, audit_client):
    ad_group_count = 1200
    header = "Campaign,Ad group,Keyword,Match type,Keyword status,Max. CPC,Clicks,Impr.,Cost,Conversions"
    rows = [
        [
            "Tools",
            f"group {index}",
            f"drill m{index}",
            "Exact match",
            "Enabled",
            2,
            1000 + index,
            90_000,
            2000,
            100,
        ]
        for index in range(ad_group_count)
    ]
    page.goto(f"{audit_client.base_url}/")
    choose_files(page, {"keywords.csv": format_report("Search keyword report", header, rows)})
    run_audit(page, "15")
    page.get_by_role("tab", name="Changes").click()
    page.get_by_role("button", name="Clicks").click()
    page.get_by_role("button", name="Next").click()
    expect(page.locator("td.column-keyword bdi")).to_have_text(
        [f"drill m{1149 - index}" for index in range(50)]
    )

    page.get_by_label("Search changes").fill("M1199 tools")
    page.get_by_role("button", name="Reject 1", exact=True).click()
    page.get_by_label("Search changes").fill("")
    page.get_by_role("button", name="Accept 1,199 undecided").click()
    expect(page.locator("#save-state")).to_have_text("Saved")
    page.reload()
    expect(page.locator("#decision-counts")).to_have_text("1,199 accepted, 1 rejected")
    page.get_by_label("Filter by decision").select_option("Rejected")
    expect(page.locator("td.column-keyword bdi")).to_have_text(["drill m1199"])


def test_page_explains_wrong_and_huge_files(page, audit_client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1024)
    page.goto(f"{audit_client.base_url}/")
    choose_files(page, {"huge.csv": bytes(2048), "notes.txt": b"milk\neggs\n"})
    expect(page.get_by_role("alert")).to_contain_text("huge.csv: 2 KiB exceeds the limit of 1 KiB")
    page.get_by_role("button", name="Run audit").click()
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"^notes\.txt: "))
    expect(page.get_by_role("link")).to_have_count(0)

    page.on("dialog", lambda dialog: dialog.accept())
    with page.expect_response(lambda response: response.status == 204):
        page.get_by_role("button", name="Delete audit").click()
    expect(page.locator("#files li")).to_have_count(0)


def test_pages_link_to_each_other_and_hide_another_callers_audit(page):
    with run_test_server(StubModel, advertiser_tokens={"first": "acme", "second": "globex"}) as client:
        page.goto(f"{client.base_url}/")
        page.get_by_role("link", name="Account audit").click()
        page.get_by_label("token").fill("first")
        page.keyboard.press("Enter")
        choose_files(page, {"confidential.csv": b"a,b\n"})
        expect(page.locator("#files li")).to_have_count(1)

        page.evaluate("sessionStorage.setItem('token', 'second')")
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("does not exist")
        assert "confidential" not in page.content()
        page.get_by_role("link", name="Keyword suggestions").click()
        expect(page.get_by_label("Search ads")).to_be_visible()
