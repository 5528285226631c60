"""Time and peak memory of the commands other than `run`, each in a new process.

python -m experiments.benchmarks.commands --logs DIR --model DIR [--report_rows N]

`--model` is the output directory of a run on `--logs`. The commands use a copy of it. The report that is
imported and audited is generated.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence

import hetmatch_tf
from experiments.benchmarks.common import describe_hardware, measure_command
from experiments.benchmarks.importing import generate_report


def list_commands(logs: str, model: str, report: str, directory: str) -> dict[str, list[str]]:
    """Returns the arguments of each command by its label. The commands write into `directory`."""
    recommender = hetmatch_tf.load(model)
    ad = recommender.graph.ads.row(0, named=True)
    keyword = recommender.graph.keywords["keyword"][0]
    return {
        "suggest, known ad": ["suggest", f"--model={model}", f"--ad_id={ad['ad_id']}"],
        "suggest, new ad": ["suggest", f"--model={model}", f"--title={ad['title'] or keyword}"],
        "check": ["check", f"--logs={logs}"],
        "plan": ["plan", f"--model={model}", f"--out={directory}/plan.csv"],
        "block": ["block", f"--model={model}", "--", keyword],
        "import": ["import", report, f"--out={directory}/imported"],
        "audit": ["audit", report, f"--out={directory}/audit.xlsx"],
    }


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--logs", required=True, help="a local logs directory")
    parser.add_argument("--model", required=True, help="the local --out of a run on those logs")
    parser.add_argument("--report_rows", type=int, default=20_000, help="the size of the generated report")
    options = parser.parse_args(arguments)

    print(f"Hardware: {describe_hardware()}.\n\n| command | seconds | peak GB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        model = shutil.copytree(options.model, f"{directory}/model")
        report = f"{directory}/search_terms.csv"
        generate_report(options.report_rows).write_csv(report)
        for label, command in list_commands(options.logs, model, report, directory).items():
            seconds, gigabytes = measure_command([sys.executable, "-m", "hetmatch_tf", *command])
            print(f"| {label} | {seconds:.1f} | {gigabytes:.1f} |", flush=True)


if __name__ == "__main__":
    main()
