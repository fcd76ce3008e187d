"""gRPC for Trio: the asyncio bridge, channels, a server and the generated messages."""
