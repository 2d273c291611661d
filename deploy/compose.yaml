# A whole fleet on one Docker host, to try it. Temporal's development server is not for production.
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) TACKROOM_SECRET_KEY=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up
name: tackroom

x-tackroom: &tackroom
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  stop_grace_period: 45s
  cap_drop: [ALL]
  environment:
    TACKROOM_DATABASE_URL: postgresql://tackroom:${POSTGRES_PASSWORD:?}@postgres/tackroom
    TACKROOM_TEMPORAL_ADDRESS: temporal:7233
    TACKROOM_SECRET_KEY: ${TACKROOM_SECRET_KEY:?}
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: tackroom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tackroom]
      interval: 2s
      retries: 30

  temporal:
    image: temporalio/temporal
    restart: unless-stopped
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.sqlite]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default, --address, "127.0.0.1:7233"]
      interval: 2s
      retries: 30

  server:
    <<: *tackroom
    ports: ["127.0.0.1:8470:8470"]

  worker:
    <<: *tackroom
    command: [worker]
    deploy: {replicas: 2}
    # bubblewrap must make namespaces and mount /proc, which Docker's own profiles forbid.
    # For Podman, add "unmask=/proc/*", which Docker refuses.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    # A sandbox gets no control group of its own in a container, so these hold for a worker and all its sandboxes.
    mem_limit: ${WORKER_MEMORY:-4g}
    pids_limit: 8192

volumes:
  postgres:
  temporal:
