"""The settings and the wiring of `serve`, `worker` and `backfill`, and the image's entry point."""

# The reference's names for its two roles, in SERVICE_NAME and in telemetry.
ORCHESTRATOR, WORKER = "thumbnail-service", "thumbnail-task-worker"
