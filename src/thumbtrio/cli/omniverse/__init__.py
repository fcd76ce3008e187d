"""The commands for Omniverse, their health check, and the image's entry point."""
