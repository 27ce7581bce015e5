//! A loopback TCP proxy that injects network faults.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// A router names its connection within this many bytes.
const GREETING_BYTES: usize = 512;
const CHUNK_BYTES: usize = 16 * 1024;
/// Past this many held chunks the sender feels back-pressure.
const CHUNKS_HELD: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Delay(Duration),
    Stall,
    Swallow,
    Cut,
}

#[derive(Debug, Default)]
struct Connection {
    greeting: Mutex<String>,
    fault: watch::Sender<Fault>,
}

impl Connection {
    fn suffer(&self, fault: Fault) {
        self.fault.send_modify(|current| {
            *current = match (*current, fault) {
                (Fault::Swallow, Fault::Swallow) => Fault::Swallow,
                // A stream with a hole in it cannot carry on.
                (Fault::Swallow | Fault::Cut, _) => Fault::Cut,
                _ => fault,
            }
        });
    }
}

#[derive(Debug, Default)]
struct State {
    /// The fault for connections whose greeting contains the text. The last match wins.
    rules: Vec<(String, Fault)>,
    connections: Vec<Weak<Connection>>,
}

impl State {
    fn apply_rules(&self, connection: &Connection) {
        let greeting = connection.greeting.lock();
        if let Some((_, fault)) = self.rules.iter().rfind(|(marker, _)| greeting.contains(marker)) {
            connection.suffer(*fault);
        }
    }
}

/// Forwards to one server until dropped. The methods of [`Links`] on it apply to every connection.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    all: Links,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let all = Links { state: Arc::default(), marker: String::new() };
        Ok(Self {
            address: listener.local_addr()?,
            _accepting: AbortOnDropHandle::new(tokio::spawn(accept(listener, server, all.state.clone()))),
            all,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// One node's links to a shard, known by the name that its router gives them.
    pub fn node(&self, node: &str) -> Links {
        self.named(format!("ringway:{node}:"))
    }

    /// The link on which one node publishes.
    pub fn publisher(&self, node: &str) -> Links {
        self.named(format!("ringway:{node}:pub"))
    }

    /// The link on which one node subscribes.
    pub fn subscriber(&self, node: &str) -> Links {
        self.named(format!("ringway:{node}:sub"))
    }

    fn named(&self, marker: String) -> Links {
        Links { state: self.all.state.clone(), marker }
    }
}

impl std::ops::Deref for Proxy {
    type Target = Links;

    fn deref(&self) -> &Links {
        &self.all
    }
}

/// Some of a proxy's connections. Unless it says otherwise, a fault works in both directions, on open
/// and future connections, until another replaces it.
#[derive(Clone, Debug)]
pub struct Links {
    state: Arc<Mutex<State>>,
    marker: String,
}

impl Links {
    /// Delays each direction by this much.
    pub fn delay(&self, by: Duration) {
        self.rule(Fault::Delay(by));
    }

    /// Holds all bytes, and delivers them once healed.
    pub fn stall(&self) {
        self.rule(Fault::Stall);
    }

    /// Discards all bytes, and tells neither end when the other closes. Healing closes these connections.
    pub fn swallow(&self) {
        self.rule(Fault::Swallow);
    }

    /// Swallows on the open connections only, as when a firewall forgets them.
    pub fn swallow_open(&self) {
        self.strike(&self.state.lock(), Fault::Swallow);
    }

    /// Closes the open connections only.
    pub fn cut(&self) {
        self.strike(&self.state.lock(), Fault::Cut);
    }

    /// Closes the open connections, and new ones as soon as they are recognised.
    pub fn refuse(&self) {
        self.rule(Fault::Cut);
    }

    pub fn heal(&self) {
        self.rule(Fault::None);
    }

    fn rule(&self, fault: Fault) {
        let mut state = self.state.lock();
        state.rules.push((self.marker.clone(), fault));
        self.strike(&state, fault);
    }

    fn strike(&self, state: &State, fault: Fault) {
        for connection in state.connections.iter().filter_map(Weak::upgrade) {
            if connection.greeting.lock().contains(&self.marker) {
                connection.suffer(fault);
            }
        }
    }
}

async fn accept(listener: TcpListener, server: SocketAddr, state: Arc<Mutex<State>>) {
    let mut relays = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while relays.try_join_next().is_some() {}
        let connection = Arc::new(Connection::default());
        let mut locked = state.lock();
        locked.apply_rules(&connection);
        locked.connections.retain(|connection| connection.strong_count() > 0);
        locked.connections.push(Arc::downgrade(&connection));
        relays.spawn(relay(client, server, connection, state.clone()));
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    connection: Arc<Connection>,
    state: Arc<Mutex<State>>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let recognise = |bytes: &[u8]| {
        let room = GREETING_BYTES.saturating_sub(connection.greeting.lock().len());
        if room > 0 {
            connection.greeting.lock().push_str(&String::from_utf8_lossy(&bytes[..room.min(bytes.len())]));
            if *connection.fault.borrow() != Fault::Swallow {
                state.lock().apply_rules(&connection);
            }
        }
    };
    let mut fault = connection.fault.subscribe();
    tokio::select! {
        _ = fault.wait_for(|fault| *fault == Fault::Cut) => {}
        () = pump(from_client, to_server, connection.fault.subscribe(), recognise) => {}
        () = pump(from_server, to_client, connection.fault.subscribe(), |_| ()) => {}
    }
    Ok(())
}

/// Copies one direction. The end of the stream travels as an empty chunk, so faults apply to it too.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut fault: watch::Receiver<Fault>,
    see: impl Fn(&[u8]),
) {
    let (hold, mut held) = mpsc::channel(CHUNKS_HELD);
    let read = async {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            see(&buffer[..length]);
            if hold.send((Instant::now(), buffer[..length].to_vec())).await.is_err() || length == 0 {
                return std::future::pending().await;
            }
        }
    };
    let write = async {
        while let Some((arrived, chunk)) = held.recv().await {
            if passes(arrived, &mut fault).await && (chunk.is_empty() || to.write_all(&chunk).await.is_err())
            {
                return;
            }
        }
    };
    tokio::select! {
        () = read => {}
        () = write => {}
    }
}

/// Waits for as long as the fault holds a chunk, and says whether to deliver it.
async fn passes(arrived: Instant, fault: &mut watch::Receiver<Fault>) -> bool {
    loop {
        let current = *fault.borrow_and_update();
        match current {
            Fault::None => return true,
            Fault::Swallow | Fault::Cut => return false,
            Fault::Stall => drop(fault.changed().await),
            Fault::Delay(by) => tokio::select! {
                () = sleep_until(arrived + by) => return true,
                _ = fault.changed() => {}
            },
        }
    }
}
