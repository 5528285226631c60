"""The `demo` command."""

import shlex
from typing import TYPE_CHECKING

import numpy as np

import hetmatch_tf
from hetmatch_tf.cli.parsing import Arguments, Command, Flag
from hetmatch_tf.cli.runs import format_run_summary
from hetmatch_tf.cli.suggest import format_suggestions
from hetmatch_tf.core import progress
from hetmatch_tf.query import Query

if TYPE_CHECKING:
    from hetmatch_tf.graph.store import Graph

AD_COUNT = 2000
_SUGGESTIONS_PER_EXAMPLE = 8
_MIN_EXAMPLE_BIDS = 3
_MAX_DISPLAYED_BIDS = 4


def _run_demo_command(arguments: Arguments) -> None:
    from hetmatch_tf.generate import generate

    output_path = arguments["out"].rstrip("/")
    logs_path = f"{output_path}/logs"
    row_count = sum(generate(AD_COUNT, logs_path).values())
    progress.log_message(f"Generated a marketplace of {AD_COUNT:,} ads: {row_count:,} rows in {logs_path}")

    metrics = hetmatch_tf.run(logs_path, output_path)
    print(format_run_summary(metrics, output_path))

    recommender = hetmatch_tf.load(output_path)
    known_heading, known_query = _create_known_ad_example(recommender.graph)
    new_heading, new_query = _create_new_ad_example(recommender.graph)
    known_table, new_table = recommender.suggest_tables([known_query, new_query])
    print(f"\n{known_heading}\n{format_suggestions(known_table, recommender.click_period)}")
    print(f"\n{new_heading}\n{format_suggestions(new_table, recommender.click_period)}")

    serve_command = f"hetmatch serve --model {shlex.quote(output_path)}"
    print(f"\nAll of this is generated data. Try your own titles: {serve_command}")


def _create_known_ad_example(graph: "Graph") -> tuple[str, Query]:
    """Returns a heading and a query for an ad of median degree. Ads with few bids count as degree 0."""
    bids = graph.get_edges("ad_bid")
    degrees = np.where(bids.lengths >= _MIN_EXAMPLE_BIDS, graph.get_edges("ad_link").lengths, 0)
    ad_index = int(np.argsort(degrees, kind="stable")[-AD_COUNT // 2])
    ad = graph.ads.row(ad_index, named=True)
    bid_keywords = graph.keywords["keyword"].gather(bids[ad_index][:_MAX_DISPLAYED_BIDS])
    heading = f'Ad {ad["ad_id"]}, "{ad["title"]}"\nIt bids on: {", ".join(bid_keywords)}'
    return heading, Query(ad["ad_id"], top_k=_SUGGESTIONS_PER_EXAMPLE, exclude="seen")


def _create_new_ad_example(graph: "Graph") -> tuple[str, Query]:
    """Returns a heading and a query with only the title of the ad that has the fewest keywords."""
    ad_index = int(np.argmin(graph.get_edges("ad_link").lengths))
    title = graph.ads["title"][ad_index]
    return f'A new ad, from its title alone: "{title}"', Query(title=title, top_k=_SUGGESTIONS_PER_EXAMPLE)


COMMANDS = {
    "demo": Command(
        _run_demo_command,
        "Generate a small marketplace, run everything, and show suggestions.",
        "[--out DIR]",
        [Flag("out", "hetmatch-demo", "The directory for the logs and the run.")],
    )
}
