-- What a store needs once machines share it.

-- The workers that may drive a session.
ALTER TABLE sessions ADD COLUMN pool TEXT NOT NULL DEFAULT 'default';
ALTER TABLE served ADD COLUMN pool TEXT NOT NULL DEFAULT 'default';

-- `holder` is the process that drives the session. It is `scheduled` where that is one of the fleet's workers.
CREATE TABLE drivers (
    session TEXT PRIMARY KEY,
    epoch INTEGER NOT NULL,
    holder INTEGER,
    scheduled INTEGER NOT NULL
);

-- Git packs, each with what `tip` adds to those before it on its `shelf`. A shelf is a root session's snapshots, or
-- the commits of a project that sessions have started from. A long pack is cut into parts.
CREATE TABLE packs (
    number INTEGER PRIMARY KEY,
    shelf TEXT NOT NULL,
    ref TEXT NOT NULL,
    tip TEXT NOT NULL,
    part INTEGER NOT NULL,
    shallow TEXT NOT NULL,
    content BLOB NOT NULL,
    UNIQUE (shelf, ref, tip, part)
);
CREATE INDEX packs_in_order ON packs (shelf, number);

-- A start or a resume that was handed to the fleet. It goes with the event that carries it out, or gets a `failure`.
CREATE TABLE orders (
    session TEXT PRIMARY KEY,
    mark TEXT NOT NULL,
    pool TEXT NOT NULL,
    key TEXT UNIQUE,
    body TEXT NOT NULL,
    failure TEXT
);

-- Sessions that the scheduler has yet to be told of. `times` counts the reasons, so that none is dropped unheard.
CREATE TABLE wakes (
    session TEXT PRIMARY KEY,
    times INTEGER NOT NULL DEFAULT 1
);
