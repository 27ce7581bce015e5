//! Questions put to the Redis servers. None takes longer with more channels.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use redis::{
    AsyncConnectionConfig, ErrorKind, InfoDict, RedisError, RedisResult, aio::MultiplexedConnection, cmd,
};
use ringway::ring::{Address, Shard};

use crate::{
    model::{
        checks::{Answer, Facts, Finding, check},
        load::{Activity, Measured},
    },
    settings::Cluster,
};

const TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for a rate, and short enough not to be noticed.
pub const GLANCE: Duration = Duration::from_millis(500);

/// Checks each of `candidates`, also for being a twin of another or of one of `others`.
pub async fn vet(
    cluster: &Cluster,
    candidates: &[(&str, &Address)],
    others: &[(&str, &Address)],
) -> Vec<Finding> {
    if candidates.is_empty() {
        return Vec::new();
    }
    let servers = || candidates.iter().chain(others);
    let answers = join_all(servers().map(|(_, address)| inspect(cluster, address))).await;
    let named: Vec<_> = servers().map(|(name, _)| *name).zip(&answers).collect();
    // Looking only ahead names a pair of twins once.
    (0..candidates.len())
        .flat_map(|at| check(named[at].0, named[at].1, named[at + 1..].iter().copied()))
        .collect()
}

pub async fn inspect(cluster: &Cluster, address: &Address) -> Answer {
    let mut connection = connect(cluster, address).await?;
    let info = Reading::take(&mut connection).await.map_err(|error| explain(address, &error))?.info;
    let limits: RedisResult<BTreeMap<String, String>> =
        cmd("CONFIG").arg("GET").arg("client-output-buffer-limit").query_async(&mut connection).await;
    let channel = format!("{}probe:ring-admin", cluster.options.redis_prefix());
    let published = cmd("PUBLISH").arg(channel).arg("").exec_async(&mut connection).await;
    let field = |name| info.get::<String>(name);
    Ok(Facts {
        run_id: field("run_id").unwrap_or_default(),
        // Valkey has renamed the field.
        mode: field("redis_mode").or_else(|| field("server_mode")).unwrap_or("standalone".into()),
        role: field("role").unwrap_or_default(),
        buffer_limits: limits.ok().and_then(|limits| limits.into_values().next()),
        publish_refusal: published.err().map(|error| error.to_string()),
    })
}

/// Each shard's load over the next `period`, or why it is not known.
pub async fn measure<'a>(
    cluster: &Cluster,
    shards: impl IntoIterator<Item = &'a Shard>,
    nodes: usize,
    period: Duration,
) -> Vec<Result<Measured, String>> {
    let measure = async |shard: &Shard| {
        let mut connection = connect(cluster, &shard.address).await?;
        sample(&mut connection, nodes, period).await.map_err(|error| explain(&shard.address, &error))
    };
    join_all(shards.into_iter().map(measure)).await
}

async fn sample(
    connection: &mut MultiplexedConnection,
    nodes: usize,
    period: Duration,
) -> RedisResult<Measured> {
    let first = Reading::take(connection).await?;
    tokio::time::sleep(period).await;
    let last = Reading::take(connection).await?;
    let clients: Option<String> = cmd("CLIENT").arg("LIST").query_async(connection).await.ok();
    let grown = |name: &str| (last.number(name) - first.number(name)).max(0.0);
    let activity = Activity {
        seconds: (last.at - first.at).as_secs_f64().max(1e-6),
        publishes: (last.publishes() - first.publishes()).max(0.0),
        bytes_in: grown("total_net_input_bytes"),
        bytes_out: grown("total_net_output_bytes") - first.length as f64,
        cpu_seconds: grown("used_cpu_user") + grown("used_cpu_sys"),
    };
    let (channels, memory) = (last.number("pubsub_channels"), last.number("used_memory"));
    Ok(Measured::new(activity, channels, memory, clients.as_deref(), nodes))
}

struct Reading {
    info: InfoDict,
    /// Of the reply, which the next reading counts as traffic.
    length: usize,
    at: Instant,
}

impl Reading {
    async fn take(connection: &mut MultiplexedConnection) -> RedisResult<Self> {
        let text: String = cmd("INFO").arg("all").query_async(connection).await?;
        Ok(Self { at: Instant::now(), info: InfoDict::new(&text), length: text.len() })
    }

    fn number(&self, name: &str) -> f64 {
        self.info.get(name).unwrap_or_default()
    }

    fn publishes(&self) -> f64 {
        let stats: String = self.info.get("cmdstat_publish").unwrap_or_default();
        stats.split(',').find_map(|stat| stat.strip_prefix("calls=")?.parse().ok()).unwrap_or_default()
    }
}

async fn connect(cluster: &Cluster, address: &Address) -> Result<MultiplexedConnection, String> {
    let client =
        cluster.options.shard_access.redis_client(address.expose()).map_err(|error| error.to_string())?;
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT));
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .map_err(|error| explain(address, &error))
}

fn explain(address: &Address, error: &RedisError) -> String {
    let said = error.to_string();
    if error.is_timeout() {
        format!("{address} did not answer within {TIMEOUT:?}")
    } else if error.kind() == ErrorKind::AuthenticationFailed
        || said.contains("NOAUTH")
        || said.contains("WRONGPASS")
    {
        format!(
            "{address} refused the login; set RINGWAY_SHARD_USER and RINGWAY_SHARD_PASSWORD as on the nodes"
        )
    } else if error.kind() == ErrorKind::RESP3NotSupported {
        // Such a server quotes the command that it does not know, password and all.
        format!("{address} does not speak RESP3; a shard needs Redis 6 or later")
    } else {
        format!("{address}: {said}")
    }
}
