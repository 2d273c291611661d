-- What a server has yet to do for its projects' forges and webhooks.

-- A subject on a project's forge that the server looks at: `poll`, `issue NUMBER` or `session ID`. It is `due` at
-- that time, or with NULL not until something happens. `news` counts what has happened, so that none is lost during a
-- look. A server that is looking has it until `leased`.
CREATE TABLE forge_work (
    project TEXT NOT NULL,
    subject TEXT NOT NULL,
    due REAL,
    news INTEGER NOT NULL DEFAULT 0,
    leased REAL NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    problem TEXT,
    PRIMARY KEY (project, subject)
);
CREATE INDEX forge_work_due ON forge_work (due) WHERE due IS NOT NULL;
