"""The `plan` command."""

from dataclasses import fields

from hetmatch_tf.cli.apply import ACCOUNT_ID_FLAG
from hetmatch_tf.cli.parsing import MODEL_FLAG, Arguments, Command, Flag
from hetmatch_tf.core import storage
from hetmatch_tf.loading import load_recommender
from hetmatch_tf.plan.settings import RATIO_SETTINGS, PlanSettings, parse_ratio

_REVIEW_FORMAT = "csv"
_OUTPUT_FORMATS = (_REVIEW_FORMAT, "google", "microsoft", "amazon")
SETTING_FLAGS = [
    Flag(
        setting.name,
        "" if setting.name in RATIO_SETTINGS else setting.default,
        setting.metadata["help"],
        choices=setting.metadata["choices"],
    )
    for setting in fields(PlanSettings)
]


def parse_plan_settings(arguments: Arguments) -> PlanSettings:
    """Reads the values of `SETTING_FLAGS`.

    Args:
        arguments: The command line of a command that has those flags.

    Returns:
        The settings.

    Raises:
        InputError: A value is invalid.
    """
    values = {flag.name: arguments[flag.name] for flag in SETTING_FLAGS}
    for name in RATIO_SETTINGS:
        values[name] = parse_ratio(name, values[name])
    return PlanSettings(**values)


def _run_plan(arguments: Arguments) -> None:
    # Imported here, so that `--help` and the other commands do not load the planner.
    from hetmatch_tf.cli.plan_export import PlanExporter
    from hetmatch_tf.plan.accounts import select_ads
    from hetmatch_tf.plan.graph_source import read_graph_source
    from hetmatch_tf.plan.output import validate_output_path
    from hetmatch_tf.plan.planner import Planner
    from hetmatch_tf.plan.protected import read_protected_keywords
    from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS

    # The arguments are checked first, because loading the model takes seconds.
    settings = parse_plan_settings(arguments)
    output_format = arguments["format"]
    validate_output_path(storage.resolve_path(arguments["out"]), output_format)
    protected_keywords = read_protected_keywords(settings.protected)

    recommender = load_recommender(arguments["model"])
    source = read_graph_source(recommender.graph)
    ads = select_ads(source, settings)
    planner = Planner(source, settings, recommender, protected_keywords)
    exporter = PlanExporter(planner, settings, arguments["out"])
    if output_format == _REVIEW_FORMAT:
        lines = exporter.export_review(ads)
    else:
        lines = exporter.export_upload(ads, UPLOAD_FORMATS[output_format], arguments["account_id"])
    print("\n".join(lines))


COMMANDS = {
    "plan": Command(
        _run_plan,
        "Plan additions, negatives, bid changes and pauses, as a review table or an upload file.",
        "--model DIR --out FILE [--format csv|google|microsoft|amazon] [flags]",
        [
            MODEL_FLAG,
            Flag("out", "", "The file to write.", required=True),
            Flag("format", _REVIEW_FORMAT, "A review table, or an upload file.", choices=_OUTPUT_FORMATS),
            ACCOUNT_ID_FLAG,
            *SETTING_FLAGS,
        ],
    )
}
