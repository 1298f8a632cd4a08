#!/bin/bash
# Builds the Debian image of the end-to-end tests as an OCI layout in the given folder. It needs root.
set -euo pipefail
umask 022
layout=$(realpath -m "$1")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
mkdir -p "$work/layout/blobs/sha256"

packages=(curl git nginx openjdk-21-jdk-headless postgresql-17 procps python3 strace sudo)
left_out=('/usr/share/doc/*' '/usr/share/info/*' '/usr/share/locale/*' '/usr/share/man/*'
    '/usr/lib/*/libLLVM*' '/usr/lib/*/libz3*' '/usr/lib/postgresql/*/lib/bitcode/*' '/usr/lib/postgresql/*/lib/llvmjit*')
# shellcheck disable=SC2016 # mmdebstrap gives the hooks their $1.
mmdebstrap --mode=unshare --variant=apt --include="${packages[*]}" \
    --dpkgopt=force-unsafe-io "${left_out[@]/#/--dpkgopt=path-exclude=}" \
    --setup-hook='mkdir -p "$1/usr/share/man/man1" "$1/usr/share/man/man7" "$1/etc/postgresql-common/createcluster.d"' \
    --setup-hook='echo "create_main_cluster = false" > "$1/etc/postgresql-common/createcluster.d/none.conf"' \
    --customize-hook="copy-in '$here' /tmp" \
    --customize-hook='chroot "$1" bash /tmp/image/customize.sh' \
    trixie "$work/root"
# mmdebstrap empties /run after the hooks.
chroot "$work/root" install -d -o postgres -g postgres -m 3777 /run/postgresql
tar -C "$work/root" --numeric-owner --exclude './dev/*' -cf "$work/layer.tar" .

# Moves a file into the layout, and prints the fields of its descriptor.
add_blob() {
    local type=$1 file=$2 digest
    digest=$(sha256sum < "$file" | cut -c -64)
    printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s' "$type" "$digest" "$(stat -c %s "$file")"
    mv "$file" "$work/layout/blobs/sha256/$digest"
}

content=$(sha256sum < "$work/layer.tar" | cut -c -64)
zstd --quiet --rm "$work/layer.tar"
layer=$(add_blob layer.v1.tar+zstd "$work/layer.tar.zst")
variables='"PATH=/usr/lib/postgresql/17/bin:/opt/java/bin:/usr/local/bin:/usr/sbin:/usr/bin", "PGDATA=/var/lib/postgresql/data"'

# Prints the descriptor of an image with this tag and these settings.
add_tag() {
    cat > "$work/config" <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "config": {"Env": [$variables], $2},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$content"]}}
END
    cat > "$work/manifest" <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(add_blob config.v1+json "$work/config")}, "layers": [{$layer}]}
END
    echo "{$(add_blob manifest.v1+json "$work/manifest"), \"annotations\": {\"org.opencontainers.image.ref.name\": \"$1\"}}"
}

echo '{"imageLayoutVersion": "1.0.0"}' > "$work/layout/oci-layout"
cat > "$work/layout/index.json" <<END
{"schemaVersion": 2, "manifests": [
$(add_tag debian '"Cmd": ["bash"]'),
$(add_tag app '"User": "app", "WorkingDir": "/srv/app", "Entrypoint": ["echo", "entrypoint"], "Cmd": ["and", "command"]'),
$(add_tag nginx '"Cmd": ["nginx", "-g", "daemon off;"]'),
$(add_tag postgres '"Entrypoint": ["postgres-entrypoint"], "Cmd": ["postgres"]')
]}
END

# After sudo, `cargo clean` must still be able to remove it.
chown -R "${SUDO_UID:-0}:${SUDO_GID:-0}" "$work/layout"
rm -rf "$layout"/{blobs,oci-layout,index.json}
mkdir -p "$layout"
mv "$work"/layout/{blobs,oci-layout,index.json} "$layout"
