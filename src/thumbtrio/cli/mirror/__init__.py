"""The wiring of `sync`, `watch` and `status`: thumbnails that mirror a folder or a bucket.

settings    the flags
places      SOURCE, --out and --state, checked and opened
site        the broker, the ledger, the render pool and both consumers
follow      what `watch` adds: changes and rescans
summary     progress, counts and failures
"""
