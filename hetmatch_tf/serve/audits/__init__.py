"""The server's side of the audit page.

`api` keeps each caller's files in a `workspace` of the `store`. `jobs` runs the `tasks` that read those files
in a `worker` process, so the server's process never parses a report.
"""
