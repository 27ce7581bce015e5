//! `subscribe`, `unsubscribe` and `disconnect`: orders about a user's connections on every node.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::{Methods, parse};
use crate::auth::Grant;
use crate::features::users::UserId;
use crate::gateway::{Audience, Gateway};
use crate::protocol::{Close, ErrorCode, StreamPosition};

/// The parameters of all three methods.
#[derive(Deserialize)]
struct Order {
    user: UserId,
    client: Option<String>,
    whitelist: Option<Vec<String>>,
    #[serde(default)]
    channel: String,
    expire_at: Option<u64>,
    recover_since: Option<StreamPosition>,
    disconnect: Option<Disconnect>,
}

#[derive(Deserialize)]
struct Disconnect {
    code: Option<u16>,
    reason: Option<String>,
}

impl Order {
    fn audience(&self) -> Audience {
        Audience {
            user: self.user.0.clone(),
            client: self.client.clone().filter(|client| !client.is_empty()),
            except: self.whitelist.clone().unwrap_or_default(),
        }
    }
}

pub fn methods(gateway: &Gateway, methods: &mut Methods) {
    methods.add_with(gateway, "subscribe", async |gateway, params: Box<RawValue>| {
        let order: Order = parse(&params)?;
        let expires_at = order.expire_at.filter(|&at| at != 0);
        if expires_at.is_some_and(|at| at <= jsonwebtoken::get_current_timestamp()) {
            return Err(ErrorCode::BadRequest.because("expire_at has passed"));
        }
        let grant = Grant::from_json(params.get().as_bytes(), expires_at)?;
        gateway.subscribe_user(order.audience(), &order.channel, grant, order.recover_since).await
    });
    methods.add_with(gateway, "unsubscribe", async |gateway, order: Order| {
        gateway.unsubscribe_user(order.audience(), &order.channel).await
    });
    methods.add_with(gateway, "disconnect", async |gateway, order: Order| {
        let (audience, mut close) = (order.audience(), Close::FORCE_DISCONNECT);
        if let Some(Disconnect { code, reason }) = order.disconnect {
            close.code = code.filter(|&code| code != 0).unwrap_or(close.code);
            close.reason = reason.filter(|reason| !reason.is_empty()).map_or(close.reason, Into::into);
        }
        gateway.disconnect_user(audience, close).await
    });
}
