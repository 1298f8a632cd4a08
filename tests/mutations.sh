#!/bin/bash
# Removes each safeguard in turn from a copy of the source, and requires the simulation to notice.
set -euo pipefail
cd "$(dirname "$0")/.."
copy=$PWD/target/mutations
export CARGO_TARGET_DIR=$copy-build
rm -rf "$copy" && mkdir -p "$copy"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --preserve=timestamps -t "$copy"

mutate() {
    local name=$1 file=coordinator/src/$2 text
    text=$(<"$file")
    [[ $text = *"$3"* ]] || { echo "$file no longer holds: $3" >&2; exit 1; }
    printf '%s\n' "${text/"$3"/"$4"}" >"$copy/$file"
    (cd "$copy" && cargo test --quiet --locked -p droveway-coordinator no_fault_breaks) >"$copy/log" 2>&1 || true
    grep -q 'SEED=[0-9]* replays it' "$copy/log" || { cat "$copy/log"; echo "Not noticed: $name" >&2; exit 1; }
    echo "Without $name: $(grep -m1 -A1 'panicked at' "$copy/log" | tail -n1 | cut -c1-150)"
    cp "$file" "$copy/$file"
}

mutate "the fencing of leases" dispatch/board/leases.rs \
    '(State::Reported { .. }, _) | (_, Origin::Fresh) => false,' '(State::Reported { .. }, _) => false, _ if true => true, (_, Origin::Fresh) => false,'
mutate "the release of a frozen task that was given away" dispatch/board/leases.rs \
    'if !matches!(state, Some(State::Reported' 'if false && !matches!(state, Some(State::Reported'
mutate "the refill of tickets" dispatch/lane.rs \
    'now < *at + PATIENCE_MS ||' 'true ||'
mutate "the commit before the dispatch" runs/driver/turns.rs \
    'commit.then(announce)' '{ commit.then(|| ()); announce() }'
mutate "one commit for a scheduled run and its time" schedules/timetable.rs \
    'launcher.commit(commit, Some(run)).await?;' \
    'launcher.commit(Commit::default(), Some(run)).await?; launcher.commit(commit, None).await?;'
mutate "the admission of a run that waits" runs/registry.rs \
    'line.busy < busy_max' 'line.busy < busy_max && batch.is_empty()'
