#!/bin/bash
# Runs as root in the guest of run.sh, once in each boot. A check that fails does not stop the others.
# shellcheck disable=SC2016 # Tasks expand their own scripts.
set -uo pipefail
[ -d /test/deploy ] || { echo "This sets up a whole machine. Start it with \`make test-hosts\`." >&2; exit 2; }
export HOME=/root DROVEWAY_SERVER=http://127.0.0.1:7420
MIB=$((1 << 20))

# Usage: check SENTENCE COMMAND...
check() {
    if "${@:2}" >/run/said 2>&1; then
        echo "ok     $1 (at $SECONDS s)"
    else
        echo "FAILED $1"
        tail -n 10 /run/said | cut -c -700 | sed 's/^/       | /'
    fi
}

eventually() {
    local deadline=$((SECONDS + 150))
    until "$@"; do ((SECONDS < deadline)) && sleep 1 || return; done
}

# Usage: gives FILTER COMMAND... The command prints JSON of which the filter is true.
gives() { "${@:2}" | tee /run/json | jq -es ".[0] | $1" >/dev/null; ((PIPESTATUS[2] == 0)) || ! cat /run/json; }

# Usage: workflow KEYS SCRIPT. Writes a workflow of one task, and prints its path.
workflow() {
    mkdir -p /srv/flow
    printf 'name: check\nnodes:\n  task: {image: tools, %s shell: %s}\n' "${1:+$1,}" \
        "$(jq -n --arg script "set -x; $2" '$script')" >/srv/flow/check.yaml
    echo /srv/flow/check.yaml
}

# These three take WHERE KEYS SCRIPT. WHERE is one of the commands below, each of which stands for `droveway`.
outcome() { $1 run --json "$(workflow "$2" "$3")"; }
succeeds() { gives '.status == "succeeded"' outcome "$@"; }
runs_out() { gives '.error.code == "out_of_memory"' outcome "$@"; }

cluster() { timeout 200 droveway "$@"; }
# The embedded engine, for a user with no delegated cgroups. `one` has no range of ids, and `many` has one.
as_user() {
    local options=()
    [ "$2" != run ] || options=(--allow-net 127.0.0.1/32)
    systemd-run --quiet --wait --pipe --collect --uid "$1" -p RuntimeMaxSec=200 ${profile:+-p "AppArmorProfile=$profile"} \
        /usr/local/bin/droveway "${@:2}" "${options[@]}"
}
embedded() { as_user one "$@"; }
ranged() { as_user many "$@"; }
confined() { profile=droveway-worker ranged "$@"; }

LIMITS='resources: {memory: 64MiB, pids: 16, cpu: 0.5}'
SEES_LIMITS='cd /sys/fs/cgroup; [ "$(cat memory.max pids.max cpu.max | xargs)" = "67108864 16 50000 100000" ]'
HOG='dd if=/dev/zero of=/dev/null bs=200M count=200'
CHOWN='touch file; chown 1234:4321 file; [ "$(stat -c %u:%g file)" = 1234:4321 ]'
NETWORK='network: {allow: [host.droveway.internal]}'
CONNECT='[ "$(echo hello | nc -w 30 host.droveway.internal 7500)" = hello ]'
SET_USER_ID='cp /bin/whoami /whoami; chmod 4755 /whoami; [ "$(su nobody -c /whoami)" = root ]'
TERMINAL='exec 3<>/dev/ptmx; [ -c /dev/pts/0 ]'
TRACE='strace -e trace=execve true'

# As docs/guides/deploying.md says.
install_units() (
    set -e
    install /test/droveway /usr/local/bin/
    cp /test/deploy/systemd/* /etc/systemd/system/
    useradd --system droveway
    useradd --system droveway-worker
    usermod --add-subuids 1900000000-1900065535 --add-subgids 1900000000-1900065535 droveway-worker
    install -d -o nats /var/lib/nats
    echo 'jetstream {store_dir: /var/lib/nats}' >>/etc/nats-server.conf
    mkdir /etc/droveway
    echo 'OPTIONS=--allow-net 127.0.0.1/32' >/etc/droveway/worker.env
    [ ! -e /test/no-fsync ] || echo LD_PRELOAD=libeatmydata.so >/etc/droveway/coordinator.env
    systemctl daemon-reload
    systemctl start nats-server droveway-coordinator
    eventually curl --silent --fail http://127.0.0.1:7421/readyz
    install -m 600 /var/lib/droveway-coordinator/worker.token /etc/droveway/
    systemctl start droveway-worker
)

# Usage: restart_worker SETTING... Gives the worker's unit these settings, and no earlier ones.
restart_worker() {
    mkdir -p /run/systemd/system/droveway-worker.service.d
    printf '%s\n' '[Service]' "$@" >/run/systemd/system/droveway-worker.service.d/test.conf
    systemctl daemon-reload && systemctl restart droveway-worker
}

# Seen from outside, since a task is shown its limits with or without cgroups.
has_cgroup() {
    local run unit
    unit=/sys/fs/cgroup$(systemctl show --value -p ControlGroup droveway-worker)
    [ "$(<"$unit/cgroup.controllers")" = "$1" ] || { cat "$unit/cgroup.controllers"; return 1; }
    run=$(cluster submit "$(workflow 'resources: {memory: 77MiB, pids: 77}' 'touch started; sleep 100')") || return
    eventually find_started "$unit"
    cluster cancel "$run"
    grep -rx $((77 * MIB)) --include memory.max "$unit" && grep -rx 77 --include pids.max "$unit"
}
find_started() { grep -lx sleep /proc/[0-9]*/comm | sed 's/comm$/cgroup/' | xargs -r cat | grep "${1##*/}"; }

has_profile() { grep -x "$1" "/proc/$2/attr/apparmor/current"; }
worker_has() { systemctl show -p "${1%=*}" droveway-worker | grep -x "$1"; }
denied_nothing() { ! dmesg | grep 'DENIED.*profile="droveway-worker"'; }
names_apparmor() { gives '(.containers.ok | not) and (tostring | contains("AppArmor"))' "$@" doctor --json; }

check_units() {
    check "the units start" install_units
    DROVEWAY_TOKEN=$(</var/lib/droveway-coordinator/admin.token) && export DROVEWAY_TOKEN
    check "a task runs in the worker's unit" succeeds cluster '' true
    check "a task has a cgroup with its limits" has_cgroup 'cpuset cpu io memory pids'
    check "its memory limit holds" runs_out cluster 'resources: {memory: 64MiB}' "$HOG"
    check "its process limit holds" succeeds cluster 'resources: {pids: 16}' \
        'sh -c "for n in \$(seq 40); do sleep 3 & echo >>forks; done" || true; sleep 4; n=$(wc -l <forks); [ $n -gt 8 ]; [ $n -lt 16 ]'
    check "its CPU limit holds" succeeds cluster 'resources: {cpu: 0.2}' \
        'time -o took -f "%e %U %S" sh -c "(sleep 4; kill \$\$) & while :; do :; done" || true
         tail -n 1 took | awk "{print; exit !(\$1 >= 4 && \$2 + \$3 < 0.35 * \$1)}" >&2'
    check "it sees its limits" succeeds cluster "$LIMITS" "$SEES_LIMITS"
    check "its usage is reported" gives '.nodes.task.usage | .cpu_ms > 0 and .peak_memory > 30000000' \
        outcome cluster '' 'dd if=/dev/zero of=/dev/null bs=32M count=4'
    check "it gives a file to another user" succeeds cluster '' "$CHOWN"
    check "it runs as the node's user" succeeds cluster 'user: "1000"' '[ "$(id -u)" = 1000 ]'
    check "it runs a set-user-id program" succeeds cluster '' "$SET_USER_ID"
    check "it opens a terminal" succeeds cluster '' "$TERMINAL"
    check "it traces a program" succeeds cluster '' "$TRACE"
    check "it connects to host.droveway.internal" succeeds cluster "$NETWORK" "$CONNECT"
    check "the worker has never restarted" worker_has NRestarts=0

    printf '[Slice]\nDisableControllers=cpu cpuset io\n' >/run/systemd/system/nocpu.slice
    restart_worker Slice=nocpu.slice
    check "a delegation without cpu still gives a task a cgroup" has_cgroup 'memory pids'

    check "the profile droveway loads" apparmor_parser --replace /test/deploy/apparmor/droveway
    restart_worker MemoryMax=900M CPUQuota=80%
    check "a task runs under it" succeeds cluster '' true
    check "the worker has it" has_profile 'droveway (unconfined)' "$(systemctl show --value -p MainPID droveway-worker)"
    check "a worker offers the memory and cores of its cgroup" \
        gives ".memory.total <= 900 * $MIB and .memory.total > 450 * $MIB and .cpu.total == 0.8" cluster workers list --json
    apparmor_parser --remove /test/deploy/apparmor/droveway
}

check_embedded() {
    check "doctor finds 65,536 ids for a user with a range" gives '.users.detail | startswith("65,536 ids")' ranged doctor --json
    check "doctor finds one id for a user with none" gives '.users.detail | startswith("one id")' embedded doctor --json
    check "with no delegation, it sees its limits" succeeds embedded "$LIMITS" "$SEES_LIMITS"
    check "with no delegation, its memory limit holds" runs_out embedded 'resources: {memory: 64MiB}' "$HOG"
    echo 1 >/proc/sys/vm/memfd_noexec
    check "a task runs with vm.memfd_noexec=1" succeeds embedded '' true
    echo 0 >/proc/sys/vm/memfd_noexec
}

check_profiles() {
    check "the profile droveway-worker loads" apparmor_parser --replace /test/deploy/apparmor/droveway-worker
    check "under it, a task has users, a terminal, ptrace and the network" \
        succeeds confined "$NETWORK" "$CHOWN; $SET_USER_ID; $TERMINAL; $TRACE; $CONNECT"
    check "it has denied nothing" denied_nothing
    check "it keeps root from the kernel's settings" \
        aa-exec -p droveway-worker -- sh -c 'cat /proc/sys/vm/swappiness && ! echo 60 >/proc/sys/vm/swappiness'

    sed 's/droveway-worker/no-mount/; s/^  mount,/  deny mount,/' /test/deploy/apparmor/droveway-worker | apparmor_parser --replace
    restart_worker AppArmorProfile=no-mount Restart=no
    check "under a profile that denies mount, the worker refuses to start" eventually worker_has ExecMainStatus=3
    profile=no-mount check "there, doctor names AppArmor" names_apparmor embedded
    restart_worker
}

# Submits runs until the host cuts the power. They come faster than they end.
load() {
    local flow run
    flow=$(workflow '' 'sleep 5')
    cluster run "$flow" >/dev/null 2>&1
    # From here on, nothing reaches the disk unless a program asks for that.
    echo 0 >/proc/sys/vm/dirty_writeback_centisecs
    touch /root/unsynced && sync
    echo lost >>/root/unsynced
    for _ in 1 2 3; do
        while run=$(cluster submit "$flow" 2>/run/said); do echo "acknowledged $run ."; done &
    done
    wait
    check "runs are submitted" eval '! cat /run/said'
}

check_recovery() {
    check "the cut lost the page cache" test -e /root/unsynced -a ! -s /root/unsynced
    DROVEWAY_TOKEN=$(</var/lib/droveway-coordinator/admin.token) && export DROVEWAY_TOKEN
    systemctl start nats-server droveway-coordinator
    check "the coordinator starts again" eventually curl --silent --fail http://127.0.0.1:7421/readyz
    cluster list --json --limit 1000 >/run/runs
    check "the cut came while runs were under way" grep -q '"status":"running"' /run/runs
    check "no acknowledged run is lost" diff /dev/null <(jq -r .id /run/runs | sort | comm -13 - <(sort /test/acknowledged))
    # Docker starts while the leases of the lost tasks run out.
    systemctl start --no-block droveway-worker docker
    check "every acknowledged run succeeds" xargs -a /test/acknowledged timeout 400 droveway wait
    systemctl stop droveway-worker droveway-coordinator nats-server
}

export COMPOSE_FILE=/test/docker-compose.yml:/run/mounts.yml

# The guest cannot build deploy/Dockerfile. This image has the same user and folders, and mounts the guest's programs.
start_compose() (
    set -e
    systemctl start docker
    mkdir -p /run/image/etc && cd /run/image
    ln -s usr/{bin,lib,lib64} .
    echo droveway:x:10001:10001::/data:/bin/sh >etc/passwd
    echo droveway:100000:65536 | tee etc/subuid >etc/subgid
    install -d -o 10001 -g 10001 -m 700 data token
    tar -c . | docker import -c 'USER 10001:10001' -c 'ENV DROVEWAY_HOME=/data' -c 'ENTRYPOINT ["droveway"]' - droveway
    mounts=$(printf '"%s",' /usr/{lib,lib64,local/bin,bin/cp,bin/curl,sbin/nats-server} | sed -E 's/"([^"]+)"/"\1:\1:ro"/g')
    { echo services:; printf "  %s: {volumes: [$mounts]}\n" nats coordinator token worker; } >/run/mounts.yml
    docker compose up --detach --no-build
)

worker_pid() { docker inspect --format '{{.State.Pid}}' droveway-worker-1; }

check_compose() {
    check "Compose starts" start_compose
    DROVEWAY_TOKEN=$(docker compose exec -T coordinator cp /data/admin.token /dev/stdout)
    check "a task runs on its worker" succeeds cluster '' true

    apparmor_parser --replace /test/deploy/apparmor/droveway-worker
    WORKER_APPARMOR=droveway-worker docker compose up --detach --no-build --no-deps worker 2>/dev/null
    check "with WORKER_APPARMOR, the worker has the profile droveway-worker" has_profile 'droveway-worker (enforce)' "$(worker_pid)"
    check "a task with a network runs under it" succeeds cluster "$NETWORK" true
    check "a task that times out is stopped under it" gives '.error.code == "timeout"' outcome cluster 'timeout: 3s' 'sleep 100'
    check "the profile has denied nothing" denied_nothing


    WORKER_APPARMOR=docker-default check "under Docker's own profile, doctor names AppArmor" \
        names_apparmor timeout 200 docker compose run --rm --no-deps -T worker
}

if [ -e /test/acknowledged ]; then
    check_recovery
    check_compose
    echo The end
else
    useradd --create-home -K SUB_UID_COUNT=0 -K SUB_GID_COUNT=0 one
    useradd --create-home many
    systemd-run --quiet systemd-socket-activate --listen 127.0.0.1:7500 --accept --inetd head -n 1
    for user in root one many; do runuser -u $user -- /test/droveway image import /srv/image --name tools >/dev/null; done
    check_units
    check_embedded
    check_profiles
    load
fi
