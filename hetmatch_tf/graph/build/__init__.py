"""The Beam jobs that turn logs into the stored graph. `job.py` lists the steps."""
