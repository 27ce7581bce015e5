//! Local Redis: one server, a replica, Sentinel and Redis Cluster.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use redis::FromRedisValue;

use super::process::deref_to_process;
use super::{Launch, PATIENCE, Port, Process, Ready, Scratch, find_program, wait_for};

const CLUSTER_SLOTS: usize = 16384;

/// A Redis server that saves nothing, so a restart empties it.
#[derive(Debug)]
pub struct Redis {
    process: Process,
    port: Port,
    scheme: &'static str,
}

deref_to_process!(Redis);

impl Redis {
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts a server with more arguments, such as `["--requirepass", "secret"]`.
    pub async fn start_with(args: &[&str]) -> Result<Self> {
        let port = Port::free()?;
        let process = server(&port)?.args(["--port", &port.number().to_string()]).args(args).start().await?;
        Ok(Self { process, port, scheme: "redis" })
    }

    /// Starts a server that speaks only TLS; `args` must name the certificate, key and CA.
    pub async fn start_tls(args: &[&str]) -> Result<Self> {
        let port = Port::free()?;
        let launch = server(&port)?.args(["--port", "0", "--tls-port", &port.number().to_string()]);
        Ok(Self { process: launch.args(args).start().await?, port, scheme: "rediss" })
    }

    /// Starts a replica of the server at `primary`, which may be a proxy, and waits for it to catch up.
    pub async fn start_replica(primary: SocketAddr) -> Result<Self> {
        let replica = Self::start_with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]).await?;
        replica.wait_for_reply(&["INFO", "replication"], "master_link_status:up").await?;
        Ok(replica)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address())
    }

    /// Runs one command on a new connection, without credentials.
    pub async fn query<T: FromRedisValue>(&self, command: &[&str]) -> Result<T> {
        let config = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(redis::Cmd::new().arg(command).query_async(&mut connection).await?)
    }

    async fn wait_for_reply(&self, command: &[&str], text: &str) -> Result<()> {
        wait_for(&format!("{text} from {}", self.name()), || async {
            let reply: String = self.query(command).await?;
            ensure!(reply.contains(text), "{reply}");
            Ok(())
        })
        .await
    }
}

fn program() -> Result<std::path::PathBuf> {
    find_program("redis-server", "redis-server")
}

fn server(port: &Port) -> Result<Launch> {
    let launch =
        Launch::new(format!("redis:{}", port.number()), program()?, Ready::Logged("Ready to accept"));
    Ok(launch.args(["--bind", "127.0.0.1", "--save", "", "--repl-diskless-sync-delay", "0"]))
}

/// A primary and a replica, watched by one sentinel that fails over after a second.
#[derive(Debug)]
pub struct Sentinel {
    pub primary: Redis,
    pub replica: Redis,
    pub sentinel: Redis,
}

impl Sentinel {
    /// The name under which the sentinel knows the primary.
    pub const SERVICE: &str = "ringway";

    pub async fn start() -> Result<Self> {
        let primary = Redis::start().await?;
        let replica = Redis::start_replica(primary.address()).await?;
        let (port, scratch, service) = (Port::free()?, Scratch::new()?, Self::SERVICE);
        let config = format!(
            "bind 127.0.0.1\nport {}\nsentinel monitor {service} 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds {service} 1000\nsentinel failover-timeout {service} 3000\n",
            port.number(),
            primary.port.number()
        );
        std::fs::write(scratch.path().join("sentinel.conf"), config)?;
        let process = Launch::new("sentinel", program()?, Ready::Logged("+slave"))
            .args(["sentinel.conf", "--sentinel"])
            .spawn_in(scratch)?;
        process.ready().await?;
        Ok(Self { primary, replica, sentinel: Redis { process, port, scheme: "redis" } })
    }
}

/// A Redis Cluster of three primaries. `replicas[i]`, if there are any, follows `primaries[i]`.
#[derive(Debug)]
pub struct RedisCluster {
    pub primaries: Vec<Redis>,
    pub replicas: Vec<Redis>,
    _bus_ports: Vec<Port>,
}

impl RedisCluster {
    pub async fn start(with_replicas: bool) -> Result<Self> {
        const PRIMARIES: usize = 3;
        let count = if with_replicas { 2 * PRIMARIES } else { PRIMARIES };
        let bus_ports = (0..count).map(|_| Port::free()).collect::<Result<Vec<_>>>()?;
        let mut servers = try_join_all(bus_ports.iter().map(|bus| async move {
            let bus = bus.number().to_string();
            Redis::start_with(&[
                "--cluster-enabled",
                "yes",
                "--cluster-node-timeout",
                "2000",
                "--cluster-port",
                &bus,
            ])
            .await
        }))
        .await?;

        for (index, server) in servers.iter().enumerate() {
            server.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await?;
            if index < PRIMARIES {
                let first = index * CLUSTER_SLOTS / PRIMARIES;
                let last = (index + 1) * CLUSTER_SLOTS / PRIMARIES - 1;
                server
                    .query::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &last.to_string()])
                    .await?;
            }
            // Introducing every pair is quicker than waiting for gossip.
            for (other, bus) in servers.iter().zip(&bus_ports).take(index) {
                let (port, bus) = (other.port.number().to_string(), bus.number().to_string());
                server.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await?;
            }
        }
        let replicas = servers.split_off(PRIMARIES);
        try_join_all(replicas.iter().zip(&servers).map(|(replica, primary)| async {
            let id: String = primary.query(&["CLUSTER", "MYID"]).await?;
            let follow = ["CLUSTER", "REPLICATE", &id];
            wait_for("a replica to meet its primary", || replica.query::<()>(&follow)).await?;
            replica.wait_for_reply(&["INFO", "replication"], "master_link_status:up").await?;
            // A primary votes in a failover only for a server that it knows as a replica.
            for voter in &servers {
                voter.wait_for_reply(&["CLUSTER", "NODES"], &format!("slave {id}")).await?;
            }
            anyhow::Ok(())
        }))
        .await?;
        for server in servers.iter().chain(&replicas) {
            server.wait_for_reply(&["CLUSTER", "INFO"], "cluster_state:ok").await?;
        }
        Ok(Self { primaries: servers, replicas, _bus_ports: bus_ports })
    }
}
