#!/bin/bash
# Installs the binary from the path and from a git URL. Each must build the base image and run a workflow outside the
# checkout, with no NATS. Arguments go to `cargo install`; the default reuses the dependencies that the tests built.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
[ $# -gt 0 ] || set -- --debug

# A repository of the working tree, so that changes are tested before they are committed.
git init -q "$scratch/repository"
git -C "$checkout" ls-files -z --cached --others --exclude-standard |
    tar -C "$checkout" --null --ignore-failed-read -T - -c | tar -C "$scratch/repository" -x
git -C "$scratch/repository" add -A
git -C "$scratch/repository" -c user.name=test -c user.email=test@example.invalid commit -qm test

cd "$scratch"
mkdir project
cp "$checkout/examples/hello.yaml" project
for way in path git; do
    if [ $way = path ]; then from=(--path "$checkout/cli"); else from=(--git "file://$scratch/repository" droveway); fi
    cargo install --quiet --locked --root "$scratch/$way" --target-dir "$checkout/target" "$@" "${from[@]}"
    result=$(env -i PATH=/usr/bin:/bin DROVEWAY_HOME="$scratch/home-$way" "$scratch/$way/bin/droveway" run project/hello.yaml -i who=$way)
    [[ $result = *"\"Hello, $way\""* ]] || { echo "installed from the $way, it printed: $result" >&2; exit 1; }
done
echo "install: 2 passed, 0 failed"
