# docker compose --file docker-compose.ha.yml up --build --detach --scale worker=3
# Three coordinators on PostgreSQL. The parts talk in plain text on their own network, and the ports are open to this
# host alone. The database has no standby.
name: droveway-ha

x-common: &common
  image: droveway
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-coordinator: &coordinator
  <<: *common
  # The password goes into a variable, where `ps` does not show it.
  entrypoint:
    - sh
    - -ec
    - |
      password=$$(cat /password/password)
      export DROVEWAY_STORE="postgres://droveway:$$password@postgres/droveway"
      exec droveway "$$@"
    - droveway
  command: >-
    coordinator --listen 0.0.0.0:7420 --http 0.0.0.0:7421 --insecure --nats nats://nats:4222 --data /data
    --blobs file:///blobs --secrets-key /key/secrets.key
  # The first to join writes the tokens, so the others wait for coordinator-1.
  depends_on: {coordinator-1: {condition: service_healthy}}
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7421/readyz"]
    interval: 5s
    start_period: 1m

services:
  nats:
    extends: {file: docker-compose.yml, service: nats}

  # Makes the secrets key and the database's password, once.
  keys:
    <<: *common
    restart: "no"
    entrypoint:
      - sh
      - -ec
      - |
        for file in /key/secrets.key /password/password; do
          test -s "$$file" && continue
          (umask 077; od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > "$$file")
          sync "$$file"
        done
        # PostgreSQL runs as another user.
        chmod a+rX /password /password/password
    depends_on: [nats]
    volumes: ["key:/key", "password:/password"]

  postgres:
    <<: *common
    image: postgres:17-bookworm
    pull_policy: missing
    user: postgres
    environment: {POSTGRES_USER: droveway, POSTGRES_PASSWORD_FILE: /password/password}
    depends_on: {keys: {condition: service_completed_successfully}}
    volumes: ["postgres:/var/lib/postgresql/data", "password:/password:ro"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, droveway]
      interval: 5s
      start_period: 1m

  coordinator-1:
    <<: *coordinator
    environment: {DROVEWAY_ADVERTISE: "coordinator-1:7420"}
    depends_on: {postgres: {condition: service_healthy}}
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421"]
    volumes: ["coordinator-1:/data", "blobs:/blobs", "key:/key:ro", "password:/password:ro"]

  coordinator-2:
    <<: *coordinator
    environment: {DROVEWAY_ADVERTISE: "coordinator-2:7420"}
    ports: ["127.0.0.1:7422:7420", "127.0.0.1:7423:7421"]
    volumes: ["coordinator-2:/data", "blobs:/blobs", "key:/key:ro", "password:/password:ro"]

  coordinator-3:
    <<: *coordinator
    environment: {DROVEWAY_ADVERTISE: "coordinator-3:7420"}
    ports: ["127.0.0.1:7424:7420", "127.0.0.1:7425:7421"]
    volumes: ["coordinator-3:/data", "blobs:/blobs", "key:/key:ro", "password:/password:ro"]

  # Hands the workers their token, and nothing else of the coordinator's folder.
  token:
    <<: *common
    restart: "no"
    entrypoint: [cp, /data/worker.token, /token/]
    depends_on: {coordinator-1: {condition: service_healthy}}
    volumes: ["coordinator-1:/data:ro", "token:/token"]

  worker:
    extends: {file: docker-compose.yml, service: worker}
    command: >-
      worker --server http://coordinator-1:7420,http://coordinator-2:7420,http://coordinator-3:7420
      --token-file /token/worker.token --nats nats://nats:4222 --http 0.0.0.0:7421 --data /data

volumes:
  nats:
  postgres:
  blobs:
  key:
  password:
  coordinator-1:
  coordinator-2:
  coordinator-3:
  token:
