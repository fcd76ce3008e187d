"""Uploads are saved in a folder, and `thumbtrio.watch` says when their thumbnails are ready.

MEDIA=media hypercorn fastapi_photos:app
curl -F photo=@photo.jpg localhost:8000/photos
curl localhost:8000/photos/NAME
"""

import functools
import os
import shelve
import shutil
import threading
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from fastapi import FastAPI, HTTPException, UploadFile
from fastapi.responses import FileResponse

import thumbtrio

MEDIA = Path(os.environ["MEDIA"])
PHOTOS, THUMBS = MEDIA / "photos", MEDIA / "thumbs"
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".heic"}
_database_lock = threading.Lock()


def store(event):
    """A real application would put the description in its database."""
    with _database_lock, shelve.open(str(MEDIA / "descriptions")) as descriptions:
        descriptions[event["data"]["source"]] = event["data"]


def load(name):
    with _database_lock, shelve.open(str(MEDIA / "descriptions")) as descriptions:
        return descriptions.get(name)


@asynccontextmanager
async def lifespan(app):
    PHOTOS.mkdir(parents=True, exist_ok=True)
    watch = functools.partial(
        thumbtrio.watch, PHOTOS, out=THUMBS, size=["96x96", "400x"], on_change=store
    )
    with start_blocking_portal("trio") as portal:  # The server may be running on asyncio.
        app.state.watching, _ = portal.start_task(watch)
        yield
        app.state.watching.cancel()


app = FastAPI(lifespan=lifespan)


@app.post("/photos", status_code=202)
def upload(photo: UploadFile):
    if app.state.watching.done():
        app.state.watching.result()  # Raises whatever ended it.
    suffix = Path(photo.filename or "").suffix.lower()
    if suffix not in SUFFIXES:
        raise HTTPException(415, f"expected one of {', '.join(sorted(SUFFIXES))}")
    name = uuid.uuid4().hex + suffix
    unfinished = PHOTOS / f"{name}.part"
    with unfinished.open("wb") as file:
        shutil.copyfileobj(photo.file, file)
    unfinished.rename(PHOTOS / name)
    return {"source": name}


@app.get("/photos/{name}")
def describe(name: str):
    """Each thumbnail has its `width`, its `height`, and a `path` below /thumbs/."""
    if description := load(name):
        return description
    if os.path.isfile(PHOTOS / name):
        return {"source": name, "state": "pending"}
    raise HTTPException(404)


@app.get("/thumbs/{path:path}")
def thumbnail(path: str):
    """Only what a description lists, since the folder also holds thumbtrio's records."""
    description = load(Path(path).stem) or {"thumbnails": []}
    if path not in [each["path"] for each in description["thumbnails"]]:
        raise HTTPException(404)
    return FileResponse(THUMBS / path, media_type="image/webp")
