DROP TRIGGER served_begins ON served;
DROP TRIGGER served_wakes ON served;

-- Watchers hear of each change to the queue. A job that can run, or a hold that is lifted, also leaves a wake.
CREATE FUNCTION announce_job() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed text;
    may_run boolean;
BEGIN
    IF TG_OP = 'DELETE' THEN
        changed := OLD.session;
        may_run := OLD.hold IS NOT NULL;
    ELSE
        changed := NEW.session;
        may_run := NEW.hold IS NULL AND NEW.error IS NULL;
    END IF;
    IF may_run THEN
        INSERT INTO wakes (session) VALUES (changed) ON CONFLICT (session) DO UPDATE SET times = wakes.times + 1;
        PERFORM pg_notify('tackroom', 'wakes');
    END IF;
    PERFORM pg_notify('tackroom', changed);
    RETURN NULL;
END $$;
CREATE TRIGGER jobs_are_announced AFTER INSERT OR UPDATE OR DELETE ON jobs FOR EACH ROW EXECUTE FUNCTION announce_job();
