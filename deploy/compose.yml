# Two replicas of the service on one PostgreSQL. This file has not been run.
#
#   export STREAMPR_TOKEN=$(openssl rand -hex 24) POSTGRES_PASSWORD=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yml up --build
#
# The replicas are at 127.0.0.1:8001 and 127.0.0.1:8002, and either takes any request. Keep the password:
# the volume remembers it.
x-replica: &replica
  build: {context: .., dockerfile: deploy/Dockerfile}
  command: [serve, --db, "postgresql://streampr@postgres/streampr", --host, 0.0.0.0, --config, /etc/streampr.toml]
  environment:
    STREAMPR_TOKEN: ${STREAMPR_TOKEN:?set it to the token that clients will send}
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
  volumes: ["./streampr.toml:/etc/streampr.toml:ro"]
  depends_on:
    postgres: {condition: service_healthy}
  restart: unless-stopped

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: streampr
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, streampr]
      interval: 2s
      retries: 30
    restart: unless-stopped
  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]
  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]

volumes:
  data:
