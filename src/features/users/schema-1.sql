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
