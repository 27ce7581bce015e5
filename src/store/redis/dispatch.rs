//! Sends everything that is waiting as one pipeline per server.
//!
//! The `redis` crate's cluster client cannot pipeline across slots, and sends a command again when its
//! answer is lost, which would double an append. Here a command is resent only if a server declined it.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::cluster_routing::Slot;
use redis::{Cmd, ServerError, ServerErrorKind, Value};
use tokio::sync::{mpsc, oneshot};

use super::Script;
use super::servers::{Server, Servers, address};
use crate::store::StoreError;

const BATCH: usize = 512;
const MAX_RESENDS: u8 = 3;

pub(super) struct Request {
    pub command: Cmd,
    pub script: Option<&'static Script>,
    /// `None` outside a cluster.
    pub slot: Option<Slot>,
    pub reply: oneshot::Sender<Result<Value, StoreError>>,
}

struct Attempt {
    request: Request,
    /// Where a server told us to go instead.
    redirect: Option<Arc<str>>,
    /// The slot is moving, and the new owner takes the command only after `ASKING`.
    asking: bool,
    resends: u8,
}

/// Runs until every handle is gone. A batch is settled before the next starts, which keeps each key's order.
pub(super) async fn run(servers: &Servers, mut queue: mpsc::Receiver<Request>) {
    let mut requests = Vec::new();
    while queue.recv_many(&mut requests, BATCH).await > 0 {
        let mut attempts: Vec<_> = requests
            .drain(..)
            .map(|request| Attempt { request, redirect: None, asking: false, resends: 0 })
            .collect();
        while !attempts.is_empty() {
            let groups = by_server(servers, attempts).await;
            let declined = join_all(groups.into_iter().map(|(server, group)| send(servers, server, group)));
            attempts = declined.await.into_iter().flatten().collect();
        }
    }
}

async fn by_server(servers: &Servers, attempts: Vec<Attempt>) -> Vec<(Arc<Server>, Vec<Attempt>)> {
    let mut groups: Vec<(Arc<Server>, Vec<Attempt>)> = Vec::new();
    let mut unreachable = None;
    for attempt in attempts {
        let server = match (&attempt.redirect, &unreachable) {
            (None, _) => servers.for_slot(attempt.request.slot),
            // One connection timeout for the batch, not one for each command.
            (Some(_), Some(error)) => Err(StoreError::clone(error)),
            (Some(address), None) => {
                servers.redirected_to(address).await.inspect_err(|error| unreachable = Some(error.clone()))
            }
        };
        match server {
            Ok(server) => match groups.iter_mut().find(|(other, _)| Arc::ptr_eq(other, &server)) {
                Some((_, group)) => group.push(attempt),
                None => groups.push((server, vec![attempt])),
            },
            Err(error) => _ = attempt.request.reply.send(Err(error)),
        }
    }
    groups
}

/// Answers what it can, and returns the attempts that the server declined to run.
async fn send(servers: &Servers, server: Arc<Server>, mut attempts: Vec<Attempt>) -> Vec<Attempt> {
    let mut pipeline = redis::Pipeline::with_capacity(attempts.len());
    let mut places = Vec::with_capacity(attempts.len());
    for attempt in &mut attempts {
        if let Some(script) = attempt.request.script
            && server.scripts.lock().insert(script.hash())
        {
            pipeline.cmd("SCRIPT").arg("LOAD").arg(script.source);
        }
        if attempt.asking {
            pipeline.cmd("ASKING");
        }
        places.push(pipeline.len());
        pipeline.add_command(attempt.request.command.take());
    }
    let mut replies = match server.connection.clone().send_packed_commands(&pipeline, 0, pipeline.len()).await
    {
        Ok(replies) => replies,
        Err(error) => {
            let error = servers.lose(&server, error);
            attempts.into_iter().for_each(|attempt| _ = attempt.request.reply.send(Err(error.clone())));
            return Vec::new();
        }
    };
    let mut declined = Vec::new();
    let commands: Vec<_> = pipeline.cmd_iter().collect();
    for (mut attempt, place) in attempts.into_iter().zip(places) {
        match std::mem::take(&mut replies[place]) {
            Value::ServerError(error) if attempt.prepare_resend(&server, &error) => {
                attempt.request.command = commands[place].clone();
                declined.push(attempt);
            }
            // The server has become a replica; its name or its sentinels lead to the new primary.
            Value::ServerError(error) if error.kind() == Some(ServerErrorKind::ReadOnly) => {
                _ = attempt.request.reply.send(Err(servers.lose(&server, error)));
            }
            Value::ServerError(error) => {
                _ = attempt
                    .request
                    .reply
                    .send(Err(StoreError::Redis(format!("{}: {error}", server.address))));
            }
            reply => _ = attempt.request.reply.send(Ok(reply)),
        }
    }
    declined
}

impl Attempt {
    /// True if `error` proves that the command did not run, and says how it can.
    fn prepare_resend(&mut self, server: &Server, error: &ServerError) -> bool {
        match error.kind() {
            Some(ServerErrorKind::NoScript) => server.scripts.lock().clear(),
            Some(kind @ (ServerErrorKind::Moved | ServerErrorKind::Ask)) if self.request.slot.is_some() => {
                let Some((host, port)) = redirection(error) else { return false };
                self.redirect = Some(address(host, port, &server.address));
                self.asking = kind == ServerErrorKind::Ask;
            }
            _ => return false,
        }
        self.resends += 1;
        self.resends <= MAX_RESENDS
    }
}

/// The host and port in `MOVED 3999 10.0.0.1:6381`.
fn redirection(error: &ServerError) -> Option<(&str, u16)> {
    let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}
