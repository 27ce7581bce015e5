CREATE FUNCTION presence_note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO presence_changes (user_id) VALUES (NEW.id); RETURN NULL; END
$$;

CREATE TRIGGER presence_user_changed AFTER INSERT OR UPDATE OF version ON users
FOR EACH ROW EXECUTE FUNCTION presence_note_change();
