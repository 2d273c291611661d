-- Each term of a session's context, as `journal/contexts.py` makes them.
CREATE TABLE contexts (
    term TEXT NOT NULL,
    session TEXT NOT NULL,
    PRIMARY KEY (term, session)
);
CREATE INDEX contexts_by_session ON contexts (session);

-- What a model has streamed, for readers in any process. `request` is the place of its `request_started` event, `kind`
-- is `text` or `reasoning`, and `stop` counts the characters of that kind up to the end of this row's.
CREATE TABLE deltas (
    session TEXT NOT NULL,
    request INTEGER NOT NULL,
    kind TEXT NOT NULL,
    stop INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (session, request, kind, stop)
);
