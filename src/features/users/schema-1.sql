CREATE TABLE users (
    id TEXT PRIMARY KEY,
    -- Grows by one with each change that followers of the user must hear of.
    version BIGINT NOT NULL,
    profile TEXT
);

-- Each friendship is two rows, one in each direction.
CREATE TABLE friendships (
    user_id TEXT NOT NULL,
    friend_id TEXT NOT NULL,
    PRIMARY KEY (user_id, friend_id)
);

-- The users whose version rose in the last minutes, for the nodes that hold something on them.
CREATE TABLE user_changes (
    user_id TEXT NOT NULL,
    -- Given after the commit, so that batches appear in order. Until then, the highest number.
    batch BIGINT NOT NULL DEFAULT 9223372036854775807
);
CREATE INDEX user_changes_by_batch ON user_changes (batch);

-- One row: the last batch number, which is close to the time in Unix milliseconds.
CREATE TABLE user_change_batches (latest BIGINT NOT NULL);
INSERT INTO user_change_batches VALUES (0);
