"""The tables of a broker's file."""

from thumbtrio.runtime.database import Schema

DEAD = 0  # The queue of dead letters.
OWNER = 0  # The process that holds the file's lock. Any other is secondary.

SCHEMA = Schema(
    application_id=0x54546271,
    version=1,
    rebuild_advice="Move it aside to start again with empty queues.",
    statements=[
        """CREATE TABLE queues (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE,
            durable INTEGER NOT NULL,
            bindings TEXT NOT NULL,
            length INTEGER NOT NULL DEFAULT 0,
            idle_since REAL  -- NULL while it has a consumer
        )""",
        f"INSERT INTO queues (id, name, durable, bindings) VALUES ({DEAD}, '', 0, '[]')",
        """CREATE TABLE consumers (
            id INTEGER PRIMARY KEY,
            queue INTEGER NOT NULL,
            process INTEGER NOT NULL,
            prefetch INTEGER NOT NULL,
            lease_until REAL  -- NULL for the owner's consumers
        )""",
        "CREATE INDEX consumers_by_queue ON consumers (queue)",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            queue INTEGER NOT NULL,
            -- 0 while it waits; else its consumer, negated for a dead letter that was left
            holder INTEGER NOT NULL DEFAULT 0,
            attempts INTEGER NOT NULL DEFAULT 0,
            queued_at REAL NOT NULL,
            reason TEXT,  -- this and origin: only for a dead letter
            origin TEXT,
            body BLOB NOT NULL
        )""",
        "CREATE INDEX messages_in_line ON messages (queue, holder)",
        """CREATE TRIGGER lengthen AFTER INSERT ON messages
           BEGIN UPDATE queues SET length = length + 1 WHERE id = new.queue; END""",
        """CREATE TRIGGER shorten AFTER DELETE ON messages
           BEGIN UPDATE queues SET length = length - 1 WHERE id = old.queue; END""",
    ],
)
