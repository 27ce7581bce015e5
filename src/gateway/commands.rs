//! Runs one command: publish, the calls that features answer, and the choice between all of them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use super::clock::Tick;
use super::connection::Phase;
use super::inbox::Mail;
use super::joining::check_encoding;
use super::worker::Worker;
use super::{Answer, Client, ConnectionId, Envelope, Feature, Hub, publish_error};
use crate::auth::Namespace;
use crate::protocol::{
    Body, Close, Command, Data, Empty, Error, ErrorCode, HistoryRequest, Publication, PublishRequest,
    Request, RpcRequest,
};
use crate::router::PublishError;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

impl Worker {
    pub fn run_command(&mut self, id: ConnectionId, command: Command) {
        let connection = &mut self.hub.connections[id.index()];
        if command.is_pong() && connection.phase == Phase::Open {
            connection.deadline = Tick::NEVER;
            return;
        }
        let Command { id: command, request } = command;
        if let Some(request) = &request {
            self.hub.meters.command(request);
        }
        match (connection.phase, request, connection.client.clone()) {
            (Phase::Refused, ..) => {}
            (Phase::Fresh, Some(Request::Connect(request)), _) if command != 0 => {
                self.connect(id, command, request)
            }
            (Phase::Open, Some(request), Some(client)) => {
                if let Err(error) = self.serve(&client, command, request) {
                    self.hub.reply(id, command, Err(error));
                }
            }
            _ => self.hub.close(id, &Close::BAD_REQUEST),
        }
    }

    fn serve(&mut self, client: &Arc<Client>, command: u32, request: Request) -> Result<(), Error> {
        let id = client.connection;
        match request {
            Request::Publish(request) => self.publish(client, command, request)?,
            Request::Rpc(request) => self.rpc(client, command, &request)?,
            Request::Subscribe(request) => self.subscribe(client, command, request)?,
            Request::Unsubscribe(request) => {
                if let Some(topic) = self.hub.subscription(id, &request.channel) {
                    self.hub.release(id, topic);
                }
                self.hub.reply(id, command, Ok(Body::Unsubscribe(Empty {})));
            }
            Request::History(request) => self.history(client, command, &request)?,
            Request::Presence(request) => {
                self.check_presence(client, &request.channel)?;
                let answer = self.ask(|feature| feature.presence(&request.channel))?;
                self.hub.answer(id, command, answer, Body::Presence);
            }
            Request::PresenceStats(request) => {
                self.check_presence(client, &request.channel)?;
                let answer = self.ask(|feature| feature.presence_stats(&request.channel))?;
                self.hub.answer(id, command, answer, Body::PresenceStats);
            }
            Request::Refresh(request) => self.refresh(client, command, request),
            Request::SubRefresh(request) => self.sub_refresh(client, command, request)?,
            Request::Send(_) => self.hub.close(id, &Close::NOT_AVAILABLE),
            Request::Connect(_) => self.hub.close(id, &Close::BAD_REQUEST),
        }
        Ok(())
    }

    fn publish(&mut self, client: &Client, command: u32, request: PublishRequest) -> Result<(), Error> {
        let (PublishRequest { channel, data, kind }, id) = (request, client.connection);
        let route = self.route(&channel)?;
        let hub = &mut self.hub;
        let topic = hub.subscription(id, &channel);
        let namespace = (route.namespace)
            .filter(|namespace| kind == 0 && namespace.may_publish(&channel, &client.user, topic.is_some()))
            .ok_or(ErrorCode::PermissionDenied)?;
        hub.shared.check_payload_size(&data)?;
        let data = if namespace.binary { data } else { client.encoding.json_payload(data)? };
        let terms = topic.and_then(|topic| hub.connections[id.index()].terms(topic));
        let info = client.info(terms.map_or_else(Bytes::new, |terms| terms.chan_info.clone()));
        let publication = Publication { data, info: Some(info), ..Publication::default() };

        let owner = route.source.owner().map(|owner| &mut self.features[owner]);
        if let Some(answer) = owner.and_then(|feature| feature.publish(&channel, &namespace, &publication)) {
            hub.answer(id, command, answer, |()| Body::Publish(Empty {}));
            return Ok(());
        }
        let message = Envelope::publication(publication).checked(!namespace.binary).into_message();
        let inbox = hub.inbox.clone();
        hub.shared.router.publish_with(&channel, message, move |outcome| {
            inbox.post(Mail::Published(id, command, outcome));
        });
        Ok(())
    }

    fn rpc(&mut self, client: &Arc<Client>, command: u32, request: &RpcRequest) -> Result<(), Error> {
        let (RpcRequest { method, data }, hub) = (request, &mut self.hub);
        if !data.is_empty() {
            hub.shared.check_payload_size(data)?;
        }
        let answer = self.features.iter_mut().find_map(|feature| feature.rpc(hub, client, method, data));
        hub.answer(client.connection, command, answer.ok_or(ErrorCode::MethodNotFound)?, |data| {
            Body::Rpc(Data { data })
        });
        Ok(())
    }

    fn history(&mut self, client: &Client, command: u32, request: &HistoryRequest) -> Result<(), Error> {
        let namespace =
            self.readable(client, &request.channel, Namespace::has_history, Namespace::may_read_history)?;
        check_encoding(&namespace, client)?;
        let answer = self.ask(|feature| feature.history(request, &namespace))?;
        self.hub.answer(client.connection, command, answer, Body::History);
        Ok(())
    }

    fn check_presence(&self, client: &Client, channel: &str) -> Result<(), Error> {
        self.readable(client, channel, |namespace| namespace.presence, Namespace::may_read_presence).map(drop)
    }

    /// The channel's namespace, if it has the thing that is asked for and the client may read it.
    fn readable(
        &self,
        client: &Client,
        channel: &str,
        has: fn(&Namespace) -> bool,
        may_read: fn(&Namespace, &str, &str, bool) -> bool,
    ) -> Result<Arc<Namespace>, Error> {
        let namespace = self.hub.shared.namespaces.resolve(channel)?;
        if !has(namespace) {
            return Err(ErrorCode::NotAvailable.into());
        }
        let is_subscribed = self.hub.subscription(client.connection, channel).is_some();
        if !may_read(namespace, channel, &client.user, is_subscribed) {
            return Err(ErrorCode::PermissionDenied.into());
        }
        Ok(namespace.clone())
    }

    fn ask<T>(&mut self, mut question: impl FnMut(&mut dyn Feature) -> Option<T>) -> Result<T, ErrorCode> {
        self.features.iter_mut().find_map(|feature| question(&mut **feature)).ok_or(ErrorCode::NotAvailable)
    }
}

impl Hub {
    pub(super) fn published(&mut self, id: ConnectionId, command: u32, outcome: Result<(), PublishError>) {
        match outcome {
            Ok(()) if self.connection(id).is_some() => {
                let mut bytes = Vec::with_capacity(32);
                self.output.encoding(id.slot).encode_publish_reply(command, &mut bytes);
                self.output.send(id.slot, bytes);
            }
            Ok(()) => {}
            Err(error) => self.reply(id, command, Err(publish_error(error))),
        }
    }

    fn answer<T: 'static>(&mut self, id: ConnectionId, command: u32, answer: Answer<T>, body: fn(T) -> Body) {
        let future = match answer {
            Answer::Now(outcome) => return self.reply(id, command, outcome.map(body)),
            Answer::Later(future) => AssertUnwindSafe(future).catch_unwind(),
        };
        if let Some(connection) = self.connection_mut(id) {
            connection.calls += 1;
        }
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            let outcome = match tokio::time::timeout(CALL_TIMEOUT, future).await {
                Ok(Ok(outcome)) => outcome.map(body),
                Ok(Err(_panic)) => Err(ErrorCode::Internal.into()),
                Err(_) => Err(ErrorCode::Internal.because("the call timed out")),
            };
            inbox.run(move |worker| {
                if let Some(connection) = worker.hub.connection_mut(id) {
                    connection.calls -= 1;
                    worker.hub.unstall(id);
                    worker.hub.reply(id, command, outcome);
                }
            });
        });
    }
}
