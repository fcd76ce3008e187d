"""The settings and the wiring of `serve`, `worker` and `backfill`."""

# The reference's names for its two roles, in SERVICE_NAME and in telemetry.
ORCHESTRATOR, WORKER = "thumbnail-service", "thumbnail-task-worker"
