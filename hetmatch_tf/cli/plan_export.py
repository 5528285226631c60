"""Runs the planner, formats its results and writes them, for the `plan` command."""

from collections.abc import Iterator

import polars as pl

from hetmatch_tf.cli import plan_summary
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan import output
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.planner import Planner
from hetmatch_tf.plan.review import format_review
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.upload_validation import format_missing_fields
from hetmatch_tf.plan.uploads import prepare_unreviewed_upload, select_upload_ads, validate_single_account
from hetmatch_tf.platforms.upload_formats import UploadFormat


class PlanExporter:
    """Writes one plan, batch by batch, and collects what the command prints."""

    def __init__(self, planner: Planner, settings: PlanSettings, output_path: str) -> None:
        """Creates an exporter.

        Args:
            planner: The planner.
            settings: Its settings.
            output_path: The value of `--out`.
        """
        self._planner = planner
        self._output_path = output_path
        self._findings = plan_summary.Findings(settings)

    def export_review(self, ads: pl.DataFrame) -> list[str]:
        """Writes the review table. Its `refused` column is for each ad's own platform.

        Args:
            ads: Rows of `select_ads`.

        Returns:
            The lines to print.
        """
        summary = output.write_review(storage.resolve_path(self._output_path), self._plan_batches(ads))
        return self._format_summary(summary)

    def export_upload(self, ads: pl.DataFrame, upload_format: UploadFormat, account_id: str) -> list[str]:
        """Writes an upload file and its refusals file.

        Args:
            ads: Rows of `select_ads`.
            upload_format: The format of the file.
            account_id: The value of `--account_id`.

        Returns:
            The lines to print.

        Raises:
            InputError: The ads belong to several accounts, or the platform could identify none of them.
        """
        selection = select_upload_ads(upload_format, ads)
        if not selection.has_required_fields:
            requirement = format_missing_fields(upload_format, Action.ADD)
            raise InputError(
                f"A file for {upload_format.display_name} {requirement}. --format=csv needs neither."
            )
        validate_single_account(upload_format, selection)

        review = pl.concat(self._plan_batches(selection.ads))
        upload = prepare_unreviewed_upload(review, upload_format.platform, account_id)
        summary = output.write_upload(storage.resolve_path(self._output_path), upload)
        return self._format_summary(summary) + output.format_upload_notes(upload, self._output_path)

    def _plan_batches(self, ads: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yields the review table of each batch, and records its other findings."""
        for plan in self._planner.plan_batches(ads):
            self._findings.record_plan(plan)
            yield format_review(plan.rows)

    def _format_summary(self, summary: output.WriteSummary) -> list[str]:
        return [
            *plan_summary.format_written_rows(summary),
            *self._findings.format_lines(),
            f"Wrote {self._output_path}",
        ]
