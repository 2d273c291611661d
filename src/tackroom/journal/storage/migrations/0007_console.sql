-- A console form that was sent, so that a repeat gets the first one's answer and does nothing. `outcome` is encrypted,
-- and NULL while the form is under way. Forms with the same `subject` take turns.
CREATE TABLE submissions (
    key TEXT PRIMARY KEY,
    subject TEXT UNIQUE,
    received REAL NOT NULL,
    outcome BLOB
);
CREATE INDEX submissions_by_age ON submissions (received);
