-- A console form that was sent, so that a repeat gets the first one's answer and does nothing. `outcome` is encrypted,
-- and NULL while the form is under way. Forms with the same `subject` take turns.
CREATE TABLE submissions (
    key TEXT PRIMARY KEY,
    subject TEXT UNIQUE,
    received REAL NOT NULL,
    outcome BLOB
);
CREATE INDEX submissions_by_age ON submissions (received);

-- What a root session is searched by, as `journal/storage/search.py` writes it. `unindexed` is NULL while that is up to
-- date, and otherwise the place of the event that has outdated it.
CREATE TABLE searchable (
    number INTEGER PRIMARY KEY,
    session TEXT NOT NULL UNIQUE,
    created REAL NOT NULL,
    verdict TEXT,
    words TEXT NOT NULL
);
ALTER TABLE sessions ADD COLUMN unindexed INTEGER DEFAULT 0;
CREATE INDEX sessions_unindexed ON sessions (number) WHERE unindexed IS NOT NULL AND root IS NULL;

-- The part of `nano_usd` that is a reservation, or that comes from tackroom's own count of tokens.
ALTER TABLE ledger ADD COLUMN estimated_nano_usd INTEGER NOT NULL DEFAULT 0;
