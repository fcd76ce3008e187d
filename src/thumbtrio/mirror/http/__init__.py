"""`watch --http`: thumbnails on request, the descriptions of sources, and the gallery.

server      listens for as long as `watch` runs, and is lent each pipeline in turn
app         routes a request, once `access` has said who is calling
thumbnails  finds the current thumbnail, or has it made; `headers` says how it may be cached
sources     describes sources, from the `catalog` that `tracker` keeps up to date
events      relays changes to the streams that are open
"""
