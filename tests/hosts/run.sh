#!/bin/bash
# Usage: run.sh BINARY. Boots Debian 13 in QEMU, where guest.sh checks the files of deploy/. Cuts the power under load,
# and boots again. With NO_FSYNC=1 the coordinator's syncs do nothing, and the test must find runs lost.
set -euo pipefail
binary=$(realpath -e "$1")
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin
folder=${CARGO_TARGET_DIR:-target}/hosts
last=$folder/last
ACKNOWLEDGED_MIN=30
BOOT_SECONDS_MAX=1800

mkdir -p "$folder"
exec 9>"$folder/lock"
flock 9
if ! cmp -s tests/hosts/disk.sh "$folder/made-by"; then
    echo "Building the guest's disk in $folder"
    rm -f "$folder/made-by"
    if [ "$(id -u)" = 0 ]; then tests/hosts/disk.sh "$folder"; else sudo tests/hosts/disk.sh "$folder"; fi
    cp tests/hosts/disk.sh "$folder/made-by"
fi

rm -rf "$last"
mkdir -p "$last/files"
qemu=
trap '[ -z "$qemu" ] || kill -KILL "$qemu"; rm -rf "$last"/{files,files.raw,disk.qcow2}' EXIT
qemu-img create -q -f qcow2 -F raw -b ../base.raw "$last/disk.qcow2"
cp -r --parents deploy docker-compose.yml tests/hosts "$last/files"
cp "$binary" "$last/files/droveway"
[ -z "${NO_FSYNC:-}" ] || touch "$last/files/no-fsync"

acknowledged() { grep -oP '^acknowledged \K\S+(?= \.)' "$last/first.log" || true; }
loaded() { (($(acknowledged | wc -l) >= ACKNOWLEDGED_MIN)); }

# Usage: boot NAME UNTIL. Shows what guest.sh prints, and kills QEMU when the command UNTIL succeeds or time is up.
boot() {
    local log=$last/$1.log deadline=$((SECONDS + BOOT_SECONDS_MAX))
    chmod -R a+rX "$last/files"
    mke2fs -q -F -t ext4 -O ^has_journal -d "$last/files" "$last/files.raw" 2G >/dev/null
    touch "$log"
    # The guest's page cache is QEMU's memory. Only what its kernel has sent to the disk outlives the process.
    qemu-system-x86_64 -accel tcg -cpu max -smp 1 -m 2G -nodefaults -display none -nic none -no-reboot \
        -kernel "$folder/kernel" -append "root=/dev/nvme0n1 rw console=ttyS0 panic=-1 systemd.unit=test.service" \
        -drive "file=$last/disk.qcow2,if=none,id=root,cache=writeback" -device nvme,drive=root,serial=root \
        -drive "file=$last/files.raw,format=raw,if=virtio,readonly=on" \
        -serial "file:$last/$1.console" -serial "file:$log" &
    qemu=$!
    tail -n +1 -f --pid $qemu "$log" | grep --line-buffered -v '^acknowledged' &
    while kill -0 $qemu && ! $2 && ((SECONDS < deadline)); do sleep 0.1; done 2>/dev/null
    { kill -KILL $qemu || true; wait; } 2>/dev/null
    qemu=
}

boot first loaded
if loaded; then
    acknowledged >"$last/files/acknowledged"
    echo "The power is cut, with $(acknowledged | wc -l) runs acknowledged"
    boot second false
fi

passed=$(cat "$last"/*.log | grep -c '^ok ' || true)
failed=$(cat "$last"/*.log | grep -c '^FAILED ' || true)
echo
grep -h '^FAILED ' "$last"/*.log || true
grep -qs '^The end' "$last/second.log" || { echo "FAILED the guest stopped early"; failed=$((failed + 1)); }
echo "hosts: $passed passed, $failed failed, in $SECONDS s; the logs are in $last"
[ "$failed" = 0 ]
