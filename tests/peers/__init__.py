"""Stand-ins for NVIDIA's services, built on grpcio from what is published about them.

Each is a context manager that serves on loopback from threads of its own. `together` holds all
three, and `process` runs them in another process, to be killed, frozen or timed.
"""
