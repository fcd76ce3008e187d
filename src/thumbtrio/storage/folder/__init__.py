"""Folders on disk as Storage: SOURCE, which is only read, and --out."""

from thumbtrio.storage.folder.files import MARKER
from thumbtrio.storage.folder.storage import (
    OutputFolder,
    SourceFolder,
    open_folder,
    open_output_folder,
)

__all__ = [
    "MARKER",
    "OutputFolder",
    "SourceFolder",
    "open_folder",
    "open_output_folder",
]
