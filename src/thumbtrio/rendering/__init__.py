"""Rendering in processes that can be killed and replaced. The parent imports no image library."""

from thumbtrio.rendering.pool import open_render_pool

__all__ = ["open_render_pool"]
