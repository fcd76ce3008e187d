"""`library-1` holds a folder and a bucket as release 0.1.0 left them, after

thumbtrio sync SOURCE --size 64 --size 128x96 --quality 70 --exclude raw/
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

FIXTURE = Path(__file__).with_name("library-1")
MIGRATED = {"unchanged": 2, "failed": 1}
SIZES = {
    "a.jpg": [(600, 400), (64, 43), (128, 85)],
    "trips/b c.png": [(40, 90), (28, 64), (40, 90)],
}


def sizes_in(descriptions):
    """Of each current source and its thumbnails."""
    return {
        line["source"]: [(part["width"], part["height"]) for part in (line, *line["thumbnails"])]
        for line in descriptions
        if line["state"] == "current"
    }


def restore_folder(source, copies=0, before_recording=lambda source: None):
    """With that many more sources like `a.jpg`. A copy has other inodes: put those on record."""
    shutil.copytree(FIXTURE / "folder", source, copy_function=shutil.copy, dirs_exist_ok=True)
    before_recording(source)
    roots = {"source": source, "out": source / ".thumbs"}

    def stamped(body):
        stored = json.loads(body)
        for part in stored.values():
            if isinstance(part, dict) and "resource_identity" in part:
                role, _, path = part["resource_address"].removeprefix("folder://").partition("/")
                s = (roots[role] / unquote(path)).stat()
                part["resource_identity"] = (
                    f"{s.st_size}-{s.st_mtime_ns}-{s.st_ctime_ns}-{s.st_ino}"
                )
        return json.dumps(stored).encode()

    with closing(sqlite3.connect(source / ".thumbs/.thumbtrio-state/records.db")) as db, db:
        for name in (f"{number}.jpg" for number in range(copies)):
            for original in source.glob("**/a.jpg*"):
                shutil.copy(original, original.with_name(original.name.replace("a.jpg", name)))
            db.execute(
                "INSERT INTO records SELECT replace(source, 'a.jpg', :name), request, result,"
                " failed, key, replace(body, 'a.jpg', :name) FROM records"
                " WHERE source = 'folder://source/a.jpg'",
                {"name": name},
            )
        db.create_function("stamped", 1, stamped)
        db.execute("UPDATE records SET body = stamped(body)")


def restore_bucket(deployment):
    top = FIXTURE / "bucket"
    for path in (path for path in top.rglob("*") if path.is_file()):
        data = path.read_bytes().replace(b"s3://library/", deployment.bucket.root.encode())
        deployment.add(str(path.relative_to(top)), data)
