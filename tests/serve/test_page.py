"""The suggestion page, in headless Chromium."""

import copy
import csv

import polars as pl
import pytest
from playwright.sync_api import expect

from hetmatch_tf.serve.model import ServingModel
from tests.serve.support import read_feedback, run_feedback_server, run_test_server

pytestmark = pytest.mark.slow

HTML_INJECTION = '<img src=x onerror="window.injected=1"></h2><script>window.injected=1</script>&amp;'
FORMULA_INJECTION = "=cmd|' /c calc'!A1,\"<b>é</b>\""
AD_ID = "ad-77"


def open_page(page, client):
    response = page.goto(f"{client.base_url}/")
    assert "default-src 'none'" in response.headers["content-security-policy"]


def download_csv(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def select_ad(page, ad_id):
    page.get_by_label("Search ads").fill(ad_id)
    page.locator(f'#ads li:first-child button[value="{ad_id}"]').click()


def submit_new_ad(page, title):
    page.get_by_role("button", name="New ad").click()
    page.get_by_label("Title", exact=True).fill(title)
    page.get_by_role("button", name="Suggest keywords").click()


def submit_token(page, token):
    page.get_by_label("token").fill(token)
    page.keyboard.press("Enter")


def test_page_shows_suggestions_and_downloads_selected_rows(page, client, recommender):
    suggestions = recommender.suggest(ad_id=AD_ID)
    keywords = [row["keyword"] for row in suggestions]
    open_page(page, client)
    select_ad(page, AD_ID)
    expect(page.locator("td.keyword bdi")).to_have_text(keywords)
    expect(page.locator("td.reason")).to_have_text([row["reason"] for row in suggestions])
    expect(page.locator("td:nth-child(3)")).to_have_text([f"{row['score']:.3f}" for row in suggestions])
    expect(page.get_by_role("button", name="Download CSV")).to_be_disabled()
    expect(page.get_by_role("button", name="Reject")).to_be_hidden()

    for keyword in keywords[:3]:
        page.get_by_label(keyword, exact=True).check()
    page.locator("td.keyword bdi").nth(1).click()  # Deselects the second row.
    page.get_by_role("button", name="Keyword", exact=True).click()
    expect(page.locator("td.keyword bdi")).to_have_text(sorted(keywords))
    scores = {row["keyword"]: float(row["score"]) for row in download_csv(page)}
    assert scores == {keywords[index]: suggestions[index]["score"] for index in (0, 2)}

    page.get_by_label("Show").select_option("20")
    expect(page.locator("td.keyword")).to_have_count(20)
    submit_new_ad(page, " ")
    expect(page.get_by_role("alert")).to_contain_text("title")
    expect(page.locator("#table")).to_be_hidden()


def test_page_stores_accepted_and_rejected_keywords(page, serving_model, recommender, tmp_path):
    first, second, third = (row["keyword"] for row in recommender.suggest(ad_id=AD_ID)[:3])

    def submit_decision(button_name, *keywords):
        for keyword in keywords:
            page.get_by_label(keyword, exact=True).check()
        page.get_by_role("button", name=button_name, exact=True).click()

    with run_feedback_server(lambda: serving_model, tmp_path) as client:
        open_page(page, client)
        select_ad(page, AD_ID)
        expect(page.get_by_role("button", name="Reject")).to_be_disabled()
        submit_decision("Reject", first, second)
        expect(page.locator(".badge.rejected")).to_have_count(2)
        submit_decision("Accept", first)
        expect(page.locator(".badge.accepted, .badge.rejected")).to_have_text(["Accepted", "Rejected"])

        page.route("**/v1/feedback", lambda route: route.fulfill(status=507, json={"detail": "Not stored."}))
        submit_decision("Reject", third)
        expect(page.get_by_role("alert")).to_have_text("Not stored.")
        expect(page.locator(".badge.rejected")).to_have_count(1)
        submit_new_ad(page, "Glass kettle")
        expect(page.get_by_role("button", name="Reject")).to_be_hidden()

    rows = read_feedback(tmp_path)
    decisions = rows.filter(pl.col("action") != "shown").select("keyword", "action").rows()
    assert decisions == [(first, "rejected"), (second, "rejected"), (first, "accepted")]
    assert rows.select("ad_id", "version").unique().rows() == [(AD_ID, "1")]
    assert rows["request_id"].n_unique() == 1


def test_page_sorts_nulls_last_and_hides_empty_columns(page, client):
    empty_columns = dict.fromkeys(("expected_clicks", "competition", "bid_low", "bid_high"))
    suggestions = [
        {
            "keyword": keyword,
            "rank": rank,
            "score": 1 / rank,
            "searches": searches,
            "reason": "",
            "variants": [],
            **empty_columns,
        }
        for rank, (keyword, searches) in enumerate({"a": None, "b": 9, "c": 10, "d": 9}.items(), start=1)
    ]
    response = {"version": 1, "known": True, "suggestions": suggestions}
    page.route("**/v1/suggest", lambda route: route.fulfill(json=response))
    open_page(page, client)
    select_ad(page, AD_ID)
    expect(page.locator("th button")).to_have_text(["Keyword", "Score", "Searches", "Reason"])
    for expected_keywords in (["c", "b", "d", "a"], ["b", "d", "c", "a"]):
        page.get_by_role("button", name="Searches").click()
        expect(page.locator("td.keyword bdi")).to_have_text(expected_keywords)


def test_page_shows_notice_category_variants_marks_and_forecasts(page, client):
    row = dict.fromkeys(("searches", "competition", "bid_low", "bid_high")) | {"score": 0.5, "reason": ""}
    variants = ["mugs", "mugg", "mgu", HTML_INJECTION]
    suggestions = [
        row | {"keyword": "mug", "rank": 1, "expected_clicks": 7.0, "source": "logs", "variants": variants},
        row
        | {"keyword": "vorx mug", "rank": 2, "expected_clicks": 0.001, "variants": [], "rival_brand": True},
        row
        | {"keyword": "tea mug", "rank": 3, "expected_clicks": None, "source": "composed", "variants": []},
    ]
    response = {"version": 1, "known": False, "category": "home > mugs", "notice": HTML_INJECTION}
    page.route("**/v1/suggest", lambda route: route.fulfill(json=response | {"suggestions": suggestions}))
    open_page(page, client)
    submit_new_ad(page, "Tea mug")
    expect(page.locator("#notice")).to_have_text(HTML_INJECTION)
    expect(page.locator("#ad-details")).to_have_text("New ad · Keywords from home > mugs")
    expect(page.locator("th button")).to_have_text(["Keyword", "Score", "Click forecast", "Reason"])
    expect(page.locator("td:nth-child(4)")).to_have_text(["~7.00", "<0.01", "–"])
    expect(page.locator(".badge")).to_have_text(["Rival brand", "Composed"])
    page.get_by_text("Also: mugs, mugg, mgu and 1 more").click()
    expect(page.locator("details[open]")).to_contain_text(HTML_INJECTION)
    expect(page.locator("#selection-count")).to_have_text("0 of 3 selected")


def test_page_prompts_for_token_and_suggests_for_new_ad(page, serving_model, recommender):
    with run_test_server(lambda: serving_model, "s3cret") as client:
        open_page(page, client)
        submit_token(page, "wrong")
        expect(page.get_by_role("alert")).to_have_text("The token is invalid.")
        submit_token(page, "s3cret")
        submit_new_ad(page, "Glass kettle")
        page.get_by_label("Select all").check()
        expected = [row["keyword"] for row in recommender.suggest(title="Glass kettle")]
        assert [row["keyword"] for row in download_csv(page)] == expected


def test_page_shows_only_ads_of_token(page, serving_model, recommender):
    ad_ids = dict(recommender.graph.ads.group_by("advertiser_id").agg("ad_id").iter_rows())
    advertisers = sorted(filter(None, ad_ids))[:2]
    tokens = {f"token-{index}": advertiser for index, advertiser in enumerate(advertisers)}
    with run_test_server(lambda: serving_model, advertiser_tokens=tokens) as client:
        open_page(page, client)
        for token, advertiser in tokens.items():
            submit_token(page, token)
            expect(page.locator("#model")).to_contain_text(f" {len(ad_ids[advertiser])} ads")
            buttons = page.locator("#ads button")
            expect(buttons).to_have_count(min(len(ad_ids[advertiser]), 50))
            assert set(buttons.evaluate_all("list => list.map(b => b.value)")) <= set(ad_ids[advertiser])
            expect(page.locator("#rows tr")).to_have_count(0)
            buttons.first.click()
            expect(page.locator("#rows tr").first).to_be_visible()
            page.evaluate("sessionStorage.clear()")
            buttons.first.click()
            expect(page.locator("#token-form")).to_be_visible()


def create_model_with_injections(recommender):
    """Returns a model whose ads and reasons contain HTML, and whose keywords start with a formula."""

    def build_suggestion_table(*arguments):
        table = recommender.build_suggestion_table(*arguments)
        return table.with_columns(
            keyword=FORMULA_INJECTION + pl.col("keyword"), reason=pl.lit(HTML_INJECTION)
        )

    html = pl.lit(HTML_INJECTION)
    modified = copy.copy(recommender)
    modified.graph = copy.copy(recommender.graph)
    modified.graph.ads = recommender.graph.ads.with_columns(title=html, category=html)
    modified.build_suggestion_table = build_suggestion_table
    return ServingModel(modified)


def test_page_escapes_html_and_formulas(page, recommender):
    model = create_model_with_injections(recommender)
    with run_test_server(lambda: model) as client:
        open_page(page, client)
        select_ad(page, AD_ID)
        for selector in ("#ad-title", "#ad-details", "#ads span", "td.reason"):
            expect(page.locator(selector).first).to_contain_text(HTML_INJECTION)
        page.get_by_label("Select all").check()
        escaped_formula = f"'{FORMULA_INJECTION}"
        assert {row["keyword"][: len(escaped_formula)] for row in download_csv(page)} == {escaped_formula}

        # A right-to-left override and a long word must not break the layout.
        title = f"{HTML_INJECTION} \u202e{'W' * 3000}"
        submit_new_ad(page, title)
        expect(page.locator("#ad-title")).to_have_text(title)
        expect(page.locator("body img, body script, body b")).to_have_count(0)
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
