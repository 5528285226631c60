#!/bin/sh
# Starts one of several training workers. Run it on each host, with that host's index in the list.
set -eu
if [ $# -lt 3 ]; then
    echo "usage: $0 HOST:PORT,HOST:PORT,... INDEX run|train [flags]" >&2
    exit 2
fi
hosts=$(echo "$1" | sed 's/,/", "/g')
export TF_CONFIG="{\"cluster\": {\"worker\": [\"$hosts\"]}, \"task\": {\"type\": \"worker\", \"index\": $2}}"
shift 2
exec hetmatch "$@"
