"""Runs a comparison from the logs to its output files."""

from collections.abc import Mapping, Sequence

from hetmatch_tf.compare.methods import Flags, Method
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import open_logs
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.stages import Stages
from hetmatch_tf.train import workers

MAX_SEED_COUNT = 100
CSV_FILE_NAME = "comparison.csv"
INTERVALS_FILE_NAME = "intervals.csv"
REPORT_FILE_NAME = "report.html"


def run_comparison(
    logs_path: str,
    output_path: str,
    methods: Sequence[Method],
    recipes: Mapping[str, Flags],
    seed_count: int,
    user_flags: Flags,
    beam_options: Sequence[str] = (),
) -> str:
    """Evaluates each method under each recipe, and writes the two CSV files and `report.html`.

    Args:
        logs_path: The logs directory.
        output_path: The output directory. Its stored results are reused if they are up to date.
        methods: The result of `load_methods`.
        recipes: The result of `load_recipes`.
        seed_count: The number of trials of each stochastic method. Seeds are consecutive from `--seed`.
        user_flags: The settings on the command line. They apply to every method.
        beam_options: Flags for the Beam pipelines.

    Returns:
        The tables and conclusions as Markdown.

    Raises:
        InputError: The logs or an argument are invalid, `output_path` contains a run, or `TF_CONFIG` defines
            several workers.
    """
    settings = Settings.from_values(**user_flags)
    output_directory = OutputDirectory(output_path)
    _validate_comparison(output_directory, seed_count)
    logs = open_logs(storage.resolve_path(logs_path), settings.read)
    stages = Stages(logs, output_directory, settings, beam_options)

    # These import TensorFlow, which an invalid argument should not have to wait for.
    from hetmatch_tf.compare.experiments import plan_experiments
    from hetmatch_tf.compare.report import write_comparison_report
    from hetmatch_tf.compare.results import write_comparison_csv, write_intervals_csv
    from hetmatch_tf.compare.summary import ComparisonSummary
    from hetmatch_tf.compare.trials import TrialRunner
    from hetmatch_tf.evaluate.recall import count_omitted_pairs, get_slice_masks

    with output_directory.acquire_lock(["graph", CSV_FILE_NAME, INTERVALS_FILE_NAME, REPORT_FILE_NAME]):
        runner = TrialRunner(stages, beam_options)
        experiments = plan_experiments(methods, recipes, user_flags, runner.graph)
        first_seed = settings.sample.seed
        results = runner.run_experiments(experiments, range(first_seed, first_seed + seed_count))

        pair_counts = {name: int(mask.sum()) for name, mask in get_slice_masks(runner.pairs).items()}
        omitted_count = count_omitted_pairs(runner.graph)
        summary = ComparisonSummary(results, pair_counts, omitted_count)
        csv_path = f"{output_directory.path}/{CSV_FILE_NAME}"
        write_comparison_csv(results, len(runner.pairs), csv_path, omitted_count)
        write_intervals_csv(results, f"{output_directory.path}/{INTERVALS_FILE_NAME}")
        write_comparison_report(
            summary, runner.graph, settings, f"{output_directory.path}/{REPORT_FILE_NAME}"
        )
    return summary.format_markdown()


def _validate_comparison(output_directory: OutputDirectory, seed_count: int) -> None:
    if not 1 <= seed_count <= MAX_SEED_COUNT:
        raise InputError(f"--seeds must be from 1 to {MAX_SEED_COUNT}, not {seed_count}.")
    if storage.path_exists(f"{output_directory.path}/metrics.json"):
        raise InputError(
            f"--out={output_directory.path} contains a run, and a comparison would overwrite its "
            f"{REPORT_FILE_NAME}. Choose another directory."
        )
    worker_count = workers.get_worker_role().worker_count
    if worker_count > 1:
        raise InputError(f"TF_CONFIG defines {worker_count} workers, but a comparison uses one. Unset it.")
