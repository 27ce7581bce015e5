CREATE TRIGGER user_made AFTER INSERT ON users
BEGIN INSERT INTO user_changes (user_id) VALUES (NEW.id); END;

CREATE TRIGGER user_changed AFTER UPDATE OF version ON users
BEGIN INSERT INTO user_changes (user_id) VALUES (NEW.id); END;
