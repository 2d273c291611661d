-- A webhook's delivery that was accepted while its project's source was slow or down, until it has started its session
-- or is refused. `key` is that session's idempotency key, and `secret` names the one that the delivery was signed with.
-- `kinds` and `input` are JSON, and `size` is their length in bytes.
CREATE TABLE deliveries (
    project TEXT NOT NULL,
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    secret TEXT NOT NULL,
    received REAL NOT NULL,
    size INTEGER NOT NULL,
    kinds TEXT NOT NULL,
    input TEXT NOT NULL,
    PRIMARY KEY (project, key)
);
