import csv
import json
from typing import NamedTuple

import polars as pl
import pytest

from hetmatch_tf.cli import demo
from hetmatch_tf.cli.main import COMMANDS, main
from hetmatch_tf.cli.runs import format_run_summary
from hetmatch_tf.cli.suggest import format_suggestions
from tests.support import run_in_subprocess

CLICKS_CSV = "ad_id,keyword\na,tea\n"


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_command(capsys, *arguments):
    capsys.readouterr()
    status = main([str(argument) for argument in arguments])
    return CommandResult(status, *capsys.readouterr())


def assert_input_error(result, *expected_fragments):
    """Checks for status 2 and a single message on stderr."""
    assert result.status == 2, result.stderr
    assert result.stdout == ""
    assert result.stderr.startswith("hetmatch: ")
    assert result.stderr.count("hetmatch: ") == 1
    assert "Traceback" not in result.stderr
    for fragment in expected_fragments:
        assert fragment in result.stderr


@pytest.mark.slow
def test_help_and_check_do_not_import_tensorflow(logs_directory):
    script = """
        import sys
        from hetmatch_tf.cli.main import COMMANDS, main
        help_commands = [[name, "--help"] for name in COMMANDS]
        for argv in ([], ["--help"], *help_commands, ["check", "--logs", sys.argv[1]]):
            assert main(argv) == 0
        assert "tensorflow" not in sys.modules
    """
    output = run_in_subprocess(script, logs_directory)
    for name in COMMANDS:
        assert f"usage: hetmatch {name}" in output
    assert "--ranker=mlp|ffm|none" in output
    assert "ad_clicks" in output


@pytest.mark.slow
def test_only_the_command_configures_the_process(tmp_path):
    script = """
        import contextlib, sys
        from unittest import mock
        import hetmatch_tf
        from hetmatch_tf.cli.main import main
        from hetmatch_tf.core import process

        with mock.patch.object(process, "ctypes") as ctypes:
            with contextlib.suppress(hetmatch_tf.InputError):
                hetmatch_tf.run(sys.argv[1], sys.argv[1])
            print(ctypes.CDLL().mallopt.called, process.is_process_configured())
            main(["--version"])
            print(ctypes.CDLL().mallopt.called, process.is_process_configured())
    """
    after_api_call, _, after_command = run_in_subprocess(script, tmp_path).splitlines()
    assert after_api_call == "False False"
    assert after_command == "True True"


@pytest.mark.parametrize(
    ("files", "expected_fragments"),
    [
        ({}, ["logs"]),
        ({"ads.csv": "ad_id\na\n"}, ["ad_clicks", "bids"]),
        ({"ad_clicks.csv": "ad_id,phrase_typed\na,tea\n"}, ["ad_clicks.csv", "keyword"]),
        ({"ad_clicks.csv": ""}, ["ad_clicks.csv", "empty"]),
        ({"ad_clicks.csv": "ad_id,keyword\n"}, ["ad_clicks.csv"]),
        ({"ad_clicks.parquet": "no parquet"}, ["ad_clicks.parquet"]),
        ({"ad_clicks.csv": CLICKS_CSV, "ads.csv": "ad_id\nother\n"}, ["ad_clicks.csv", "ad_id"]),
        ({"ad_clicks.csv": "ad_id,keyword,count\na,tea,many\n"}, ["ad_clicks.csv", "count"]),
    ],
)
def test_run_rejects_invalid_logs_without_writing(tmp_path, capsys, files, expected_fragments):
    for name, content in files.items():
        (tmp_path / "logs").mkdir(exist_ok=True)
        (tmp_path / "logs" / name).write_text(content)
    result = run_command(capsys, "run", "--logs", tmp_path / "logs", "--out", tmp_path / "out")
    assert_input_error(result, *expected_fragments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("command_line", "expected_fragment"),
    [
        ("rnu", "Did you mean run?"),
        ("run --out OUT", "--logs is required"),
        ("run --logs LOGS --out OUT --topk=3", "Did you mean --top_k?"),
        ("run --logs LOGS --out OUT stray", "stray"),
        ("run --logs LOGS --out OUT --top_k", "top_k"),
        ("run --logs LOGS --out OUT --top_k=0", "--top_k must be"),
        ("run --logs LOGS --out OUT --top_k=many", "top_k"),
        ("run --logs LOGS --out OUT --ranker=best", "mlp|ffm|none"),
        ("run --logs LOGS --out OUT --learning_rate=nan", "--learning_rate"),
        ("run --logs LOGS --out OUT --runner=NoSuchRunner", "NoSuchRunner"),
        ("run --logs LOGS --out OUT --flagfile=absent.flags", "absent.flags"),
        ("score --logs LOGS", "--out is required"),
        ("score --model OUT", "holds no model"),
        ("rollback --model OUT", "holds no model"),
        ("check --logs LOGS --top_k=3", "top_k"),
        ("generate --ads 0 --out OUT", "ads"),
        ("generate --ads 10 --seed -1 --out OUT", "--seed"),
        ("import --out OUT", "Name the reports"),
        ("suggest --model OUT --title mug", "holds no model"),
    ],
)
def test_command_rejects_invalid_flags_without_writing(tmp_path, capsys, command_line, expected_fragment):
    paths = {"LOGS": tmp_path / "logs", "OUT": tmp_path / "out"}
    paths["LOGS"].mkdir()
    (paths["LOGS"] / "ad_clicks.csv").write_text(CLICKS_CSV)
    arguments = [paths.get(argument, argument) for argument in command_line.split()]
    assert_input_error(run_command(capsys, *arguments), expected_fragment)
    assert not paths["OUT"].exists()


@pytest.mark.parametrize(
    ("flags", "expected_fragment"),
    [
        ("", "Give an ad_id"),
        ("--ad_id nobody", "nobody"),
        ("--title glass kettle", "'kettle'"),
        ("--title mug --version 9", "no version 9"),
        ("--title mug --top_k -1", "top_k"),
    ],
)
def test_suggest_rejects_invalid_flags(model_directory, capsys, flags, expected_fragment):
    result = run_command(capsys, "suggest", "--model", model_directory, *flags.split())
    assert_input_error(result, expected_fragment)


def test_later_flags_override_flag_file(tmp_path):
    flag_file = tmp_path / "flags"
    flag_file.write_text("# A comment\n--top_k=7\n--seed=3\n--noresidual\n")
    argv = [f"--flagfile={flag_file}", "--logs=a", "--out", "b", "--seed", "4", "--direct_num_workers=2"]
    arguments = COMMANDS["run"].parse_arguments("run", argv)
    assert arguments.explicit_settings == {"top_k": 7, "seed": 4, "residual": False}
    assert arguments.extra_arguments == ["--direct_num_workers=2"]


def test_suggest_output_matches_api_in_each_format(model_directory, recommender, capsys):
    def run_suggest(*flags):
        result = run_command(capsys, "suggest", "--model", model_directory, "--top_k=3", *flags)
        assert result.status == 0
        assert result.stderr == ""
        return result.stdout

    known_ad_suggestions = recommender.suggest("ad-1", top_k=3)
    new_ad_suggestions = recommender.suggest(title="Glass kettle", top_k=3)
    assert len(known_ad_suggestions) == len(new_ad_suggestions) == 3

    answer = json.loads(run_suggest("--ad_id=ad-1", "--format=json"))
    assert answer.pop("category") in recommender.graph.classifier.names
    assert answer == {"version": 1, "notice": None, "suggestions": known_ad_suggestions}

    csv_rows = csv.DictReader(run_suggest("--title", "Glass kettle", "--format=csv").splitlines())
    assert [row["keyword"] for row in csv_rows] == [
        suggestion["keyword"] for suggestion in new_ad_suggestions
    ]

    table_rows = run_suggest("--ad_id=ad-1").splitlines()[1:4]
    for row, suggestion in zip(table_rows, known_ad_suggestions, strict=True):
        assert suggestion["keyword"] in row
        assert suggestion["reason"] in row


def test_format_suggestions_handles_wide_text_control_characters_and_null_columns():
    null_columns = dict.fromkeys(("expected_clicks", "searches", "competition", "bid_low", "bid_high"))
    columns = {"keyword": ["电水壶", "a\x1b[2J"], "rank": [1, 2], "score": 0.5, "reason": "r"}
    columns |= {
        "source": "logs",
        "variants": pl.Series([[], []], dtype=pl.List(pl.String)),
        "rival_brand": None,
    }
    assert format_suggestions(pl.DataFrame(columns | null_columns), None).splitlines() == [
        "#  keyword  score  why",
        "1  电水壶   0.500  r",
        "2  a [2J    0.500  r",
    ]


def test_format_suggestions_formats_every_column():
    suggestion = {"keyword": "mug", "rank": 1, "score": 0.25, "expected_clicks": 1234.56, "reason": "r"}
    statistics = {"searches": 20000.0, "competition": 3, "bid_low": 0.5, "bid_high": 1.25}
    marks = {"source": "logs", "variants": ["mugs", "mugg"], "rival_brand": True}
    composed = {"keyword": "tea mug", "rank": 2, "score": 0.125, "expected_clicks": 0.001, "reason": "r"}
    rows = [suggestion | statistics | marks, composed | {"source": "composed", "variants": []}]
    assert format_suggestions(pl.DataFrame(rows), "30 days").splitlines() == [
        "#  keyword  note                       score  forecast*  searches  bidders       bids  why",
        "1  mug      rival brand, +2 spellings  0.250  ~1,234.56    20,000        3  0.50-1.25  r",
        "2  tea mug  composed                   0.125      <0.01                                r",
        "* clicks predicted for this ad over 30 days, not logged ones",
        "Forecasts and searches include the other spellings, which --format json lists.",
    ]


def test_format_run_summary_reports_unblessed_model(tmp_path):
    (tmp_path / "report.html").touch()
    recalls = {"all": {"20": 0.5}, "warm": {"20": 0.25}, "cold": {"20": None}}
    metrics = {
        "validation": {
            "pairs": {"all": 1200},
            "recall": {"term_match": recalls, "popularity": None},
            "ceiling": {"all": 1.0, "warm": 0.75, "cold": None},
        },
        "verdict": ["Verdict."],
        "notes": ["Note."],
        "blessed": False,
        "version": None,
        "in_service": 3,
        "suggestions_version": 2,
    }
    assert format_run_summary(metrics, f"{tmp_path}/").splitlines() == [
        "",
        "Recall@20 on 1,200 held-out pairs            all    warm    cold",
        "  term match                               0.500   0.250       -",
        "  ceiling of the candidate sets            1.000   0.750       -",
        "",
        "Verdict.",
        "Note.",
        "NOT BLESSED: the earlier model stays in service. --force_push overrides this.",
        "Version 3 is in service.",
        "The suggestions are still those of version 2. `hetmatch score` writes them.",
        f"See {tmp_path}/report.html",
    ]


@pytest.mark.slow
@pytest.mark.extended
def test_demo_prints_examples_and_is_repeatable(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "AD_COUNT", 12)
    result = run_command(capsys, "demo", "--out", tmp_path / "demo")
    assert result.status == 0
    for fragment in ("It bids on:", "A new ad", "generated data"):
        assert fragment in result.stdout
    assert run_command(capsys, "demo", "--out", tmp_path / "demo").status == 0
