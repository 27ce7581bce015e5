CREATE TRIGGER presence_user_made AFTER INSERT ON users
BEGIN INSERT INTO presence_changes (user_id) VALUES (NEW.id); END;

CREATE TRIGGER presence_user_changed AFTER UPDATE OF version ON users
BEGIN INSERT INTO presence_changes (user_id) VALUES (NEW.id); END;
