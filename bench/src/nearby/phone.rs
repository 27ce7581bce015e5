//! A client that keeps its nearby lists up to date, as an app would.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use ringway::local::Cluster;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_tungstenite::connect_async_with_config;
use tokio_tungstenite::tungstenite::{Message, protocol::WebSocketConfig};

const PATIENCE: Duration = Duration::from_secs(20);
const ATTEMPTS: usize = 5;

#[derive(Clone, Copy, Deserialize)]
pub struct Seen {
    pub lat: f64,
    pub lon: f64,
    pub distance_m: f64,
}

/// By user.
pub type List = HashMap<String, Seen>;
type Command = (Value, oneshot::Sender<Value>);

#[derive(Default)]
struct Screen {
    /// By channel.
    lists: HashMap<String, List>,
    fault: Option<String>,
}

/// Dropping it closes the connection.
pub struct Phone {
    commands: mpsc::Sender<Command>,
    screen: Arc<Mutex<Screen>>,
}

impl Phone {
    pub async fn connect(cluster: &Cluster, node: usize, user: &str) -> Result<Self> {
        let (commands, queue) = mpsc::channel(1);
        let phone = Self { commands, screen: Arc::default() };
        let (url, screen) = (cluster.nodes[node].websocket_url(), phone.screen.clone());
        tokio::spawn(async move {
            if let Err(error) = converse(&url, queue, &screen).await {
                screen.lock().expect("no holder panics").fault = Some(format!("{error:#}"));
            }
        });
        phone.call("connect", json!({"token": cluster.token(user)})).await?;
        Ok(phone)
    }

    /// Tries again after a temporary error, as the SDKs do.
    pub async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let mut reply = Value::Null;
        for _ in 0..ATTEMPTS {
            let (sender, answer) = oneshot::channel();
            _ = self.commands.send((json!({method: request}), sender)).await;
            let answer = timeout(PATIENCE, answer).await.with_context(|| format!("{method} got no reply"))?;
            reply = answer.with_context(|| format!("{method} was cut short: {:?}", self.lists().err()))?;
            if reply["error"]["temporary"] != true {
                break;
            }
        }
        ensure!(reply["error"].is_null(), "{method} {request} failed: {}", reply["error"]);
        Ok(reply[method]["data"].take())
    }

    pub async fn rpc(&self, method: &str, data: Value) -> Result<Value> {
        self.call("rpc", json!({"method": method, "data": data})).await
    }

    pub async fn subscribe(&self, channel: &str, data: Value) -> Result<Value> {
        self.call("subscribe", json!({"channel": channel, "data": data})).await
    }

    /// Fails if the connection has ended, or was sent something that makes no sense.
    pub fn lists(&self) -> Result<HashMap<String, List>> {
        let screen = self.screen.lock().expect("no holder panics");
        screen.fault.as_ref().map_or_else(|| Ok(screen.lists.clone()), |fault| bail!("{fault}"))
    }
}

async fn converse(url: &str, mut commands: mpsc::Receiver<Command>, screen: &Mutex<Screen>) -> Result<()> {
    let config = WebSocketConfig::default().read_buffer_size(4096);
    let (mut socket, _) = connect_async_with_config(url, Some(config), true).await?;
    let (mut unanswered, mut last_id) = (HashMap::<u64, Command>::new(), 0);
    loop {
        let message = tokio::select! {
            command = commands.recv() => {
                let Some(mut command) = command else { return Ok(()) };
                last_id += 1;
                command.0["id"] = last_id.into();
                socket.send(Message::text(command.0.to_string())).await?;
                unanswered.insert(last_id, command);
                continue;
            }
            message = socket.next() => message.context("the connection ended")??,
        };
        ensure!(message.is_text(), "the server sent {message:?}");
        for line in message.to_text()?.lines() {
            let reply: Value = serde_json::from_str(line)?;
            if let Some((command, sender)) = reply["id"].as_u64().and_then(|id| unanswered.remove(&id)) {
                if let Some(friends) = reply["subscribe"]["data"]["friends"].as_array() {
                    screen
                        .lock()
                        .expect("no holder panics")
                        .open(&command["subscribe"]["channel"], friends)?;
                }
                _ = sender.send(reply);
            } else if let Some(push) = reply.get("push") {
                screen.lock().expect("no holder panics").apply(&push["channel"], &push["pub"]["data"])?;
            } else {
                socket.send(Message::text("{}")).await?;
            }
        }
    }
}

impl Screen {
    fn open(&mut self, channel: &Value, snapshot: &[Value]) -> Result<()> {
        self.lists.insert(String::deserialize(channel)?, List::new());
        snapshot.iter().try_for_each(|location| self.apply(channel, location))
    }

    fn apply(&mut self, channel: &Value, data: &Value) -> Result<()> {
        let list =
            self.lists.get_mut(<&str>::deserialize(channel)?).context("a push came before its snapshot")?;
        let user = String::deserialize(&data["user"])?;
        if data["type"] == "gone" {
            ensure!(list.remove(&user).is_some(), "{user} was gone without having been there");
        } else {
            list.insert(user, Seen::deserialize(data)?);
        }
        Ok(())
    }
}
