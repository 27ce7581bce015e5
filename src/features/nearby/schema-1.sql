-- A user with no row shares with nobody, and has no history.
CREATE TABLE nearby_sharing (
    user_id TEXT PRIMARY KEY,
    -- 0: nobody, 1: friends, 2: everyone.
    audience BIGINT NOT NULL,
    -- The user's version at this choice, and at the one before it.
    consent BIGINT NOT NULL,
    previous_consent BIGINT NOT NULL,
    changed_at BIGINT NOT NULL
);

CREATE TABLE nearby_hidden (
    user_id TEXT NOT NULL,
    viewer_id TEXT NOT NULL,
    PRIMARY KEY (user_id, viewer_id)
);
CREATE INDEX nearby_hidden_viewer ON nearby_hidden (viewer_id);

-- One row: when a node last took its turn at deleting old history.
CREATE TABLE nearby_expiry (started_at BIGINT NOT NULL);
INSERT INTO nearby_expiry (started_at) VALUES (0);

-- The statement is left open, for SQLite to add WITHOUT ROWID.
CREATE TABLE nearby_history (
    user_id TEXT NOT NULL,
    measured_at BIGINT NOT NULL,
    lat DOUBLE PRECISION NOT NULL,
    lon DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (user_id, measured_at)
)
