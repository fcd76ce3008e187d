"""From storage events to thumbnails. Knows the three protocols, and none of their adapters.

    storage events -> Orchestrator -> generate events -> Worker -> thumbnails, associations

One rule holds throughout: an event says where to look, and storage says what is true. Whoever
changes something looks again afterwards, so that any order, repetition or crash ends up right.
"""
