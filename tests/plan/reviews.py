"""Builds review tables from a few fields, and reads upload files back."""

import csv
import io

import fastexcel
import polars as pl

from hetmatch_tf.plan.review import format_review
from hetmatch_tf.plan.review_edits import parse_review
from hetmatch_tf.plan.uploads import prepare_upload

DEFAULT_FIELDS = {
    "ad_id": "ad",
    "advertiser_id": "77",
    "campaign": "Kitchen",
    "ad_group": "Kettles",
    "campaign_id": "11",
    "ad_group_id": "22",
    "match_type": "exact",
    "target_kind": "keyword",
    "currency": "USD",
}
SOURCE_FIELDS = {"campaign": "Auto", "ad_group": "All", "campaign_id": "88", "ad_group_id": "99"}


def build_row(action, keyword, **fields):
    """Returns a row of a plan. A bid or a pause is of an enabled keyword with the id 33 and a bid of 1."""
    existing_fields = {"keyword_id": "33", "status": "enabled", "current_bid": 1.0}
    action_fields = {
        "add": {"bid": 0.5},
        "negative": {},
        "bid": existing_fields | {"bid": 0.8},
        "pause": existing_fields,
    }
    return DEFAULT_FIELDS | {"action": action, "keyword": keyword} | action_fields[action] | fields


def build_review(platform, *rows):
    """Returns the review table of rows from `build_row`. They are accepted unless they have an `accept`."""
    plan = pl.DataFrame(
        [{"platform": platform, "accept": "yes"} | row for row in rows], infer_schema_length=None
    )
    return format_review(plan)


def build_upload(platform, *rows, **options):
    return prepare_upload(parse_review(build_review(platform, *rows)), platform, **options)


def read_records(content):
    """Returns the non-empty cells of each record of a CSV or XLSX file, without a Format Version record."""
    if content.startswith(b"PK"):
        rows = fastexcel.read_excel(content).load_sheet("Sponsored Products Campaigns").to_polars().to_dicts()
    else:
        rows = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    records = [{name: value for name, value in row.items() if value} for row in rows]
    return [record for record in records if record.get("Type") != "Format Version"]


def write_bytes(write_file):
    stream = io.BytesIO()
    write_file(stream)
    return stream.getvalue()


def list_refusals(upload):
    return upload.refused_rows["refused"].to_list()
