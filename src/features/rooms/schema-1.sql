-- A room's log is its messages and its changes, numbered together by position.
-- The row outlives the room, so that a position is never given out twice.
CREATE TABLE rooms (
    id TEXT PRIMARY KEY,
    epoch TEXT NOT NULL,
    is_open BIGINT NOT NULL,
    members BIGINT NOT NULL,
    -- The last position and the last message ID given out.
    head BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    -- The position of the last change that took access away.
    removed_at BIGINT NOT NULL
);

CREATE TABLE room_members (
    room TEXT NOT NULL,
    user_id TEXT NOT NULL,
    -- The position at which they joined. It tells one stay in the room from the next.
    since BIGINT NOT NULL,
    -- They may see the messages with higher IDs.
    sees_after BIGINT NOT NULL,
    -- The read cursor.
    read_id BIGINT NOT NULL,
    PRIMARY KEY (room, user_id)
);
CREATE INDEX room_members_by_user ON room_members (user_id, room);

CREATE TABLE room_messages (
    room TEXT NOT NULL,
    id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    -- Empty for the backend's own messages, and for those of an erased user.
    user_id TEXT NOT NULL,
    -- JSON, or NULL once deleted.
    data TEXT,
    sent_at BIGINT NOT NULL,
    -- A digest of the room, the sender and the sender's key.
    retry_key TEXT,
    PRIMARY KEY (room, id)
);
CREATE UNIQUE INDEX room_messages_by_key ON room_messages (retry_key) WHERE retry_key IS NOT NULL;
CREATE INDEX room_messages_by_user ON room_messages (user_id, room, id);
CREATE INDEX room_messages_deleted ON room_messages (room, id, user_id, data) WHERE data IS NULL;

CREATE TABLE room_changes (
    room TEXT NOT NULL,
    position BIGINT NOT NULL,
    -- The room's last message ID at the time.
    last_id BIGINT NOT NULL,
    -- Whom the event names, if anybody.
    user_id TEXT,
    -- The JSON that subscribers get.
    event TEXT NOT NULL,
    PRIMARY KEY (room, position)
);
CREATE INDEX room_changes_by_user ON room_changes (user_id);
