use std::collections::BTreeMap;

use crate::auth::{Namespace, Namespaces};

fn namespace(toml: &str) -> Namespace {
    toml::from_str(toml).unwrap()
}

#[test]
fn names_resolve_to_their_namespace_or_are_refused() {
    let named = BTreeMap::from([("feed".to_owned(), namespace("presence = true"))]);
    let namespaces = Namespaces::new(Namespace::default(), named).unwrap();
    let is_feed = |channel: &str| namespaces.resolve(channel).map(|it| it.presence).map_err(|it| it.code);
    for channel in ["feed:a", "feed:a:b", "$feed:a", "feed:~a"] {
        assert_eq!(is_feed(channel), Ok(true), "{channel}");
    }
    assert_eq!(is_feed("feed"), Ok(false));
    assert_eq!(is_feed(&"a".repeat(255)), Ok(false));
    for channel in ["", "caf\u{e9}", "a\nb", &"a".repeat(256)] {
        assert_eq!(is_feed(channel), Err(107), "{channel}");
    }
    for channel in ["other:a", ":a"] {
        assert_eq!(is_feed(channel), Err(102), "{channel}");
    }
    for channel in ["~control", "~location:a", "nearby", "nearby:everyone", "presence", "inbox", "room:1"] {
        assert_eq!(is_feed(channel), Err(103), "{channel}");
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (name, toml) in
        [("room", ""), ("~x", ""), ("a:b", ""), ("a", "history_size = 1"), ("a", "history_ttl = '1m'")]
    {
        let error =
            Namespaces::new(Namespace::default(), [(name.into(), namespace(toml))].into()).unwrap_err();
        assert_eq!(error.to_string(), format!("[namespaces.{name}]"));
    }
}

#[test]
fn by_default_a_client_may_do_nothing() {
    let closed = Namespace::default();
    assert!(!closed.may_subscribe("alice", "alice"));
    assert!(!closed.may_publish("alice", "alice", true));
    assert!(!closed.may_read_history("alice", "alice", false));
    assert!(!closed.may_read_presence("alice", "alice", false));
}

#[test]
fn the_anonymous_user_is_neither_authenticated_nor_an_owner() {
    for rule in ["owner", "authenticated"] {
        let rules = namespace(&format!("subscribe = '{rule}'\npublish = '{rule}'"));
        assert!(rules.may_subscribe("feed:a", "a") && rules.may_publish("feed:a", "a", false));
        assert!(!rules.may_subscribe("feed:", "") && !rules.may_publish("feed:", "", true));
        assert_eq!(rules.may_publish("feed:x:a", "a", true), rule == "authenticated");
    }
    assert!(namespace("subscribe = 'anyone'").may_subscribe("news", ""));
}

#[test]
fn private_and_user_limited_names_outrank_wide_rules() {
    let wide = namespace("subscribe = 'anyone'\npublish = 'authenticated'\nuser_limited = true");
    for (channel, user) in [("$a", "1"), ("a#1,2", "3"), ("a#1,2", "1,2"), ("a#3#1", "3"), ("a#1,", "")] {
        assert!(!wide.may_subscribe(channel, user), "{channel} {user}");
        assert!(!wide.may_publish(channel, user, false), "{channel} {user}");
    }
    assert!(wide.may_publish("a#1,2", "2", false) && wide.may_publish("$a", "1", true));
    assert!(namespace("user_limited = true").may_subscribe("a#1,2", "2"));
    assert!(!Namespace::default().may_subscribe("a#1,2", "2"));
}
