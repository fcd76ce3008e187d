"""The library's face on a broker. Its public names are exported by `thumbtrio` itself.

`client` works over any adapter, with `subscription` and `dead_letters` for its two streams.
`taps` is what a subscription needs of a broker, and `manners` how to read a queue to its end.
`remote` is `connect`: the same client over gRPC, and the only module here that imports it.
"""
