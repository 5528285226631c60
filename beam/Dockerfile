# The worker image for Dataflow, Flink and Dask. From the repository's root:
#   docker build -f beam/Dockerfile -t REGISTRY/hetmatch-worker .
# Its Beam and Python versions must be those of the machine that starts the run.
FROM apache/beam_python3.11_sdk:2.79.0

COPY setup.py pyproject.toml README.md /tmp/hetmatch/
COPY schemas /tmp/hetmatch/schemas
COPY experiments /tmp/hetmatch/experiments
COPY hetmatch_tf /tmp/hetmatch/hetmatch_tf
RUN pip install --no-cache-dir "/tmp/hetmatch[dask,s3,gcs,azure]" "apache-beam[gcp]" && rm -r /tmp/hetmatch

# The base image's entry point starts Beam's worker. For Dask, run with `--entrypoint dask`.
