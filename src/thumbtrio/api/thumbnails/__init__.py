"""The Thumbnail API: one implementation, served over REST and gRPC.

rest, grpc    turn the wire's requests into `requests`, and errors into statuses
requests      what may be asked, and the one place that validates it
service       does it
openapi       describes `rest`
"""

RETIRES_HEADER = "x-thumbtrio-retires"
"""Our worker sends this with AssociateThumbnail: it retires its earlier entries by itself."""
