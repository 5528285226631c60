"""The `vectors` command."""

from hetmatch_tf.cli.parsing import MODEL_FLAG, Arguments, Command, Flag
from hetmatch_tf.loading import load_recommender
from hetmatch_tf.logs.notes import format_count


def _run_vectors_command(arguments: Arguments) -> None:
    recommender = load_recommender(arguments["model"], arguments["version"])
    output_directory = arguments["out"].rstrip("/")
    for file_name, row_count in recommender.export_vectors(arguments["out"]).items():
        vectors = format_count(row_count, "vector")
        print(f"{output_directory}/{file_name}: {vectors} of version {recommender.version}")


COMMANDS = {
    "vectors": Command(
        _run_vectors_command,
        """Write the vectors of ads and keywords as Parquet.

        The dot product of an ad's vector and a keyword's is the towers' score. Private queries, blocked
        keywords and removed ads are omitted.
        """,
        "--model DIR --out DIR [--version N]",
        [
            MODEL_FLAG,
            Flag("out", "", "Receives ad_vectors.parquet and keyword_vectors.parquet.", required=True),
            Flag("version", 0, "The model version. 0 is the serving version."),
        ],
    )
}
