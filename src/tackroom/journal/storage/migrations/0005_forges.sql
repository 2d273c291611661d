-- What a server has yet to do for its projects' forges and webhooks.

-- The forge that a project follows. What was asked there before `began` does not count. All that happened before
-- `polled` has its row in `forge_work`. `tip` is the commit of its branch that open changes were last compared with.
CREATE TABLE forges (
    project TEXT PRIMARY KEY,
    url TEXT NOT NULL,
    began REAL NOT NULL,
    polled REAL NOT NULL,
    tip TEXT
);

-- A subject to look at: `poll`, `issue NUMBER` or `session ID`. It is `due` at that time, or with NULL not until
-- something happens. `news` counts what has happened, so that none of it is lost during a look. A session's row has
-- the number of its pull request, and while that is open its `head` commit.
CREATE TABLE forge_work (
    project TEXT NOT NULL,
    subject TEXT NOT NULL,
    due REAL,
    news INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    problem TEXT,
    pull_request INTEGER,
    head TEXT,
    PRIMARY KEY (project, subject)
);
CREATE INDEX forge_work_due ON forge_work (due) WHERE due IS NOT NULL;
CREATE INDEX forge_work_by_pull_request ON forge_work (project, pull_request);
CREATE INDEX forge_work_by_head ON forge_work (project, head) WHERE head IS NOT NULL;

-- A label or a mention on an issue that has been dealt with, and the session that got it. `issue` is its number, since
-- its address changes when the repository is renamed.
CREATE TABLE forge_requests (
    project TEXT NOT NULL,
    issue INTEGER NOT NULL,
    id TEXT NOT NULL,
    session TEXT NOT NULL,
    PRIMARY KEY (project, issue, id)
);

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
