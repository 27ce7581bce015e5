CREATE TABLE presence_hidden (user_id TEXT PRIMARY KEY);

-- The users whose version rose in the last minutes, for nodes that cache who may see whom.
CREATE TABLE presence_changes (
    user_id TEXT NOT NULL,
    -- Given after the commit, so that batches appear in order. Until then, the highest number.
    batch BIGINT NOT NULL DEFAULT 9223372036854775807
);
CREATE INDEX presence_changes_by_batch ON presence_changes (batch);

-- One row: the last batch number, which is close to the time in Unix milliseconds.
CREATE TABLE presence_batches (latest BIGINT NOT NULL);
INSERT INTO presence_batches VALUES (0);
