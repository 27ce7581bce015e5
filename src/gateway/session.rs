//! Commands that carry a token: connect, subscribe, and the refreshing of both.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::clock::{Expiry, Tick};
use super::connection::{Connecting, Phase};
use super::joining::{Origin, Route, too_many_subscriptions};
use super::worker::Worker;
use super::{Client, ConnectionId, Hub, meters};
use crate::auth::{ConnectionClaims, Grant, TokenError};
use crate::protocol::{
    Body, Close, ConnectRequest, ConnectResult, Error, ErrorCode, RefreshRequest, RefreshResult, Reply,
    SubRefreshRequest, SubRefreshResult, SubscribeRequest,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A server-side subscription that a connect asks for.
type Wish = (Route, SubscribeRequest, Grant);

impl Worker {
    pub fn connect(&mut self, id: ConnectionId, command: u32, mut request: ConnectRequest) {
        if let Some(close) = self.hub.shared.refusal() {
            return self.hub.close(id, &close);
        }
        // The request may have to wait for a key, and decoded it is many times its size on the wire.
        let limit = self.hub.shared.settings.max_subscriptions;
        if request.subs.len() > limit {
            return self.hub.refuse_connect(id, command, too_many_subscriptions(limit));
        }
        self.hub.connections[id.index()].phase = Phase::Connecting;
        let (verifier, token) = (self.hub.shared.verifier.clone(), std::mem::take(&mut request.token));
        self.verify(
            id,
            async move { verifier.connection(&token).await },
            move |worker, claims| match claims {
                Ok(claims) => worker.authenticated(id, command, request, claims),
                Err(TokenError::Expired) => {
                    worker.hub.refuse_connect(id, command, ErrorCode::TokenExpired.into())
                }
                Err(error @ TokenError::Unavailable) => {
                    worker.hub.refuse_connect(id, command, ErrorCode::Internal.because(error));
                }
                Err(TokenError::Missing) => worker.hub.close(id, &Close::BAD_REQUEST),
                Err(error) => worker.hub.close_for_token(id, error),
            },
        );
    }

    fn authenticated(
        &mut self,
        id: ConnectionId,
        command: u32,
        request: ConnectRequest,
        mut claims: ConnectionClaims,
    ) {
        let client = Arc::new(Client {
            connection: id,
            id: rand::random(),
            user: std::mem::take(&mut claims.user),
            conn_info: std::mem::take(&mut claims.info),
            encoding: self.hub.output.encoding(id.slot),
        });
        let expires_at = claims.expires_at;
        let wishes = match self.server_side(&client, request, claims) {
            Ok(wishes) => wishes,
            Err(error) => return self.hub.refuse_connect(id, command, error),
        };
        let hub = &mut self.hub;
        if !client.user.is_empty() {
            let key = hub.shared.census.user_key(&client.user);
            if !hub.shared.census.add_user(key, hub.shared.settings.max_connections_per_user) {
                return hub.close(id, &Close::CONNECTION_LIMIT);
            }
            hub.users.insert((key, id.slot));
        }
        let connection = &mut hub.connections[id.index()];
        connection.client = Some(client.clone());
        let connecting = Connecting { id: command, expires_at, subs: Default::default(), subs_bytes: 0 };
        connection.extras().connecting = Some(Box::new(connecting));
        for feature in &mut self.features {
            feature.connected(hub, &client);
        }

        // Keeps the reply back even if the first subscriptions are settled at once.
        hub.set_verifying(id, true);
        for (route, request, grant) in wishes {
            if let Err(error) = self.join(&client, Origin::Connect, route, request, grant) {
                self.hub.report_refusal(id, Origin::Connect, error);
            }
        }
        self.hub.set_verifying(id, false);
        self.hub.finish_connecting(id);
    }

    /// The token's channels, and those of the request that the client could subscribe to anyway.
    fn server_side(
        &self,
        client: &Client,
        mut request: ConnectRequest,
        claims: ConnectionClaims,
    ) -> Result<Vec<Wish>, Error> {
        let mut wishes = Vec::new();
        for (channel, grant) in claims.subs {
            let route = self.route(&channel).map_err(|error| Error {
                message: format!("{} (a channel in the token)", error.message),
                ..error
            })?;
            let position = request.subs.remove(&channel).unwrap_or_default();
            wishes.push((route, SubscribeRequest { channel, ..position }, grant));
        }
        for (channel, position) in request.subs {
            if let Some(route) = self.route(&channel).ok().filter(|route| route.is_open_to(client, &channel))
            {
                wishes.push((route, SubscribeRequest { channel, ..position }, Grant::default()));
            }
        }
        Ok(wishes)
    }

    pub fn subscribe(
        &mut self,
        client: &Arc<Client>,
        command: u32,
        mut request: SubscribeRequest,
    ) -> Result<(), Error> {
        request.check_supported()?;
        let route = self.route(&request.channel)?;
        let (origin, token) = (Origin::Command(command), std::mem::take(&mut request.token));
        if token.is_empty() || route.namespace.is_none() {
            if !route.is_open_to(client, &request.channel) {
                return Err(ErrorCode::PermissionDenied.into());
            }
            return self.join(client, origin, route, request, Grant::default());
        }
        self.with_grant(client, command, request.channel.clone(), token, move |worker, client, grant| {
            worker.join(client, origin, route, request, grant.ok_or(ErrorCode::TokenExpired)?)
        });
        Ok(())
    }

    pub fn refresh(&mut self, client: &Arc<Client>, command: u32, request: RefreshRequest) {
        let (verifier, client, id) = (self.hub.shared.verifier.clone(), client.clone(), client.connection);
        self.verify(id, async move { verifier.connection(&request.token).await }, move |worker, claims| {
            let hub = &mut worker.hub;
            match claims {
                Ok(claims) if claims.user == client.user => {
                    let Expiry { expires, ttl, .. } = hub.set_expiry(id, claims.expires_at);
                    let result = RefreshResult { expires, ttl, ..RefreshResult::default() };
                    hub.reply(id, command, Ok(Body::Refresh(result)));
                }
                Ok(_) => hub.close_for_token(id, TokenError::Mismatch),
                Err(TokenError::Expired) => hub.close(id, &Close::CONNECTION_EXPIRED),
                Err(error @ TokenError::Unavailable) => {
                    hub.reply(id, command, Err(ErrorCode::Internal.because(error)));
                }
                Err(error) => hub.close_for_token(id, error),
            }
        });
    }

    pub fn sub_refresh(
        &mut self,
        client: &Arc<Client>,
        command: u32,
        request: SubRefreshRequest,
    ) -> Result<(), Error> {
        let SubRefreshRequest { channel, token, kind } = request;
        let not_subscribed = || ErrorCode::PermissionDenied.because("not subscribed");
        self.hub
            .subscription(client.connection, &channel)
            .filter(|_| kind == 0)
            .ok_or_else(not_subscribed)?;
        self.with_grant(client, command, channel.clone(), token, move |worker, client, grant| {
            let (hub, id) = (&mut worker.hub, client.connection);
            // Temporary, so that the SDK fetches another token while the subscription runs out.
            let grant = grant.ok_or(Error { temporary: true, ..ErrorCode::TokenExpired.into() })?;
            let topic = hub.subscription(id, &channel).ok_or_else(not_subscribed)?;
            let Expiry { expires, ttl, deadline } =
                Expiry::new(grant.expires_at, hub.now, hub.shared.settings.expiry_grace);
            let connection = &mut hub.connections[id.index()];
            let mut terms = connection.take_terms(topic);
            (terms.expires_at, terms.chan_info) = (deadline, grant.info);
            connection.set_terms(topic, terms);
            hub.reply(id, command, Ok(Body::SubRefresh(SubRefreshResult { expires, ttl })));
            Ok(())
        });
        Ok(())
    }

    /// Verifies a subscription token, and gives `then` its grant, or `None` if it has expired.
    fn with_grant(
        &mut self,
        client: &Arc<Client>,
        command: u32,
        channel: String,
        token: String,
        then: impl FnOnce(&mut Self, &Arc<Client>, Option<Grant>) -> Result<(), Error> + Send + 'static,
    ) {
        let (verifier, holder, client) = (self.hub.shared.verifier.clone(), client.clone(), client.clone());
        let grant = async move { verifier.subscription(&token, &channel, &holder.user, &holder.id()).await };
        self.verify(client.connection, grant, move |worker, grant| {
            let outcome = match grant {
                Ok(grant) => then(worker, &client, Some(grant)),
                Err(TokenError::Expired) => then(worker, &client, None),
                Err(error @ TokenError::Mismatch) => {
                    return worker.hub.close_for_token(client.connection, error);
                }
                Err(error @ TokenError::Unavailable) => Err(ErrorCode::Internal.because(error)),
                Err(error) => Err(ErrorCode::PermissionDenied.because(error)),
            };
            if let Err(error) = outcome {
                worker.hub.reply(client.connection, command, Err(error));
            }
        });
    }

    /// Goes on at once, unless a key has to be fetched. Then the connection's later commands wait.
    fn verify<T: Send + 'static>(
        &mut self,
        id: ConnectionId,
        verdict: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let mut verdict = Box::pin(verdict);
        if let Some(verdict) = verdict.as_mut().now_or_never() {
            return then(self, verdict);
        }
        self.hub.set_verifying(id, true);
        let inbox = self.hub.inbox.clone();
        tokio::spawn(async move {
            let verdict = verdict.await;
            inbox.run(move |worker| {
                if worker.hub.connection(id).is_some() {
                    worker.hub.set_verifying(id, false);
                    worker.hub.unstall(id);
                    then(worker, verdict);
                }
            });
        });
    }
}

impl Hub {
    /// Sends the connect reply, if it is waiting and its last server-side subscription is settled.
    pub(super) fn finish_connecting(&mut self, id: ConnectionId) {
        let (now, interval) = (self.now, self.shared.settings.ping_interval);
        let Some(connection) = self.connection_mut(id) else { return };
        if connection.phase != Phase::Connecting || connection.is_verifying || connection.is_joining_any() {
            return;
        }
        let Some(connecting) = connection.extras().connecting.take() else { return };
        connection.tidy();
        connection.phase = Phase::Open;
        connection.deadline = Tick::NEVER;
        // Spreads the pings of clients that connected together.
        connection.ping_at = now + interval.mul_f32(rand::random_range(0.5..1.0));

        let client = connection.client.as_ref().map(|client| client.id()).unwrap_or_default();
        let Expiry { expires, ttl, .. } = self.set_expiry(id, connecting.expires_at);
        let result = ConnectResult {
            client,
            version: VERSION.into(),
            expires,
            ttl,
            subs: connecting.subs,
            ping: (interval + Duration::from_millis(999)).as_secs() as u32,
            pong: true,

            ..ConnectResult::default()
        };
        self.answer_connect(id, &Reply::new(connecting.id, Body::Connect(result)));
    }

    fn refuse_connect(&mut self, id: ConnectionId, command: u32, error: Error) {
        meters::command_failed(&error);
        self.connections[id.index()].phase = Phase::Refused;
        self.answer_connect(id, &Reply::error(command, error));
    }

    fn answer_connect(&mut self, id: ConnectionId, reply: &Reply) {
        match self.encode(id, reply) {
            Ok(bytes) => self.output.uncork(id.slot, bytes),
            Err(_) => self.close(id, &Close::INAPPROPRIATE_PROTOCOL),
        }
        self.unstall(id);
    }

    fn close_for_token(&mut self, id: ConnectionId, error: TokenError) {
        tracing::debug!("invalid token: {error}");
        self.close(id, &Close::INVALID_TOKEN);
    }

    fn set_expiry(&mut self, id: ConnectionId, unix_seconds: Option<u64>) -> Expiry {
        let expiry = Expiry::new(unix_seconds, self.now, self.shared.settings.expiry_grace);
        self.connections[id.index()].expires_at = expiry.deadline;
        expiry
    }

    fn set_verifying(&mut self, id: ConnectionId, is_verifying: bool) {
        if let Some(connection) = self.connection_mut(id) {
            connection.is_verifying = is_verifying;
        }
    }
}
