"""A job whose stages are stubs, for tests of versions and of the files in an output directory."""

import polars as pl

from hetmatch_tf.pipeline import repair, service
from hetmatch_tf.pipeline.resume import decide_export_action, decide_score_action
from hetmatch_tf.pipeline.rollback import roll_back_version
from tests.pipeline.support import write_minimal_logs
from tests.support import create_stages


class StubJob:
    """An output directory whose stub stages record the `top_k` that they were built with."""

    def __init__(self, directory):
        self.logs_directory = write_minimal_logs(directory / "logs")
        self.output_directory = directory / "out"
        self.repair_notes = []

    def push_version(self, include_scores=True, **settings):
        stages = create_stages(self.logs_directory, self.output_directory, **settings)
        with stages.output_directory.acquire_lock():
            repair.restore_versions(stages.output_directory)
            stages.run_stage("evaluate")
            self.repair_notes = repair.repair_versions(stages.output_directory)
            service.push_version(stages.output_directory, stages, {"blessed": True}, include_scores)
            service.publish_versions(stages.output_directory, stages.settings.push.keep_versions)

    def roll_back_version(self):
        return roll_back_version(str(self.output_directory))

    def read_suggestions(self):
        return pl.read_parquet(self.output_directory / "suggestions/part-00000.parquet")["content"].item()

    def decide_score_action(self, **settings):
        return decide_score_action(str(self.logs_directory), str(self.output_directory), settings)

    def decide_export_action(self, **settings):
        return decide_export_action(str(self.logs_directory), str(self.output_directory), settings)


def read_files(directory):
    """Returns the content of each file below `directory`, by relative path."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def remove_file_records(output_directory):
    """Converts a directory to the layout of release 0.1.0, which recorded no file lists."""
    for path in [*output_directory.rglob(".inventory.json"), output_directory / ".published.json"]:
        path.unlink()
