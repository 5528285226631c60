"""The `suggest` command."""

import json
import re
import unicodedata
from typing import TYPE_CHECKING, Any

import polars as pl

from hetmatch_tf.cli.parsing import MODEL_FLAG, Arguments, Command, Flag
from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import EXCLUDE_CHOICES
from hetmatch_tf.core.spreadsheet import escape_formulas, join_lists
from hetmatch_tf.loading import load_recommender
from hetmatch_tf.query import Query

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Answer

_NEW_AD_FIELDS = ("title", "category", "description", "brand")
_LEFT_ALIGNED_COLUMNS = ("keyword", "note", "why")
_FORECAST_HEADING = "forecast*"
_MIN_SHOWN_FORECAST = 0.01
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def replace_control_characters(text: str) -> str:
    """Keeps text from the logs from sending escape sequences to the terminal.

    Args:
        text: Untrusted text.

    Returns:
        The text, with a space for each control character.
    """
    return _CONTROL_CHARACTERS.sub(" ", text)


def format_suggestions(table: pl.DataFrame, click_period: str | None) -> str:
    """Formats one ad's suggestions for the terminal.

    Args:
        table: A table from `Recommender.suggest_tables`.
        click_period: The period that `expected_clicks` covers.

    Returns:
        Aligned columns, without those that are null in every row.
    """
    if table.is_empty():
        return "No keyword is left to suggest."

    low_bids = _format_numbers(table["bid_low"], ".2f")
    high_bids = _format_numbers(table["bid_high"], ".2f")
    cells_by_heading = {
        "#": _format_numbers(table["rank"], "d"),
        "keyword": [replace_control_characters(keyword) for keyword in table["keyword"]],
        "note": [_format_note(suggestion) for suggestion in table.iter_rows(named=True)],
        "score": _format_numbers(table["score"], ".3f"),
        _FORECAST_HEADING: [_format_forecast(clicks) for clicks in table["expected_clicks"]],
        "searches": _format_numbers(table["searches"], ",.0f"),
        "bidders": _format_numbers(table["competition"], ",d"),
        "bids": [f"{low}-{high}" if low else "" for low, high in zip(low_bids, high_bids, strict=True)],
        "why": table["reason"].to_list(),
    }
    columns = [
        _pad_cells([heading, *cells], is_left_aligned=heading in _LEFT_ALIGNED_COLUMNS)
        for heading, cells in cells_by_heading.items()
        if any(cells)
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if any(cells_by_heading[_FORECAST_HEADING]):
        lines.append(f"* clicks predicted for this ad over {click_period}, not logged ones")
    if table["variants"].list.len().sum():
        lines.append("Forecasts and searches include the other spellings, which --format json lists.")
    return "\n".join(lines)


def _format_note(suggestion: dict[str, Any]) -> str:
    variant_count = len(suggestion["variants"])
    notes = [
        "composed" if suggestion["source"] == "composed" else "",
        "rival brand" if suggestion["rival_brand"] else "",
        f"+{variant_count} spelling{'s' if variant_count > 1 else ''}" if variant_count else "",
    ]
    return ", ".join(filter(None, notes))


def _format_forecast(clicks: float | None) -> str:
    if clicks is None:
        return ""
    return f"<{_MIN_SHOWN_FORECAST}" if clicks < _MIN_SHOWN_FORECAST else f"~{clicks:,.2f}"


def _format_numbers(values: pl.Series, format_spec: str) -> list[str]:
    return ["" if value is None else format(value, format_spec) for value in values]


def _compute_display_width(text: str) -> int:
    """A wide or full-width character, as in Chinese or Japanese, takes two columns of the terminal."""
    return sum(2 if unicodedata.east_asian_width(character) in ("W", "F") else 1 for character in text)


def _pad_cells(cells: list[str], is_left_aligned: bool) -> list[str]:
    column_width = max(map(_compute_display_width, cells))
    padded_cells = []
    for cell in cells:
        padding = " " * (column_width - _compute_display_width(cell))
        padded_cells.append(cell + padding if is_left_aligned else padding + cell)
    return padded_cells


def _parse_feature_values(text: str) -> Any:
    try:
        return json.loads(text) if text else None
    except (ValueError, RecursionError):
        raise InputError(f'--feature_values must be JSON such as {{"price": 9.5}}, not {text!r}.') from None


def _answer_query(model_path: str, version_number: int, query: Query) -> tuple["Answer", str | None]:
    """Returns the answer and its click period. With `version_number` 0, it routes as the server does."""
    from hetmatch_tf.pipeline.table_answers import answer_from_table
    from hetmatch_tf.registry.experiments import TABLE_FILE, AdRouter, read_running_experiment
    from hetmatch_tf.registry.versions import Version

    version = Version.load(model_path, version_number)
    experiment = read_running_experiment(storage.resolve_path(model_path))
    if experiment and not version_number:
        version_number = AdRouter(experiment, version).select_version(query.ad_id)
        progress.log_message(f"Experiment {experiment.number} assigns this ad to version {version_number}.")
        if version_number not in experiment.model_numbers:
            recommender = load_recommender(model_path, experiment.model_numbers[0])
            recommender.validate_query(query)
            table = storage.read_table(f"{experiment.directory}/{TABLE_FILE}")
            ad_rows = table.filter(ad_id=query.ad_id)
            ad_node = recommender.find_ad_node(query.ad_id)
            return answer_from_table(recommender, query, ad_node, ad_rows, version_number), None
    recommender = load_recommender(model_path, version_number)
    return recommender.answer_queries([query])[0], recommender.click_period


def _run_suggest_command(arguments: Arguments) -> None:
    new_ad_fields: dict[str, Any] = {name: arguments[name] or None for name in _NEW_AD_FIELDS}
    query = Query(
        ad_id=arguments["ad_id"] or None,
        top_k=arguments["top_k"] or None,
        exclude=arguments["exclude"],
        rank=arguments["rank"],
        features=_parse_feature_values(arguments["feature_values"]),
        **new_ad_fields,
    )
    (table, category, notice, version), click_period = _answer_query(
        arguments["model"], arguments["version"], query
    )
    if arguments["format"] == "json":
        answer = {"version": version, "category": category, "notice": notice, "suggestions": table.to_dicts()}
        print(json.dumps(answer, ensure_ascii=False, indent=1))
    elif arguments["format"] == "csv":
        print(escape_formulas(join_lists(table)).write_csv(), end="")
    else:
        print(format_suggestions(table, click_period))
    if notice:
        progress.log_message(notice)


COMMANDS = {
    "suggest": Command(
        _run_suggest_command,
        "Suggest keywords for one ad, known or new.",
        "--model DIR (--ad_id X | --title T) [flags]",
        [
            MODEL_FLAG,
            Flag("ad_id", "", "The id of an ad in the logs."),
            *(Flag(name, "", f"A new ad's {name}.") for name in _NEW_AD_FIELDS),
            Flag("feature_values", "", """A new ad's --features columns as JSON: '{"price": 9.5}'."""),
            Flag("top_k", 0, "The number of keywords. 0 uses the run's --top_k."),
            Flag(
                "exclude",
                None,
                "The keywords to omit. By default, the run's --exclude.",
                choices=EXCLUDE_CHOICES,
            ),
            Flag("rank", True, "Use the ranker. --norank gives the towers' own candidates and order."),
            Flag(
                "version", 0, "The model version. 0 is the serving version, or the ad's arm in an experiment."
            ),
            Flag("format", "table", "The output format.", choices=("table", "json", "csv")),
        ],
    )
}
