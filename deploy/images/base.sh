# Sets up the `base` image, and begins the setup of every other. It runs in busybox's shell, in a container that holds
# only unpacked Debian packages; the files that it adds become a layer.
# shellcheck shell=sh

busybox --install -s /usr/bin
# An image that has apt has Debian's own users.
if [ ! -s /var/lib/dpkg/status ]; then
    printf 'root:x:0:0:root:/tmp:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n' > /etc/passwd
    printf 'root:x:0:\nnogroup:x:65534:\n' > /etc/group
fi
mkdir -p /var/tmp /usr/local/bin
