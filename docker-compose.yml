# docker compose up --detach --scale worker=3
# The parts talk in plain text on their own network, and the ports are open to this host alone.
name: droveway

x-common: &common
  image: droveway
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  nats:
    <<: *common
    build: {context: ., dockerfile: deploy/Dockerfile}
    entrypoint: [nats-server, --jetstream, --store_dir, /data]
    volumes: ["nats:/data"]

  coordinator:
    <<: *common
    command: coordinator --listen 0.0.0.0:7420 --http 0.0.0.0:7421 --insecure --nats nats://nats:4222 --data /data
    depends_on: [nats]
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421"]
    volumes: ["coordinator:/data"]
    healthcheck: &ready
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7421/readyz"]
      interval: 5s

  # Hands the workers their token, and nothing else of the coordinator's folder.
  token:
    <<: *common
    restart: "no"
    entrypoint: [cp, /data/worker.token, /token/]
    depends_on: {coordinator: {condition: service_healthy}}
    volumes: ["coordinator:/data:ro", "token:/token"]

  worker:
    <<: *common
    command: >-
      worker --server http://coordinator:7420 --token-file /token/worker.token --nats nats://nats:4222
      --http 0.0.0.0:7421 --data /data
    depends_on: {token: {condition: service_completed_successfully}}
    security_opt:
      - no-new-privileges:true
      # Docker's filter forbids user namespaces, and its masks forbid a new /proc. Each task gets both from the worker.
      - seccomp=unconfined
      - systempaths=unconfined
      # Docker's profile forbids mounts. Load deploy/apparmor/droveway-worker on the host before you name it here.
      - apparmor=${WORKER_APPARMOR:-unconfined}
    # Each worker has a volume of its own, as an overlay cannot be written on Docker's overlay.
    volumes: [/data, "token:/token:ro"]
    stop_grace_period: 40s
    healthcheck: *ready

volumes:
  nats:
  coordinator:
  token:
