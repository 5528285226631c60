"""The `serve` command."""

import os

from hetmatch_tf.cli.parsing import Arguments, Command, Flag

_TOKEN_VARIABLE = "HETMATCH_TOKEN"


def _run_serve_command(arguments: Arguments) -> None:
    # Imported here so that other commands do not load FastAPI.
    from hetmatch_tf.serve.feedback.log import FeedbackOptions
    from hetmatch_tf.serve.server import run_server

    token = arguments["token"] or os.environ.get(_TOKEN_VARIABLE, "")
    feedback = None
    if arguments["feedback"]:
        feedback = FeedbackOptions(
            arguments["feedback"], arguments["log_shown"], arguments["max_feedback_mb"]
        )
    run_server(arguments["model"], arguments["host"], arguments["port"], token, arguments["tokens"], feedback)


COMMANDS = {
    "serve": Command(
        _run_serve_command,
        """Serve the audit page and, with a model, keyword suggestions over HTTP.

        The server loads new versions and rollbacks from the --model directory without a restart.""",
        "[--model DIR] [--port P] [flags]",
        [
            Flag("model", None, "The --out of a run. Without it, the server has only the audit page."),
            Flag("port", 8080, "The port to listen on; 0 selects a free port."),
            Flag("host", "127.0.0.1", "The address to listen on. A non-loopback address requires a token."),
            Flag("token", "", f"The operator's bearer token. Prefer {_TOKEN_VARIABLE}: `ps` shows flags."),
            Flag("tokens", "", "A CSV file of advertiser_id and token. An advertiser sees only their ads."),
            Flag("feedback", "", "The directory that stores feedback for the next run: LOGS/feedback."),
            Flag("log_shown", True, "With --feedback, also store the keywords of each answer."),
            Flag("max_feedback_mb", 4096, "The limit on stored decisions, and on shown keywords, in MiB."),
        ],
    )
}
