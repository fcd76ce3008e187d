# A fleet for your own bucket: RabbitMQ, one orchestrator, and as many workers as you ask for.
#
#   export SOURCE=s3://bucket/photos RABBITMQ_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build --scale worker=4
#
# Keep the password: RabbitMQ stores the one that it first started with. See docs/fleet.md.
name: thumbtrio

x-thumbtrio: &thumbtrio
  build: ..
  restart: unless-stopped
  # Longer than the 30 s that running work gets to finish.
  stop_grace_period: 40s
  depends_on:
    rabbitmq:
      condition: service_healthy
  environment:
    THUMBTRIO_BROKER: amqp://thumbtrio:${RABBITMQ_PASSWORD:?use letters and digits}@rabbitmq/
    # These are passed on if they are set.
    THUMBTRIO_NOTIFICATIONS:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:

services:
  rabbitmq:
    image: rabbitmq:4.2
    # Its data is filed under its host name.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: thumbtrio
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD}
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # Not rabbitmq-diagnostics, which as root can make a cookie file that the server cannot read.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 60s

  orchestrator:
    <<: *thumbtrio
    command: [watch, "${SOURCE:?such as s3://bucket/photos}", --jobs, "0"]

  worker:
    <<: *thumbtrio
    command: [worker, --storage, "${SOURCE}", --jobs, "${JOBS:-2}"]
    deploy:
      replicas: 2

volumes:
  rabbitmq:
