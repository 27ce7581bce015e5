CREATE FUNCTION note_user_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO user_changes (user_id) VALUES (NEW.id); RETURN NULL; END
$$;

CREATE TRIGGER user_changed AFTER INSERT OR UPDATE OF version ON users
FOR EACH ROW EXECUTE FUNCTION note_user_change();
