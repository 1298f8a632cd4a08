#!/bin/bash
# Usage: run.sh SECONDS. Runs both fuzz targets side by side, from seeds made here. What they find lands in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/target/fuzz
mkdir -p "$work"/{workflow,layer,tree/d/e}
find examples -name '*.yaml' -exec cp --backup=numbered -t "$work/workflow" {} +
awk -v to="$work/workflow/doc" '/^```/ {inside = /yaml/; count++; next} inside {print > (to count)}' docs/reference/workflows.md
(
    cd "$work/tree"
    echo text | tee a d/e/f d/.wh.e d/.wh..wh..opq "$(printf 'n%.0s' {1..120})" >/dev/null
    ln -f a hard && ln -sfn .. up && ln -sfn ../kept link && ln -sfn /d rooted && truncate -s 9000 sparse
    for format in ustar gnu pax; do
        tar --format=$format -b1 -cf "../layer/$format" a hard d up link rooted
    done
    tar --format=gnu --sparse -b1 -cf ../layer/gnu-extended n* sparse
    tar --format=pax -b1 -cf ../layer/pax-extended n* up --transform 's,^n*$,up/&,'
)
target/tools/bin/cargo-fuzz fuzz build --fuzz-dir tests/fuzz --sanitizer none --debug-assertions --target-dir "$work/build"
built=$work/build/$(rustc --print host-tuple)/release
fuzz() { "$built/$1" -max_total_time="$2" -timeout=10 -max_len=8192 -artifact_prefix="$work/$1-" "$work/$1" 2>"$work/$1.log"; }
fuzz workflow "$1" &
status=0
fuzz layer "$1" || status=$?
wait $! || status=$?
tail -n 2 "$work"/*.log
exit $status
