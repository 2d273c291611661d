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
