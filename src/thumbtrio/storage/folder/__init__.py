"""A folder on disk as Storage, and a watcher for it."""

from thumbtrio.storage.folder.storage import MARKER, FolderStorage, open_folder

__all__ = ["MARKER", "FolderStorage", "open_folder"]
