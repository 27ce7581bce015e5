CREATE TABLE presence_hidden (user_id TEXT PRIMARY KEY);
