-- Events and blobs are the truth. Every other table is an index of them, written in the same transaction.

CREATE TABLE events (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,
    hash BLOB NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    content BLOB NOT NULL
);

CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project TEXT NOT NULL,
    agent TEXT NOT NULL,
    key TEXT,
    -- For a child: the session at the root of its tree.
    root TEXT,
    status TEXT NOT NULL,
    -- When a waiting session can go on unanswered, because a request expires.
    wake_at REAL,
    has_changes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (project, agent, key)
);
CREATE INDEX sessions_by_project ON sessions (project, number);
CREATE INDEX sessions_by_root ON sessions (root);
CREATE INDEX sessions_by_status ON sessions (status, number);

CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    open INTEGER NOT NULL
);
CREATE INDEX requests_by_session ON requests (session);
CREATE INDEX requests_open ON requests (open);

CREATE TABLE standing_approvals (
    project TEXT NOT NULL,
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    definition TEXT NOT NULL,
    request TEXT NOT NULL,
    approver TEXT NOT NULL,
    PRIMARY KEY (project, agent, scope, definition)
);

-- Money is in billionths of a dollar, so that sums are exact. It includes reservations that are not yet settled.
CREATE TABLE ledger (
    session TEXT NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    nano_usd INTEGER NOT NULL,
    unpriced INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    sandbox_seconds REAL NOT NULL,
    PRIMARY KEY (session, day, model)
);

-- A session has a purse, and what it spends also counts in those of its ancestors.
CREATE TABLE purses (
    id TEXT PRIMARY KEY,
    budget INTEGER,
    spent INTEGER NOT NULL DEFAULT 0
);
