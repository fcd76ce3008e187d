"""REST and gRPC servers. Each parses, calls the pipeline or a broker, and maps errors."""
