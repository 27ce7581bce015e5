//! The Centrifugo client protocol, which ringway speaks.

mod json;
mod protobuf;

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{Dialect, Heard, Position, Stamp};

/// An RPC's method and data.
pub type Call = (&'static str, Value);

/// Lets a feature's calls and publications stand in for plain ones. It runs over JSON.
pub trait Workload: Send + Sync {
    /// Calls that a user makes on connecting, before it subscribes.
    fn greeting(&self, _user: usize) -> Vec<Call> {
        Vec::new()
    }

    /// The one channel that carries all that a user follows, if the feature has such a view.
    fn view(&self) -> Option<&str> {
        None
    }

    /// The RPC method that publishes.
    fn method(&self) -> &str;

    /// Appends that call's JSON data, from which the stamp must be recoverable.
    fn write(&self, channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>);

    /// Finds the stamp in the JSON text of one whole push, without parsing it.
    fn stamp(&self, push: &[u8]) -> Option<Stamp> {
        Stamp::find(push)
    }
}

/// Logs each user in with an HS256 token.
pub struct Centrifugo {
    token_secret: String,
    encoding: Encoding,
}

enum Encoding {
    Json(Option<Box<dyn Workload>>),
    Protobuf,
}

impl Centrifugo {
    pub fn json(token_secret: &str) -> Self {
        Self { token_secret: token_secret.into(), encoding: Encoding::Json(None) }
    }

    pub fn protobuf(token_secret: &str) -> Self {
        Self { token_secret: token_secret.into(), encoding: Encoding::Protobuf }
    }

    pub fn feature(token_secret: &str, workload: impl Workload + 'static) -> Self {
        Self { token_secret: token_secret.into(), encoding: Encoding::Json(Some(Box::new(workload))) }
    }

    fn view(&self) -> Option<&str> {
        match &self.encoding {
            Encoding::Json(Some(workload)) => workload.view(),
            _ => None,
        }
    }

    fn token(&self, user: usize) -> String {
        let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_hours(24);
        let claims = json!({"sub": user.to_string(), "exp": expiry.as_secs()});
        ringway::auth::sign(&self.token_secret, &claims).expect("HS256 takes any secret")
    }
}

impl Dialect for Centrifugo {
    fn subprotocol(&self) -> Option<&str> {
        self.is_binary().then_some("centrifuge-protobuf")
    }

    fn is_binary(&self) -> bool {
        matches!(self.encoding, Encoding::Protobuf)
    }

    fn confirms_publishes(&self) -> bool {
        true
    }

    fn subscribes_at_once(&self) -> bool {
        self.view().is_some()
    }

    fn greet(&self, user: usize, out: &mut Vec<u8>) -> u32 {
        match &self.encoding {
            Encoding::Json(workload) => {
                let calls = workload.as_ref().map(|workload| workload.greeting(user)).unwrap_or_default();
                json::greet(&self.token(user), &calls, out);
                1 + calls.len() as u32
            }
            Encoding::Protobuf => {
                protobuf::greet(self.token(user), out);
                1
            }
        }
    }

    fn subscribe(&self, id: u32, channels: &[&str], since: Option<Position>, out: &mut Vec<u8>) {
        let channel = self.view().unwrap_or(channels[0]);
        match self.encoding {
            Encoding::Json(_) => json::subscribe(id, channel, since, out),
            Encoding::Protobuf => protobuf::subscribe(id, channel, since, out),
        }
    }

    fn unsubscribe(&self, id: u32, channel: &str, out: &mut Vec<u8>) {
        match self.encoding {
            Encoding::Json(_) => json::unsubscribe(id, channel, out),
            Encoding::Protobuf => protobuf::unsubscribe(id, channel, out),
        }
    }

    fn publish(&self, id: u32, channel: &str, stamp: Stamp, size: usize, out: &mut Vec<u8>) {
        match &self.encoding {
            Encoding::Json(workload) => json::publish(workload.as_deref(), id, channel, stamp, size, out),
            Encoding::Protobuf => protobuf::publish(id, channel, stamp, size, out),
        }
    }

    fn read(&self, message: &[u8], heard: &mut Vec<Heard>) {
        match &self.encoding {
            Encoding::Json(workload) => json::read(workload.as_deref(), message, heard),
            Encoding::Protobuf => protobuf::read(message, heard),
        }
    }
}

fn failed(id: u32, code: u32, message: &str, temporary: bool) -> Heard {
    Heard::Failed { id, error: format!("{code} {message}").into(), temporary }
}

fn unsubscribed(channel: &str, code: u32) -> Heard {
    Heard::Unsubscribed { channel: channel.into(), resubscribe: code >= 2500 }
}
