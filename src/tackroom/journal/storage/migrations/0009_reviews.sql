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
