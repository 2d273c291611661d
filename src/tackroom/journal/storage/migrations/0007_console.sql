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

-- `began` is when the person last came in by an admin's link or, with `from_oidc`, through the provider. A token that
-- is made with another inherits both. A browser's sign-in also has when it was last `used`, its `device`, and in `ends`
-- the expiry of the API token that it descends from, if any.
ALTER TABLE tokens ADD COLUMN began REAL;
ALTER TABLE tokens ADD COLUMN from_oidc INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tokens ADD COLUMN used REAL;
ALTER TABLE tokens ADD COLUMN device TEXT;
ALTER TABLE tokens ADD COLUMN ends REAL;
UPDATE tokens SET began = created;
UPDATE tokens SET used = created WHERE kind = 'browser';
UPDATE tokens SET from_oidc = 1 WHERE principal IN (SELECT id FROM principals WHERE subject IS NOT NULL);

-- When a principal of this name was last removed. Sessions that it started before then are not a namesake's.
CREATE TABLE removals (
    principal TEXT PRIMARY KEY,
    removed REAL NOT NULL
);

-- The cron expression and time zone that `fired` is about.
ALTER TABLE schedules ADD COLUMN schedule TEXT;

-- A trigger's latest firings. `outcome` is 'started', with a `session`, or else has a `reason`.
CREATE TABLE firings (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    fired REAL NOT NULL,
    cause TEXT NOT NULL,
    outcome TEXT NOT NULL,
    session TEXT,
    reason TEXT,
    PRIMARY KEY (project, name, key)
);

-- A person has marked a file of a change as viewed, when its diff had this `version` and the change was in this
-- `round`. `since` is the round that it was compared with, or 0 for the whole change. `file` is a digest of its path.
CREATE TABLE viewed_files (
    session TEXT NOT NULL,
    person TEXT NOT NULL,
    since INTEGER NOT NULL,
    file TEXT NOT NULL,
    version TEXT NOT NULL,
    round INTEGER NOT NULL,
    PRIMARY KEY (session, person, since, file)
);
