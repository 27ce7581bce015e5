//! Where the cluster is, and the credentials and certificates that reach it.

use std::{fmt, path::PathBuf};

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use redis::{
    ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, TlsCertificates,
};

use super::Error;

/// A password or key that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, serde::Deserialize)]
pub struct Secret(String);

impl Secret {
    /// Wraps the text.
    pub fn new(secret: impl Into<String>) -> Self {
        Self(secret.into())
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// Credentials and certificates for one kind of server. The URL's scheme turns TLS on.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The user to log in as.
    pub user: Option<String>,
    /// Its password.
    pub password: Option<Secret>,
    /// The authority to trust, in PEM. Without one, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate for mutual TLS, in PEM.
    pub cert_file: Option<PathBuf>,
    /// That certificate's key, in PEM.
    pub key_file: Option<PathBuf>,
}

impl Access {
    /// A client for the Redis at `url` that speaks RESP3 and sends small writes at once.
    pub fn redis_client(&self, url: &str) -> Result<redis::Client, Error> {
        let info = self.redis_connection_info(url)?;
        let client = match info.addr() {
            ConnectionAddr::TcpTls { .. } => redis::Client::build_with_tls(info, self.redis_certificates()?),
            _ => redis::Client::open(info),
        };
        client.map_err(|error| Error::Settings(format!("cannot use the Redis certificates: {error}")))
    }

    /// `url` with these credentials, unless it has its own.
    pub fn redis_connection_info(&self, url: &str) -> Result<ConnectionInfo, Error> {
        install_crypto_provider();
        let info =
            url.into_connection_info().map_err(|error| Error::Settings(format!("bad Redis URL: {error}")))?;
        let mut login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        if let (None, Some(user)) = (login.username(), &self.user) {
            login = login.set_username(user);
        }
        if let (None, Some(password)) = (login.password(), &self.password) {
            login = login.set_password(password.expose());
        }
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        Ok(info.set_redis_settings(login).set_tcp_settings(tcp))
    }

    /// The contents of the certificate files.
    pub fn redis_certificates(&self) -> Result<TlsCertificates, Error> {
        let client_tls = match (read(&self.cert_file)?, read(&self.key_file)?) {
            (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
            (None, None) => None,
            _ => {
                return Err(Error::Settings("a client certificate needs both cert_file and key_file".into()));
            }
        };
        Ok(TlsCertificates { client_tls, root_cert: read(&self.ca_file)? })
    }

    pub(super) fn etcd_options(&self, use_tls: bool) -> Result<ConnectOptions, Error> {
        let mut options = ConnectOptions::default().with_require_leader(true);
        if let Some(user) = &self.user {
            let password = self.password.as_ref().map_or("", Secret::expose);
            options = options.with_user(user, password).with_auto_token_refresh(true);
        }
        let TlsCertificates { client_tls, root_cert } = self.redis_certificates()?;
        if !use_tls {
            return match (client_tls, root_cert) {
                (None, None) => Ok(options),
                _ => Err(Error::Settings(
                    "etcd certificates are set, so its URLs must start with https://".into(),
                )),
            };
        }
        install_crypto_provider();
        let mut tls = match root_cert {
            Some(pem) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem)),
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some(ClientTlsConfig { client_cert, client_key }) = client_tls {
            tls = tls.identity(Identity::from_pem(client_cert, client_key));
        }
        Ok(options.with_tls(tls))
    }
}

fn read(path: &Option<PathBuf>) -> Result<Option<Vec<u8>>, Error> {
    let Some(path) = path else { return Ok(None) };
    let contents = std::fs::read(path);
    contents.map(Some).map_err(|error| Error::Settings(format!("cannot read {}: {error}", path.display())))
}

fn install_crypto_provider() {
    // An error means that the program has installed its own, which serves as well.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// How to reach a cluster.
#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// The URLs of etcd's members.
    pub etcd: Vec<String>,
    /// Moves every etcd key and Redis name, so that two clusters can share servers.
    pub prefix: String,
    /// For etcd.
    pub etcd_access: Access,
    /// For the ring's shards.
    pub shard_access: Access,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self {
            etcd: vec!["http://127.0.0.1:2379".into()],
            prefix: String::new(),
            etcd_access: Access::default(),
            shard_access: Access::default(),
        }
    }
}

impl ClusterOptions {
    /// What every Redis key and channel of this cluster starts with.
    pub fn redis_prefix(&self) -> String {
        match self.prefix.trim_matches('/') {
            "" => "ringway:".into(),
            prefix => format!("{prefix}:ringway:"),
        }
    }
}
