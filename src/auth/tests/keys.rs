use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::auth::{TokenError, TokenSettings, Verifier, sign};

struct Signer {
    header: Header,
    key: EncodingKey,
    public_pem: String,
}

impl Signer {
    fn new(algorithm: Algorithm, id: &str) -> Self {
        let (kind, read): (_, fn(&[u8]) -> _) = match algorithm {
            Algorithm::ES256 => (&rcgen::PKCS_ECDSA_P256_SHA256, EncodingKey::from_ec_pem),
            Algorithm::ES384 => (&rcgen::PKCS_ECDSA_P384_SHA384, EncodingKey::from_ec_pem),
            _ => (&rcgen::PKCS_RSA_SHA256, EncodingKey::from_rsa_pem),
        };
        let pair = KeyPair::generate_for(kind).unwrap();
        let mut header = Header::new(algorithm);
        header.kid = Some(id.into());
        Self {
            header,
            key: read(pair.serialize_pem().as_bytes()).unwrap(),
            public_pem: pair.public_key_pem(),
        }
    }

    fn token(&self) -> String {
        jsonwebtoken::encode(&self.header, &json!({"sub": "alice"}), &self.key).unwrap()
    }

    fn jwk(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.header.alg).unwrap();
        jwk.common.key_id = self.header.kid.clone();
        json!(jwk)
    }
}

#[test]
fn public_keys_verify_their_own_tokens_and_are_never_hmac_secrets() {
    for algorithm in [Algorithm::RS256, Algorithm::RS512, Algorithm::ES256, Algorithm::ES384] {
        let (signer, file) = (Signer::new(algorithm, ""), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, &signer.public_pem).unwrap();
        let settings = TokenSettings { public_key_files: vec![file.path().into()], ..Default::default() };
        let verifier = Verifier::new(settings, None).unwrap();
        assert_eq!(verifier.connection_now(&signer.token()).unwrap().unwrap().user, "alice");
        let confused = sign(&signer.public_pem, &json!({"sub": "alice"})).unwrap();
        for token in [confused, Signer::new(Algorithm::ES256, "").token()] {
            assert!(matches!(verifier.connection_now(&token), Some(Err(TokenError::Invalid(_)))));
        }
    }
}

/// An auth provider that is down while it has no keys.
#[derive(Default)]
struct Provider {
    keys: Vec<Value>,
    requests: usize,
}

async fn provider(jwks_refresh: Duration) -> (Arc<Mutex<Provider>>, Verifier) {
    let provider = Arc::new(Mutex::new(Provider::default()));
    let shared = provider.clone();
    let serve = async move || {
        let mut provider = shared.lock();
        provider.requests += 1;
        let status = if provider.keys.is_empty() { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        (status, json!({"keys": provider.keys}).to_string())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let jwks_url = Some(format!("http://{}/", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    (provider, Verifier::new(TokenSettings { jwks_url, jwks_refresh, ..Default::default() }, None).unwrap())
}

#[tokio::test]
async fn a_jwks_follows_rotation_and_outlives_its_provider() {
    let (provider, verifier) = provider(Duration::from_secs(600)).await;
    let (old, new) = (Signer::new(Algorithm::RS256, "old"), Signer::new(Algorithm::ES256, "new"));
    provider.lock().keys = vec![json!({"kty": "from the future"}), old.jwk()];
    assert_eq!(verifier.connection_now(&old.token()), None);
    assert!(verifier.connection(&old.token()).await.is_ok());

    provider.lock().keys.clear();
    assert_eq!(verifier.connection(&new.token()).await, Err(TokenError::Unavailable));
    assert!(verifier.connection_now(&old.token()).unwrap().is_ok());

    provider.lock().keys = vec![new.jwk()];
    assert!(verifier.connection(&new.token()).await.is_ok());

    let (withdrawn, before) = (old.token(), provider.lock().requests);
    let verdicts = futures_util::future::join_all((0..200).map(|_| verifier.connection(&withdrawn))).await;
    assert!(verdicts.iter().all(|verdict| matches!(verdict, Err(TokenError::Invalid(_)))));
    assert!(provider.lock().requests <= before + 2);
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_though_no_new_one_is_seen() {
    let (provider, verifier) = provider(Duration::from_millis(10)).await;
    let signer = Signer::new(Algorithm::ES256, "leaked");
    provider.lock().keys = vec![signer.jwk()];
    assert!(verifier.connection(&signer.token()).await.is_ok());
    provider.lock().keys = vec![Signer::new(Algorithm::ES256, "other").jwk()];
    let refused = async {
        while verifier.connection(&signer.token()).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), refused).await.unwrap();
}
