//! A WebSocket client for tests. Commands and replies are JSON values in either encoding.
//!
//! It reads only while a method waits, so an unused client is a reader that has stopped.

use std::collections::VecDeque;

use futures_util::{SinkExt, StreamExt};
use ringway::local::{Cluster, Node};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use super::{protobuf, soon};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    pub const BOTH: [Self; 2] = [Self::Json, Self::Protobuf];
}

/// How a connection ended. The code is 1006 if there was no close frame.
#[derive(Clone, Debug, PartialEq)]
pub struct Closed {
    pub code: u16,
    pub reason: String,
}

pub struct Client {
    /// For frames that the methods below will not send.
    pub socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// The result of `connect`.
    pub connected: Value,
    encoding: Encoding,
    last_id: u64,
    unread: VecDeque<Value>,
    closed: Option<Closed>,
}

impl Client {
    /// Opens a socket and sends nothing.
    pub async fn open(node: &Node, encoding: Encoding) -> Self {
        Self::open_url(&node.websocket_url(), encoding).await
    }

    pub async fn open_url(url: &str, encoding: Encoding) -> Self {
        let mut request = url.into_client_request().unwrap();
        if encoding == Encoding::Protobuf {
            request.headers_mut().insert("Sec-WebSocket-Protocol", "centrifuge-protobuf".parse().unwrap());
        }
        let (socket, _) =
            soon("the handshake", connect_async_with_config(request, None, true)).await.unwrap();
        Self { socket, connected: Value::Null, encoding, last_id: 0, unread: VecDeque::new(), closed: None }
    }

    pub async fn connect(node: &Node, encoding: Encoding, token: &str) -> Self {
        let mut client = Self::open(node, encoding).await;
        client.connected = client.call("connect", json!({"token": token})).await.unwrap();
        client
    }

    /// Connects `user`, in JSON, to the node at index `node`.
    pub async fn user(cluster: &Cluster, node: usize, user: &str) -> Self {
        Self::connect(&cluster.nodes[node], Encoding::Json, &cluster.token(user)).await
    }

    /// Sends these commands, as they are, in one message. A closed socket shows on the next read.
    pub async fn send_all(&mut self, commands: &[Value]) {
        let message = match self.encoding {
            Encoding::Json => {
                Message::text(commands.iter().map(Value::to_string).collect::<Vec<_>>().join("\n"))
            }
            Encoding::Protobuf => {
                Message::binary(commands.iter().flat_map(protobuf::encode_command).collect::<Vec<_>>())
            }
        };
        let _ = self.socket.send(message).await;
    }

    /// Sends a command without waiting, and returns its ID.
    pub async fn send(&mut self, method: &str, request: Value) -> u64 {
        self.last_id += 1;
        self.send_all(&[json!({"id": self.last_id, method: request})]).await;
        self.last_id
    }

    /// The whole reply to the command with this ID.
    pub async fn reply(&mut self, id: u64) -> Value {
        self.expect(&format!("reply {id}"), |reply| reply["id"] == id).await
    }

    /// The result, or the error as `{code, message, temporary}`.
    pub async fn call(&mut self, method: &str, request: Value) -> Result<Value, Value> {
        let id = self.send(method, request).await;
        let reply = self.reply(id).await;
        reply.get(method).cloned().ok_or_else(|| reply["error"].clone())
    }

    /// The error code of a call that must fail.
    pub async fn refused(&mut self, method: &str, request: Value) -> u64 {
        self.call(method, request).await.unwrap_err()["code"].as_u64().unwrap()
    }

    pub async fn subscribe(&mut self, channel: &str) -> Value {
        self.call("subscribe", json!({"channel": channel})).await.unwrap()
    }

    pub async fn publish(&mut self, channel: &str, data: Value) {
        self.call("publish", json!({"channel": channel, "data": data})).await.unwrap();
    }

    /// The data of an RPC's result, or its error.
    pub async fn rpc(&mut self, method: &str, data: Value) -> Result<Value, Value> {
        Ok(self.call("rpc", json!({"method": method, "data": data})).await?["data"].take())
    }

    /// The next push of any kind: `{channel, pub | join | leave | subscribe | unsubscribe}`.
    pub async fn push(&mut self) -> Value {
        self.expect("a push", |reply| reply.get("push").is_some()).await["push"].take()
    }

    /// The body of the next push of this kind on `channel`. Other pushes stay unread.
    pub async fn push_on(&mut self, channel: &str, kind: &str) -> Value {
        let wanted = |reply: &Value| reply["push"]["channel"] == channel && reply["push"].get(kind).is_some();
        self.expect(&format!("{kind} on {channel}"), wanted).await["push"][kind].take()
    }

    /// The data of the next publication on `channel`.
    pub async fn data(&mut self, channel: &str) -> Value {
        self.push_on(channel, "pub").await["data"].take()
    }

    /// Takes the pushes that have been read past, to show that nothing else came before a later message.
    pub fn skipped(&mut self) -> Vec<Value> {
        self.unread.drain(..).filter_map(|reply| reply.get("push").cloned()).collect()
    }

    /// Reads on until the connection ends.
    pub async fn closed(&mut self) -> Closed {
        soon("the connection to close", self.take(|_| false)).await.unwrap_err()
    }

    /// The next reply or push, in wire order. It has no deadline, and is safe to cancel.
    pub async fn next(&mut self) -> Result<Value, Closed> {
        self.take(|_| true).await
    }

    async fn expect(&mut self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        match tokio::time::timeout(ringway::local::PATIENCE, self.take(wanted)).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(closed)) => panic!("expected {what}, got {closed:?}"),
            Err(_) => panic!("gave up waiting for {what}; the last unread is {:?}", self.unread.back()),
        }
    }

    async fn take(&mut self, wanted: impl Fn(&Value) -> bool) -> Result<Value, Closed> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread.range(searched..).position(&wanted) {
                return Ok(self.unread.remove(searched + at).unwrap());
            }
            if let Some(closed) = &self.closed {
                return Err(closed.clone());
            }
            searched = self.unread.len();
            self.read().await;
        }
    }

    async fn read(&mut self) {
        let replies = match (self.socket.next().await, self.encoding) {
            (Some(Ok(Message::Text(text))), Encoding::Json) => {
                text.split('\n').map(|line| serde_json::from_str(line).unwrap()).collect()
            }
            (Some(Ok(Message::Binary(bytes))), Encoding::Protobuf) => protobuf::decode_replies(&bytes),
            (Some(Ok(Message::Ping(_) | Message::Pong(_))), _) => return,
            (Some(Ok(Message::Close(Some(frame)))), _) => {
                self.closed = Some(Closed { code: frame.code.into(), reason: frame.reason.to_string() });
                let _ = self.socket.flush().await;
                return;
            }
            (Some(Ok(Message::Close(None)) | Err(_)) | None, _) => {
                self.closed = Some(Closed { code: 1006, reason: String::new() });
                return;
            }
            (Some(Ok(other)), encoding) => panic!("{other:?} is no {encoding:?} message"),
        };
        let (pings, replies): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| *reply == json!({}));
        self.unread.extend(replies);
        if !pings.is_empty() {
            self.send_all(&pings).await;
        }
    }
}
