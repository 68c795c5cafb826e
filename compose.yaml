# POSTGRES_PASSWORD=$(openssl rand -hex 16) belongs in .env, with any settings from docs/settings.md.
x-tpipe: &tpipe
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  env_file: .env
  environment:
    DATABASE_URL: postgres://tpipe:${POSTGRES_PASSWORD:?Set it in .env}@database/tpipe
  volumes:
    - state:/var/lib/tpipe
  depends_on:
    database:
      condition: service_healthy

services:
  site:
    <<: *tpipe
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 60s

  # The site has a worker of its own. For more: docker compose up --scale worker=3
  worker:
    <<: *tpipe
    command: [tpipe, up, --only, worker]
    scale: 0

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tpipe
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tpipe]
      interval: 2s
      retries: 30

volumes:
  state:
  database:
