#!/bin/bash
# Starts NATS, a coordinator and two workers, runs the code survey on them, and stops them again.
# Usage: demo.sh PATH-TO-DROVEWAY
set -euo pipefail
droveway=$1
examples=$(dirname "$0")
scratch=$(mktemp -d)

"$droveway" dev --workers 2 --slots 2 --listen 127.0.0.1:0 --data "$scratch/cluster" >"$scratch/env" 2>"$scratch/log" &
cluster=$!
trap 'kill "$cluster" 2>/dev/null; wait "$cluster"; rm -rf "$scratch"; echo "Stopped the cluster."' EXIT
until [ -s "$scratch/env" ]; do
    kill -0 "$cluster" 2>/dev/null || { cat "$scratch/log" >&2; exit 3; }
    sleep 0.1
done
# shellcheck source=/dev/null
. "$scratch/env"
echo "Started NATS at $DROVEWAY_NATS, a coordinator at $DROVEWAY_SERVER and two workers."

"$droveway" run "$examples/code-survey/workflow.yaml"
run=$("$droveway" list | awk 'NR == 2 {print $1}')
"$droveway" artifacts "$run" --to "$scratch/artifacts" >/dev/null
printf '\nThe head of the artifact merge/ranking.csv:\n'
head -n 4 "$scratch/artifacts/merge/ranking.csv"
