"""Thumbnails that mirror a folder or a bucket. Nothing here prints, exits or handles signals.

library         `thumbtrio.sync`, `status` and `watch`
sync, watch, status, listing, fleet     the jobs, as the commands and the library run them
wiring          the broker, the render pool and both consumers, around a Mirror
changes, description, webhook           what applications are told
mirror          SOURCE and --out, opened, with their marker and ledger
settings, profile, marker               the flags; those that are remembered; where
locations, schemes, state               SOURCE, --out and --state, and their kinds
"""
