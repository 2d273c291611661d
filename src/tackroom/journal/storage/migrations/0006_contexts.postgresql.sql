CREATE FUNCTION announce_delta() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('tackroom', NEW.session);
    RETURN NULL;
END $$;
CREATE TRIGGER deltas_are_announced AFTER INSERT ON deltas FOR EACH ROW EXECUTE FUNCTION announce_delta();
