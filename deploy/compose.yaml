# docs/deployment.md explains this. Settings come from .env beside this file.
name: kernelweb

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0

x-process: &process
  build: { context: .., dockerfile: deploy/Dockerfile, target: dashboard }
  init: true
  restart: unless-stopped
  env_file: .env
  environment:
    KERNELWEB_URL: ${KERNELWEB_URL:?set it in deploy/.env}
    KERNELWEB_SECRET_KEY: ${KERNELWEB_SECRET_KEY:?set it in deploy/.env}
    KERNELWEB_DATABASE_URL: postgresql://kernelweb:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/kernelweb
    KERNELWEB_REDIS_URL: *redis-url
  volumes: [data:/data]
  networks: [default, broker]
  depends_on:
    web: { condition: service_healthy } # it migrates the database

services:
  web:
    <<: *process
    command: kernelweb web --host 0.0.0.0
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_started }
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 2m

  worker:
    <<: *process
    command: celery -A kernelweb.celery worker --queues kernelweb --concurrency 4

  calls:
    <<: *process
    command: celery -A kernelweb.celery worker --queues kernelweb.models
    stop_grace_period: 16m # replies that are being paid for are waited for

  sweep:
    <<: *process
    command: kernelweb sweep

  proxy:
    image: caddy:2
    restart: unless-stopped
    environment:
      KERNELWEB_URL: ${KERNELWEB_URL}
      KERNELWEB_UPSTREAM: web:8000
    ports: ["80:80", "443:443"]
    volumes: [./Caddyfile:/etc/caddy/Caddyfile:ro, certificates:/data]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: kernelweb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username kernelweb
      interval: 5s

  # It holds nothing that the database cannot send again, so it saves nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]
    ports: ["${REDIS_ADDRESS:-127.0.0.1}:6379:6379"]
    networks: [broker]

  # With --profile gpu: a runner on this host's first GPU. It is given no secret but the broker's.
  runner:
    profiles: [gpu]
    build: { context: .., dockerfile: deploy/Dockerfile, target: runner }
    init: true
    restart: unless-stopped
    command: gpu-runner worker --target cuda --name compose:gpu0
    environment:
      KERNELWEB_REDIS_URL: *redis-url
    networks: [broker]
    depends_on: [redis]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["0"], capabilities: [gpu] }]

networks:
  broker:

volumes:
  certificates:
  data:
  postgres:
