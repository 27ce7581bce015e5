use jsonwebtoken::get_current_timestamp as now;
use serde_json::{Value, json};

use crate::auth::{ConnectionClaims, TokenError, Verifier, sign};

const SECRET: &str = "a secret of thirty-two bytes, ok";

fn verifier(settings: &str) -> Verifier {
    Verifier::new(toml::from_str(settings).unwrap(), Some(SECRET)).unwrap()
}

fn connect(settings: &str, claims: Value) -> Result<ConnectionClaims, TokenError> {
    verifier(settings).connection_now(&sign(SECRET, &claims).unwrap()).unwrap()
}

fn is_invalid<T>(verdict: Result<T, TokenError>) -> bool {
    matches!(verdict, Err(TokenError::Invalid(_)))
}

#[test]
fn only_a_token_signed_with_the_secret_is_good() {
    assert_eq!(connect("", json!({"sub": "alice", "aud": "any"})).unwrap().user, "alice");
    let forged = sign("another secret, of the same size", &json!({"sub": "alice", "exp": 1})).unwrap();
    let unsigned = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbGljZSJ9.";
    for token in [&forged, unsigned, "a.b.c", "\u{0}"] {
        assert!(is_invalid(verifier("").connection_now(token).unwrap()), "{token}");
    }
}

#[test]
fn a_user_id_that_the_database_cannot_hold_is_refused() {
    assert!(is_invalid(connect("", json!({"sub": "ali\0ce"}))));
}

#[test]
fn anonymous_access_is_off_until_turned_on() {
    assert_eq!(verifier("").connection_now(""), Some(Err(TokenError::Missing)));
    assert_eq!(verifier("allow_anonymous = true").connection_now(""), Some(Ok(Default::default())));
    for claims in [json!({}), json!({"sub": ""}), json!({"sub": null})] {
        assert!(is_invalid(connect("", claims.clone())));
        assert_eq!(connect("allow_anonymous = true", claims).unwrap().user, "");
    }
}

#[test]
fn times_bound_the_token_and_the_connection() {
    let (past, soon, later) = (now() - 1, now() + 100, now() + 200);
    let expiry = |mut claims: Value| {
        claims["sub"] = "a".into();
        connect("", claims).map(|claims| claims.expires_at)
    };
    assert_eq!(expiry(json!({})), Ok(None));
    assert_eq!(expiry(json!({"exp": soon as f64 + 0.5, "nbf": now() + 2})), Ok(Some(soon)));
    assert_eq!(expiry(json!({"exp": soon, "expire_at": later})), Ok(Some(later)));
    assert_eq!(expiry(json!({"exp": soon, "expire_at": 0})), Ok(None));
    for claims in [json!({"exp": past, "expire_at": 0}), json!({"expire_at": past}), json!({"nbf": soon})] {
        assert_eq!(expiry(claims), Err(TokenError::Expired));
    }
    assert!(is_invalid(expiry(json!({"exp": "never"}))));
}

#[test]
fn a_providers_issuer_audience_and_user_claim_are_honoured() {
    let settings = "issuer = 'idp'\naudience = 'app'\nuser_claim = 'uid'";
    let good = json!({"iss": "idp", "aud": ["other", "app"], "sub": "opaque", "uid": 42});
    assert_eq!(connect(settings, good.clone()).unwrap().user, "42");
    for claim in ["iss", "aud", "uid"] {
        for wrong in [Value::Null, json!(["wrong"])] {
            let mut claims = good.clone();
            claims[claim] = wrong;
            assert!(is_invalid(connect(settings, claims)), "{claim}");
        }
    }
}

#[test]
fn info_and_server_side_subscriptions_are_read() {
    let claims = connect("", json!({"sub": "a", "info": {"n": 1}, "channels": ["x"]})).unwrap();
    assert_eq!(claims.info, r#"{"n":1}"#);
    assert!(claims.subs.keys().eq(["x"]));
    let subs = json!({"y": {"b64data": "WzEsCjJd", "override": {"presence": {"value": true}}}});
    let claims = connect("", json!({"sub": "a", "channels": ["x"], "subs": subs})).unwrap();
    assert!(claims.subs.keys().eq(["y"]));
    assert_eq!(claims.subs["y"].data, "[1,2]");
    assert!(claims.subs["y"].overrides.presence.unwrap().value);
    assert!(is_invalid(connect("", json!({"sub": "a", "b64info": "/w=="}))));
}

#[test]
fn a_subscription_token_serves_one_channel_and_user() {
    let subscribe = |claims| {
        verifier("").subscription_now(&sign(SECRET, &claims).unwrap(), "news", "alice", "c1").unwrap()
    };
    assert_eq!(subscribe(json!({"sub": "alice", "channel": "news", "info": 1})).unwrap().info, "1");
    for claims in [
        json!({"sub": "bob", "channel": "news"}),
        json!({"channel": "news"}),
        json!({"sub": "alice", "channel": "other"}),
        json!({"sub": "alice", "channel": "news", "client": "c2"}),
    ] {
        assert_eq!(subscribe(claims), Err(TokenError::Mismatch));
    }
    assert!(is_invalid(subscribe(json!({"sub": "alice"}))));
    assert!(is_invalid(connect("", json!({"sub": "alice", "channel": "news"}))));
}
