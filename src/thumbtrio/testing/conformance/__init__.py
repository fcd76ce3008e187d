"""One suite for each protocol. Subclass it, and supply the adapter as a fixture."""
