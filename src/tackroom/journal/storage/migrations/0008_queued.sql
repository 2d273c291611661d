-- What lists need of a job that starts a session. `start_agent` is NULL for any other job. Where there is a
-- `start_number`, it becomes the session's `number`, so the session keeps its place in a list when it begins.
ALTER TABLE jobs ADD COLUMN start_project TEXT;
ALTER TABLE jobs ADD COLUMN start_agent TEXT;
ALTER TABLE jobs ADD COLUMN start_number INTEGER;
