-- One job queue in place of `orders` and of `todo` and `held` in `served`, and columns for what pruning looks for.
-- format_4.py then carries the data over, and drops what these replace.

-- A session has a row while it has a job, a hold, or both. A job is deleted with the event that carries it out.
CREATE TABLE jobs (
    session TEXT PRIMARY KEY,
    -- The job. `key` is set for a start that a fleet's client submitted with an idempotency key. `body` is JSON.
    id TEXT,
    pool TEXT,
    key TEXT UNIQUE,
    body TEXT,
    -- Why a worker refused the job, for whoever submitted it. This does not hold the session.
    error TEXT,
    is_usage_error INTEGER NOT NULL DEFAULT 0,
    -- 'paused', 'failed' or 'cancelled'. While it is set, nothing runs the session.
    hold TEXT,
    hold_reason TEXT,
    held_by TEXT
);

-- The digests of the blobs that the body names, with spaces between them.
ALTER TABLE events ADD COLUMN blob_names TEXT NOT NULL DEFAULT '';

-- The children that a session's `delegated` events name. A fork names those of the session that it was made from.
CREATE TABLE delegations (
    session TEXT NOT NULL,
    child TEXT NOT NULL,
    PRIMARY KEY (session, child)
);

-- The control plane's transactions take turns by updating this row, so what one has checked holds until it commits.
INSERT INTO switches VALUES ('control', '');
