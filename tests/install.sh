#!/bin/bash
# Installs the binary from the path and from a git URL, and the Python package from that URL. Each must run a workflow
# outside the checkout, with no NATS. Arguments go to `cargo install`; the default reuses the dependencies that the tests built.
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
# pip would build a release binary, unless it is given one.
python3 -m venv venv
DROVEWAY_BINARY=$scratch/git/bin/droveway venv/bin/pip install --quiet "git+file://$scratch/repository"
rm -r "$scratch/git"
program='import droveway; print(droveway.Client().run("project/hello.yaml", {"who": "pip"})["greeting"])'
result=$(env -i PATH=/usr/bin:/bin DROVEWAY_HOME="$scratch/home-git" venv/bin/python -c "$program")
[[ $result = "Hello, pip" ]] || { echo "installed with pip, it printed: $result" >&2; exit 1; }
echo "install: 3 passed, 0 failed"
