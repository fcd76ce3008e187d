"""From a source's bytes to its thumbnails.

protocol    what the pipeline needs: limits, results and errors
formats     the table of source formats, and how a file is told
blocks      the units in which a source is read in part
pool        processes that can be killed and replaced; the parent imports no image library
turns       which of them run, and which wait
process     the parent's handle on one of them; child and work are its other side
messages    what passes between the two
sandbox     what a render process gives up
memory      its overhead, and whether the machine has room
signature   the mark that every thumbnail carries
version     what decides whether a source is refused
imaging     decoders, geometry, colour and encoders; no Trio
"""

from typing import TYPE_CHECKING

from thumbtrio.core.exports import lazily

if TYPE_CHECKING:
    from thumbtrio.rendering.pool import open_render_pool as open_render_pool
else:  # Loaded on first use, so that a render process imports no Trio.
    __all__, __getattr__, __dir__ = lazily(globals(), {"pool": ("open_render_pool",)})
