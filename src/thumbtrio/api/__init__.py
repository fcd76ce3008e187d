"""REST and gRPC faces. Each parses, calls the pipeline or a broker, and maps errors."""
