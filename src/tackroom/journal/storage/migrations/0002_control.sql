-- The control plane. `audit` and `notices` are also written with a served session's events, in their transaction.

CREATE INDEX sessions_by_wake ON sessions (wake_at) WHERE wake_at IS NOT NULL;

-- From when a change is published until it is merged, applied or rejected.
ALTER TABLE sessions ADD COLUMN under_review INTEGER NOT NULL DEFAULT 0;

-- The `number` in `served` of the root that a request belongs to.
ALTER TABLE requests ADD COLUMN served INTEGER;
CREATE INDEX requests_served ON requests (open, served);

-- A purse that renews counts only its `period`: the first `span` characters of a UTC day, such as 2026-12.
ALTER TABLE purses ADD COLUMN span SMALLINT NOT NULL DEFAULT 0;
ALTER TABLE purses ADD COLUMN period TEXT NOT NULL DEFAULT '';

-- The columns after `hash` repeat parts of the body, for searches.
CREATE TABLE audit (
    seq INTEGER PRIMARY KEY,
    body TEXT NOT NULL,
    hash TEXT NOT NULL,
    day TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    project TEXT NOT NULL,
    session TEXT NOT NULL
);

-- `subject` is who an OIDC provider says that a person is.
CREATE TABLE principals (
    id TEXT PRIMARY KEY,
    subject TEXT UNIQUE,
    disabled INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE members (
    member TEXT NOT NULL,
    team TEXT NOT NULL,
    from_oidc INTEGER NOT NULL,
    PRIMARY KEY (member, team)
);

CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    role TEXT NOT NULL,
    scope TEXT NOT NULL,
    UNIQUE (principal, role, scope)
);

-- An agent's token also names the `session` that holds it, and who stands `behind` that. `line` lists a token's id
-- after those of the same principal's tokens that it was made with. It goes when any of them does.
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    principal TEXT NOT NULL,
    name TEXT NOT NULL,
    created REAL NOT NULL,
    expires REAL NOT NULL,
    session TEXT,
    behind TEXT,
    line TEXT
);
CREATE INDEX tokens_by_principal ON tokens (principal);

-- `trusted` is a JSON list of the manifest's grants that an admin has trusted.
CREATE TABLE projects (
    name TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    branch TEXT NOT NULL,
    trusted TEXT NOT NULL DEFAULT '[]',
    removed INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE secrets (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    sealed BLOB NOT NULL,
    updated REAL NOT NULL,
    PRIMARY KEY (project, name)
);

-- A session has a row from the moment that it is asked for, before it has a journal. `todo` is JSON: what the
-- scheduler has promised to do for it. `held` is why it cannot be driven.
CREATE TABLE served (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project TEXT NOT NULL,
    agent TEXT NOT NULL,
    starter TEXT NOT NULL,
    key TEXT,
    request TEXT NOT NULL,
    created REAL NOT NULL,
    todo TEXT,
    held TEXT,
    pruned INTEGER NOT NULL DEFAULT 0,
    UNIQUE (project, agent, key)
);
CREATE INDEX served_by_project ON served (project, number);
CREATE INDEX served_to_do ON served (number) WHERE todo IS NOT NULL AND held IS NULL;

-- `fired` is the time up to which a cron trigger has been dealt with.
CREATE TABLE schedules (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    fired REAL NOT NULL,
    PRIMARY KEY (project, name)
);

-- A webhook, by its place in the agent's `notify`, that has yet to hear of the stop at `seq`.
CREATE TABLE notices (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    webhook INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL,
    PRIMARY KEY (session, seq, webhook)
);

CREATE TABLE switches (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
-- Writers of the audit take turns by updating this row.
INSERT INTO switches VALUES ('audit', '');
