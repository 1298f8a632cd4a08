#!/bin/bash
# Removes each safeguard in turn from a copy of the source, and requires the simulation to notice within SEEDS seeds.
#
# The copy is built once, with a switch on each safeguard: `OFF` in a replacement is true only in that one's run.
# An argument picks the safeguards whose name holds it.
#
# The simulation runs no SQL and no thread. So the safeguards in store/memory/ and simulation/ are models of those in
# PostgreSQL's schema, store/handle.rs, runs/lifecycle.rs and the worker: removing one shows that the rule is needed.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target} SEEDS=${SEEDS:-20000} RUST_BACKTRACE=0
wanted=${1:-}
copy=$CARGO_TARGET_DIR/mutations
rm -rf "$copy" && mkdir -p "$copy"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --preserve=timestamps -t "$copy"
cd "$copy"

cat >>coordinator/src/lib.rs <<'END'
fn is_off(safeguard: usize) -> bool {
    static OFF: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
    *OFF.get_or_init(|| std::env::var("OFF").ok()?.parse().ok()) == Some(safeguard)
}
END

names=()
mutate() {
    local file=coordinator/src/$2 switched=${4//OFF/crate::is_off(${#names[@]})} text
    text=$(<"$file")
    [[ $text = *"$3"* ]] || { echo "$file no longer holds: $3" >&2; exit 1; }
    printf '%s\n' "${text/"$3"/"$switched"}" >"$file"
    names+=("$1")
}

mutate "the fencing of leases" dispatch/board/leases.rs \
    '(State::Reported { .. }, _) | (_, Origin::Fresh) => false,' \
    '(State::Reported { .. }, _) => false, _ if OFF => true, (_, Origin::Fresh) => false,'
mutate "the release of a frozen task that was given away" dispatch/board/leases.rs \
    'if !matches!(state, Some(State::Reported' 'if !OFF && !matches!(state, Some(State::Reported'
mutate "the refill of tickets" dispatch/lane.rs \
    'now < *at + PATIENCE_MS ||' 'OFF || now < *at + PATIENCE_MS ||'
mutate "the commit before the dispatch" runs/driver/turns.rs \
    'commit.then(announce)' 'if OFF { commit.then(|| ()); announce() } else { commit.then(announce) }'
mutate "one commit for a scheduled run and its time" schedules/timetable.rs \
    'launcher.commit(commit, Some(run)).await?;' \
    'if OFF { launcher.commit(Commit::default(), Some(run)).await?; launcher.commit(commit, None).await?; }
     else { launcher.commit(commit, Some(run)).await?; }'
mutate "the admission of a run that waits" runs/registry.rs \
    'line.busy < busy_max' 'line.busy < busy_max && (!OFF || batch.is_empty())'

mutate "the count of messages before a run becomes dormant" runs/registry.rs \
    'if *sent == received' 'if OFF || *sent == received'
mutate "the end of a dormancy that did not begin" runs/driver/dormancy.rs \
    'self.turn.commit.add(awake);' 'if !OFF { self.turn.commit.add(awake); }'
mutate "the restoring of a waiting parent at a start" runs/driver/dormancy.rs \
    'if !self.machine.stands_alone()' 'if !OFF && !self.machine.stands_alone()'

mutate "one commit for a child and the call that names it" runs/driver/children.rs \
    'new.add_to(&mut self.turn.commit, true);' \
    'let mut own = crate::store::Commit::default();
     new.add_to(if OFF { &mut own } else { &mut self.turn.commit }, true); self.world.commit(own);'
mutate "the look at a child after a restart" simulation/children.rs \
    'ChildOrder::Follow if !is_active' 'ChildOrder::Follow if !OFF && !is_active'
mutate "the quota of running tasks" dispatch/account.rs \
    'self.quota.running_tasks.map_or(' 'self.quota.running_tasks.filter(|_| !OFF).map_or('
mutate "the tickets that follow a freed quota" dispatch/board/sharing.rs \
    'is_some_and(Account::is_limited)' 'is_some_and(|account| !OFF && Account::is_limited(account))'

mutate "the member check of a commit" store/memory/roll.rs \
    'let is_a_member = ' 'let is_a_member = OFF || '
mutate "the sequence check of a commit" store/memory/roll.rs \
    'let is_next = ' 'let is_next = OFF || '
mutate "the beat check of an eviction" store/memory/members.rs \
    'let has_stood_still = ' 'let has_stood_still = OFF || '
mutate "an authority that is shorter than an eviction" cluster/eviction.rs \
    '>= EVICTION.as_millis()' '>= (if OFF { crate::store::fence::AUTHORITY * 3 / 4 } else { EVICTION }).as_millis()'
mutate "an authority that counts from the sending of a commit" simulation/committing.rs \
    'Some(unconfirmed.first_sent_at)' 'Some(if OFF { self.now } else { unconfirmed.first_sent_at })'
mutate "the board's fence on grants" dispatch/board/sharing.rs \
    'self.workers.0.get(id).filter(|_| !self.is_fenced)' 'self.workers.0.get(id).filter(|_| OFF || !self.is_fenced)'
mutate "the board's fence on grants that wait for a commit" dispatch/board/leases.rs \
    $'if self.is_fenced {\n            return self.confirmed' 'if !OFF && self.is_fenced { return self.confirmed'
mutate "the board's fence on heartbeats" dispatch/board/leases.rs \
    $'if self.is_fenced {\n            return;' 'if !OFF && self.is_fenced { return;'
mutate "the board's fence on a worker's hello" dispatch/board/state.rs \
    'if !self.is_fenced {' 'if OFF || !self.is_fenced {'
mutate "the board's fence on the end of leases" dispatch/board/state.rs \
    'if self.is_fenced {' 'if !OFF && self.is_fenced {'
mutate "NotMine for the tasks of a namespace that is dropped" dispatch/board/leases.rs \
    'if has_moved {' 'if !OFF && has_moved {'
mutate "NotMine for an unknown lease" dispatch/board/leases.rs \
    'if self.is_alone || self.by_lease' 'if OFF || self.is_alone || self.by_lease'
mutate "silence on the tasks of another's namespace" dispatch/board/leases.rs \
    'None if is_its_to_judge()' 'None if OFF || is_its_to_judge()'
mutate "the wait for an earlier owner's longer leases" dispatch/board/state.rs \
    'self.await_ms.max(self.tenure' 'if OFF { return self.await_ms; } self.await_ms.max(self.tenure'
mutate "the restart of the eviction timers after a gap" cluster/eviction.rs \
    '|| was_away' '|| (!OFF && was_away)'
mutate "the restart of the eviction timers without authority" cluster/eviction.rs \
    '|| !has_authority' '|| (!OFF && !has_authority)'
mutate "noticing a store that went back" store/fence.rs \
    'if standing.last_number < last_with_data' 'if !OFF && standing.last_number < last_with_data'
mutate "the revocation of a namespace's handle" simulation/tenures.rs \
    'is_revoked = true' 'is_revoked = !OFF'
mutate "a release that follows the namespace's commits" simulation/tenures.rs \
    'tenant.world.registry.stop();' 'tenant.world.registry.stop(); if OFF { release(process, namespace); }'
mutate "the draining of actors before a handover" simulation/tenures.rs \
    'if tenant.is_drained()' 'if OFF || tenant.is_drained()'
mutate "the longer lease that an adopted task may still have" dispatch/board/leases.rs \
    '!(now < entry.earlier_leases_end' '!(!OFF && now < entry.earlier_leases_end'
mutate "the order of a worker's hellos" dispatch/board/state.rs \
    '&& entry.hello_sent_at_ms <= hello.sent_at_ms' '&& (OFF || entry.hello_sent_at_ms <= hello.sent_at_ms)'
mutate "the wait for open claims before a roll call is answered" simulation/links.rs \
    '|heard_at| oldest_claim_at' '|heard_at| OFF || oldest_claim_at'
mutate "a roll call that speaks only for its own worker" dispatch/board/leases.rs \
    'if holder.worker == *id' 'if OFF || holder.worker == *id'

# These take thousands of seeds to find, so the seed that last showed each is tried first. A stale one only costs time.
declare -A likely_seeds=(
    ["the fencing of leases"]=3034
    ["the count of messages before a run becomes dormant"]=7188
    ["the wait for an earlier owner's longer leases"]=1713
    ["the draining of actors before a handover"]=4546
    ["the longer lease that an adopted task may still have"]=5251
)

# Prints a seed that fails without this safeguard.
failing_seed() {
    local likely=${likely_seeds[${names[$1]}]:-}
    if [[ $likely ]] && ! OFF=$1 SEED=$likely "$tests" no_fault_breaks >log 2>&1 && grep -q 'panicked at' log; then
        echo "SEED=$likely"
    else
        OFF=$1 "$tests" no_fault_breaks >log 2>&1 || true
        grep -m1 -o 'SEED=[0-9]*' log
    fi
}

# With the whole workspace, the dependencies are those that the usual tests have built.
cargo test --locked --workspace --lib --no-run --config 'profile.dev.package.droveway-coordinator.opt-level=1' \
    >log 2>&1 || { cat log; exit 1; }
tests=$(grep -o '[^(]*/droveway_coordinator-[0-9a-f]*' log)

SEEDS=400 "$tests" no_fault_breaks >log 2>&1 || { cat log; echo "It fails with every safeguard" >&2; exit 1; }
status=0
for number in "${!names[@]}"; do
    name=${names[number]}
    [[ $name = *"$wanted"* ]] || continue
    if seed=$(failing_seed "$number"); then
        seed=${seed%%$'\n'*}
        echo "Without $name (OFF=$number $seed): $(grep -m1 -A1 'panicked at' log | tail -n1 | cut -c1-100)"
    else
        echo "Not noticed: $name" >&2
        status=1
    fi
done
exit $status
