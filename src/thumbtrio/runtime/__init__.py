"""Trio plumbing that knows nothing of thumbnails or queues."""
