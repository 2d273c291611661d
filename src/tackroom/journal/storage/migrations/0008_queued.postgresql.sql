ALTER TABLE jobs ALTER COLUMN start_number SET DEFAULT nextval(pg_get_serial_sequence('sessions', 'number'));

-- A process checks the format only when it starts. One that was cut off during an upgrade must not run a session
-- afterwards, so each connection says which format it writes.
CREATE FUNCTION require_format() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('tackroom.format', true) IS DISTINCT FROM (SELECT MAX(version) FROM migrations)::text THEN
        RAISE 'it was upgraded while this tackroom ran. Upgrade tackroom on this machine, and start it again';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER events_have_the_format BEFORE INSERT ON events FOR EACH STATEMENT EXECUTE FUNCTION require_format();
CREATE TRIGGER drivers_have_the_format BEFORE INSERT ON drivers FOR EACH STATEMENT EXECUTE FUNCTION require_format();
