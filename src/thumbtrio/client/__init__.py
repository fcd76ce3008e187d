"""The library's client of a broker. Its public names are exported by `thumbtrio` itself.

`client` works over any adapter, with `subscription` and `dead_letters` for its two streams.
`live_stream` is what a subscription needs of a broker, and `quirks` how to read a queue to its end.
`remote` is `connect`: the same client over gRPC, and the only module here that imports it.
"""
