#!/bin/sh
# Runs a hetmatch command with one runner's flag file. Later flags override the file's.
set -eu
flag_file="$(dirname "$0")/${1:-}.flags"
if [ $# -lt 2 ] || [ ! -f "$flag_file" ]; then
    echo "usage: $0 dask|flink|dataflow run|graph|sample|score [flags]" >&2
    exit 2
fi
command=$2
shift 2
exec hetmatch "$command" --flagfile="$flag_file" "$@"
