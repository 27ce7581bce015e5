//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// A reserved loopback port.
///
/// It holds a socket that is bound but never listens. Linux then gives the port to nobody who asks for
/// a free one, yet lets a server that sets `SO_REUSEADDR` (they all do) listen on it.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _hold: TcpSocket,
    /// Two launchers that ask for one number could both hold it, but only one gets its UDP twin.
    _claim: Option<UdpSocket>,
}

impl Port {
    /// Reserves any free port.
    pub fn free() -> Result<Self> {
        Self::hold(0).context("cannot reserve a loopback port")
    }

    /// Reserves `number`, or any free port if there is none or it is taken.
    pub fn preferring(number: Option<u16>) -> Result<Self> {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { _claim: Some(claim), ..Self::hold(number).ok()? })
        };
        number.and_then(claim).map_or_else(Self::free, Ok)
    }

    fn hold(number: u16) -> std::io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, number).into())?;
        Ok(Self { address: socket.local_addr()?, _hold: socket, _claim: None })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}
