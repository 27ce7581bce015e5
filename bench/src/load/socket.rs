//! One non-blocking WebSocket connection: TCP or TLS, the handshake, and whole messages.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use mio::{Interest, Registry, Token, net::TcpStream};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use url::{Position, Url};

use super::frames;

/// Past this much unsent output a client skips its publishes.
const MAX_OUTPUT: usize = 1 << 20;

pub struct Endpoint {
    address: SocketAddr,
    request: String,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Endpoint {
    pub fn new(url: &str, subprotocol: Option<&str>, ca_file: Option<&Path>) -> Result<Self> {
        let url = Url::parse(url).with_context(|| format!("{url:?} is not a WebSocket URL"))?;
        let tls = match (url.scheme(), ca_file) {
            ("ws", _) => None,
            ("wss", Some(ca_file)) => {
                Some((trusting(ca_file)?, url.host_str().unwrap_or_default().to_owned().try_into()?))
            }
            ("wss", None) => bail!("{url} needs the file of its certificate authority"),
            _ => bail!("{url} must start with ws:// or wss://"),
        };
        let addresses = url.socket_addrs(|| None).with_context(|| format!("cannot resolve {url}"))?;
        let address = addresses.into_iter().min().with_context(|| format!("{url} has no address"))?;
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: {}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: cmluZ3dheS1iZW5jaC0wMQ==\r\n{}\r\n",
            &url[Position::BeforePath..Position::AfterQuery],
            &url[Position::BeforeHost..Position::AfterPort],
            subprotocol.map(|name| format!("Sec-WebSocket-Protocol: {name}\r\n")).unwrap_or_default(),
        );
        Ok(Self { address, request, tls })
    }
}

fn trusting(ca_file: &Path) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(
        CertificateDer::from_pem_file(ca_file)
            .with_context(|| format!("cannot read {}", ca_file.display()))?,
    )?;
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?;
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    // Real clients share no sessions, so each pays for a full handshake.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config.into())
}

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

pub enum Input<'a> {
    Opened,
    Message(&'a [u8]),
}

pub struct Socket {
    transport: Box<dyn Transport>,
    is_tls: bool,
    is_open: bool,
    output: Vec<u8>,
    /// The start of a frame whose end has not come.
    partial: Vec<u8>,
    fragments: Vec<u8>,
}

impl Socket {
    pub fn dial(endpoint: &Endpoint, registry: &Registry, token: Token) -> io::Result<Self> {
        let mut tcp = TcpStream::connect(endpoint.address)?;
        tcp.set_nodelay(true)?;
        // Closing leaves no TIME_WAIT behind, which would slow the next storm's search for free ports.
        socket2::SockRef::from(&tcp).set_linger(Some(Duration::ZERO))?;
        registry.register(&mut tcp, token, Interest::READABLE | Interest::WRITABLE)?;
        let transport: Box<dyn Transport> = match endpoint.tls.clone() {
            Some((config, name)) => Box::new(StreamOwned::new(
                ClientConnection::new(config, name).map_err(io::Error::other)?,
                tcp,
            )),
            None => Box::new(tcp),
        };
        Ok(Self {
            transport,
            is_tls: endpoint.tls.is_some(),
            is_open: false,
            output: endpoint.request.clone().into_bytes(),
            partial: Vec::new(),
            fragments: Vec::new(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.output.len() > MAX_OUTPUT
    }

    pub fn queue(&mut self, is_binary: bool, message: &[u8]) {
        frames::put(&mut self.output, if is_binary { frames::BINARY } else { frames::TEXT }, message);
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut write = || {
            while !self.output.is_empty() {
                match self.transport.write(&self.output)? {
                    0 => break,
                    written => self.output.drain(..written),
                };
            }
            if self.is_tls { self.transport.flush() } else { Ok(()) }
        };
        write().or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(error) })
    }

    /// Reads once, and says whether more may be waiting. An error is the end of the connection.
    pub fn read(&mut self, scratch: &mut Vec<u8>, mut on_input: impl FnMut(Input)) -> io::Result<Unread> {
        let kept = self.partial.len();
        if scratch.len() < kept * 2 {
            scratch.resize(kept * 2, 0);
        }
        let read = match self.transport.read(&mut scratch[kept..]) {
            Ok(0) => return Err(io::Error::other("closed without a close frame")),
            Ok(read) => read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Unread::Nothing),
            Err(error) => return Err(error),
        };
        scratch[..kept].copy_from_slice(&self.partial);
        let mut input = &scratch[..kept + read];
        if !self.is_open && take_handshake(&mut input)? {
            self.is_open = true;
            on_input(Input::Opened);
        }
        while self.is_open
            && let Some(frame) = frames::take(&mut input)
        {
            match frame.opcode {
                frames::CLOSE => return Err(io::Error::other(describe_close(frame.payload))),
                frames::PING => frames::put(&mut self.output, frames::PONG, frame.payload),
                frames::PONG => {}
                _ if frame.is_last && self.fragments.is_empty() => on_input(Input::Message(frame.payload)),
                _ => {
                    self.fragments.extend(frame.payload);
                    if frame.is_last {
                        on_input(Input::Message(&std::mem::take(&mut self.fragments)));
                    }
                }
            }
        }
        self.partial.clear();
        self.partial.extend(input);
        Ok(if self.is_tls || kept + read == scratch.len() { Unread::Data } else { Unread::AtMostTheEnd })
    }
}

/// What a read may have left behind. Knowing saves a system call per read.
#[derive(PartialEq, Eq)]
pub enum Unread {
    Nothing,
    AtMostTheEnd,
    Data,
}

fn take_handshake(input: &mut &[u8]) -> io::Result<bool> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = response.parse(input).map_err(io::Error::other)? else {
        return Ok(false);
    };
    if let Some(status) = response.code.filter(|&status| status != 101) {
        return Err(io::Error::other(format!("HTTP status {status}")));
    }
    *input = &input[length..];
    Ok(true)
}

fn describe_close(payload: &[u8]) -> String {
    match payload.split_first_chunk() {
        Some((code, reason)) => {
            format!("close {} {}", u16::from_be_bytes(*code), String::from_utf8_lossy(reason))
        }
        None => "close without a code".into(),
    }
}
