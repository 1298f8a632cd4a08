name: database-test
description: Loads a schema into a fresh PostgreSQL, which runs beside the task, and tests it.
nodes:
  test:
    image: postgres:17
    shell: psql --quiet --no-align --tuples-only --set ON_ERROR_STOP=1 --file /src/schema.sql --file /src/test.sql
    env: { PGHOST: db, PGUSER: postgres, PGPASSWORD: only-for-tests }
    capture: lines
    services:
      db:
        image: postgres:17
        # The image drops root by itself, but cannot on a worker that has only one id.
        user: postgres
        env: { POSTGRES_PASSWORD: only-for-tests }
        resources: { memory: 512MiB }
        # While the image sets the database up, it answers on its socket but not yet over TCP.
        ready: { run: [pg_isready, --host, 127.0.0.1] }
outputs:
  passed: ${{ nodes.test.output }}
