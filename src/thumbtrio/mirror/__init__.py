"""The wiring of `sync`, `watch` and `status`: thumbnails that mirror a folder or a bucket.

settings    the flags
places      SOURCE, --out and --state, checked
stored      the same, opened and claimed
site        the broker, the ledger, the render pool and both consumers
follow      what `watch` adds: changes and rescans
notified    the changes in a bucket
audit       what `sync` adds: a check that the work was done
summary     progress, counts and failures
"""
