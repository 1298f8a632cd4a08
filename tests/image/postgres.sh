#!/bin/sh
# The entrypoint of the tag `postgres`, which takes the same steps as that of the official image.
set -eu
: "${POSTGRES_PASSWORD:?the database needs a password}"

# Where there is one id, root stays root, and initdb then refuses to run.
if [ "$(id -u)" = 0 ] && [ -z "${HAS_DROPPED_ROOT:-}" ]; then
    chown -R postgres:postgres "$PGDATA" /run/postgresql
    HAS_DROPPED_ROOT=1 exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi

chmod 700 "$PGDATA"
password=$(mktemp)
echo "$POSTGRES_PASSWORD" > "$password"
initdb --no-sync --username postgres --pwfile "$password" --auth-local trust --auth-host scram-sha-256
rm "$password"
exec "$@"
