"""Cancels a Flink job through the cluster's REST API.

Beam cancels through its job server. That is a child process, so Ctrl-C in a terminal stops it too.
"""

import json
import urllib.request

_REQUEST_TIMEOUT_SECONDS = 10
_TERMINAL_STATES = ("FINISHED", "FAILED", "CANCELED")


def cancel_flink_job(master_url: str, job_name: str) -> None:
    """Requests the cancellation of the job with a given name, unless it has terminated.

    Args:
        master_url: The cluster's REST endpoint, such as `http://HOST:8081`.
        job_name: A name that no other job has.

    Raises:
        OSError: A request failed, or the cluster has no job named `job_name`.
    """
    overview = json.loads(_send_request("GET", f"{master_url}/v1/jobs/overview"))
    jobs = [job for job in overview["jobs"] if job["name"] == job_name]
    if not jobs:
        raise OSError(f"{master_url} lists no job named {job_name}")
    for job in jobs:
        if job["state"] not in _TERMINAL_STATES:
            _send_request("PATCH", f"{master_url}/v1/jobs/{job['jid']}?mode=cancel")


def _send_request(method: str, url: str) -> bytes:
    request = urllib.request.Request(url, method=method)
    with urllib.request.urlopen(request, timeout=_REQUEST_TIMEOUT_SECONDS) as response:
        return response.read()
