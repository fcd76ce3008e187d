"""What `queue`, `dlq` and `events` share.

`target` finds and opens the broker, `console` talks to the operator, and `notation` is how filters
and events are written down.
"""
