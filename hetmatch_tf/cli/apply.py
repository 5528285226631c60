"""The `apply` command."""

import os

from hetmatch_tf.cli.parsing import Arguments, Command, Flag
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions

_PLATFORMS = ("google", "microsoft", "amazon")
ACCOUNT_ID_FLAG = Flag(
    "account_id", "", "The Account ID for a Microsoft file, if the reports do not have it."
)


def _run_apply(arguments: Arguments) -> None:
    # Imported here, so that `--help` and the other commands do not load the planner.
    from hetmatch_tf.plan import output
    from hetmatch_tf.plan.review_files import read_review
    from hetmatch_tf.plan.uploads import prepare_upload

    if len(arguments.extra_arguments) != 1:
        raise InputError(
            f"Expected one review table or workbook, but received {len(arguments.extra_arguments)}."
        )
    review_path = storage.resolve_path(arguments.extra_arguments[0])
    path = storage.resolve_path(arguments["out"])
    output.validate_output_path(path, arguments["format"])
    written_paths = [path, output.get_refusals_path(path), output.get_undo_path(path)]
    if os.path.realpath(review_path) in map(os.path.realpath, written_paths):
        raise InputError(
            f"--out={arguments['out']} would replace {arguments.extra_arguments[0]}. Choose another."
        )

    review = read_review(review_path, ReadOptions(encoding=arguments["encoding"]).encoding)
    upload = prepare_upload(review, arguments["format"], arguments["account_id"], arguments["advertiser"])
    notes = output.format_upload_notes(upload, arguments["out"])
    if upload.rows.is_empty():
        output.write_refusals(path, upload)
        raise InputError(
            "\n".join([f"Every accepted row is refused, so {arguments['out']} was not written.", *notes])
        )
    summary = output.write_upload(path, upload)
    counts = [f"{action} {rows.row_count:,}" for action, rows in summary.actions.items() if rows.row_count]
    print("\n".join([f"Wrote {arguments['out']}: {', '.join(counts)}", *notes]))


COMMANDS = {
    "apply": Command(
        _run_apply,
        "Turn the accepted rows of an audit workbook or a review table into an upload file.\n\n"
        "It also writes the refused rows, and a file that undoes the upload where the platform allows.",
        "REVIEW --format google|microsoft|amazon --out FILE [flags]",
        [
            Flag("format", None, "The platform.", required=True, choices=_PLATFORMS),
            Flag("out", "", "The file to write: .xlsx for amazon, and otherwise .csv.", required=True),
            ACCOUNT_ID_FLAG,
            Flag("advertiser", "", "Apply only the rows of this advertiser_id."),
            Flag("encoding", "", "The encoding of a CSV file, if it is not detected."),
        ],
        "files",
    )
}
