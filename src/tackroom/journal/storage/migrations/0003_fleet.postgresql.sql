-- Watchers hear of each event, also under its root's id.
CREATE FUNCTION announce_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('tackroom', NEW.session || ' ' || NEW.seq);
    PERFORM pg_notify('tackroom', root) FROM sessions WHERE id = NEW.session AND root IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER events_are_announced AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION announce_event();

-- Whatever gives a session work also leaves a wake, in the same transaction. So no crash can strand one.
CREATE FUNCTION leave_wake() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE fields jsonb := to_jsonb(NEW);
BEGIN
    INSERT INTO wakes (session) VALUES (COALESCE(fields->>'root', fields->>'id', fields->>'session'))
    ON CONFLICT (session) DO UPDATE SET times = wakes.times + 1;
    PERFORM pg_notify('tackroom', 'wakes');
    RETURN NULL;
END $$;
CREATE TRIGGER sessions_wake AFTER INSERT OR UPDATE OF status ON sessions FOR EACH ROW
    WHEN (NEW.status NOT IN ('forked', 'pruned') AND current_setting('tackroom.scheduled', true) IS DISTINCT FROM '1')
    EXECUTE FUNCTION leave_wake();
CREATE TRIGGER orders_wake AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION leave_wake();
CREATE TRIGGER served_begins AFTER INSERT ON served FOR EACH ROW EXECUTE FUNCTION leave_wake();
CREATE TRIGGER served_wakes AFTER UPDATE ON served FOR EACH ROW
    WHEN (NEW.held IS NULL AND (OLD.held IS NOT NULL OR (NEW.todo IS NOT NULL AND NEW.todo IS DISTINCT FROM OLD.todo)))
    EXECUTE FUNCTION leave_wake();

-- On one machine, memory and knowledge have files of their own.
CREATE TABLE memories (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    text TEXT NOT NULL,
    project TEXT NOT NULL,
    agent TEXT NOT NULL,
    session TEXT NOT NULL,
    written TEXT NOT NULL,
    edited TEXT,
    words tsvector NOT NULL
);
CREATE INDEX memories_by_owner ON memories (project, agent, number);
-- These outlive their entries, so that a call which runs again cannot bring back what a person has since removed.
CREATE TABLE memory_operations (key TEXT PRIMARY KEY);

-- A collection's file, in parts. A private one is encrypted here too.
CREATE TABLE collections (
    file TEXT NOT NULL,
    part INTEGER NOT NULL,
    version TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (file, part)
);
