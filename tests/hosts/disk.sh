#!/bin/bash
# Usage: disk.sh FOLDER. As root, puts the guest's kernel and disk into FOLDER. They hold nothing of Droveway.
set -euo pipefail
folder=$(realpath "$1")
root=$(mktemp -d "$folder/root.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

packages=linux-image-cloud-amd64,tiny-initramfs,systemd-sysv,udev,dbus,kmod,apparmor,uidmap,nats-server
packages+=,docker.io,docker-cli,docker-compose,curl,jq,busybox,strace,libeatmydata1
mmdebstrap --quiet --variant=apt --include=$packages --dpkgopt='path-exclude=/usr/share/doc/*' \
    trixie "$root" http://deb.debian.org/debian

SYSTEMD_LOG_LEVEL=err chroot "$root" bash -euo pipefail <<'GUEST'
# Emulation is slow, so nothing starts unasked.
systemctl --quiet disable docker.service docker.socket containerd nats-server apparmor getty@tty1
systemctl --quiet mask timers.target serial-getty@ttyS0 ldconfig systemd-hwdb-update systemd-journal-catalog-update
echo guest >/etc/hostname
echo 127.0.0.1 localhost guest >/etc/hosts
systemd-machine-id-setup
mkdir /test
echo '/dev/vda /test ext4 ro' >/etc/fstab
cat >/etc/systemd/system/test.service <<'UNIT'
[Unit]
RequiresMountsFor=/test
Wants=dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/test/tests/hosts/guest.sh
StandardOutput=file:/dev/ttyS1
UNIT

# The tasks' image. BusyBox drops the privilege of a set-user-id bit, and whoami does not.
mkdir -p /srv/tools/{etc,usr/bin} && cd /srv/tools
programs=(/usr/bin/{busybox,strace,whoami})
{ printf '%s\n' "${programs[@]}"; ldd "${programs[@]}" | grep -oP '/\S+(?= \()'; } | sort -u | xargs cp --parents -Lt .
ln -s usr/bin bin
for name in $(busybox --list); do [ -e "bin/$name" ] || ln -s busybox "bin/$name"; done
printf 'root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
GUEST
umoci init --layout "$root/srv/image"
umoci new --image "$root/srv/image:tools"
umoci insert --image "$root/srv/image:tools" "$root/srv/tools" /
chmod -R a+rX "$root/srv/image"

install -m 644 "$root"/boot/vmlinuz-* "$folder/kernel"
mke2fs -q -F -t ext4 -E lazy_itable_init=0 -d "$root" "$folder/base.raw" 4G >/dev/null
chmod 644 "$folder/base.raw"
