//! One client's socket, driven without a task: when it can go on, its waker names it in the worker's inbox.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::ids::ConnectionId;
use super::inbox::Inbox;

pub(super) type Transport = Either<TcpStream, Box<TlsStream<TcpStream>>>;

struct Bell {
    inbox: Arc<Inbox>,
    connection: ConnectionId,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.inbox.ring(self.connection);
    }
}

pub(super) struct Socket {
    transport: Transport,
    waker: Waker,
    blocked: Option<Box<Blocked>>,
}

struct Blocked {
    /// Bytes that must leave before any others: the rest of a frame, then control frames.
    unsent: Vec<u8>,
}

impl Socket {
    pub fn new(transport: Transport, inbox: Arc<Inbox>, connection: ConnectionId) -> Self {
        let waker = Arc::new(Bell { inbox, connection }).into();
        Self { transport, waker, blocked: None }
    }

    /// Returns how much was read; with nothing to read, that is 0 and the waker is set.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        match Pin::new(&mut self.transport).poll_read(&mut Context::from_waker(&self.waker), &mut buffer)? {
            Poll::Pending => Ok(0),
            Poll::Ready(()) if buffer.filled().is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            Poll::Ready(()) => Ok(buffer.filled().len()),
        }
    }

    /// Writes what the socket takes now, and keeps the rest.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(blocked) = &mut self.blocked {
            blocked.unsent.extend_from_slice(bytes);
        } else if let Some(rest) = self.write_some(bytes)? {
            self.blocked = Some(Box::new(Blocked { unsent: rest.to_vec() }));
        }
        Ok(())
    }

    /// Tries again with what was kept.
    pub fn resume(&mut self) -> io::Result<()> {
        self.blocked.take().map_or(Ok(()), |blocked| self.write(&blocked.unsent))
    }

    /// Tells the peer that nothing more will come, while its last bytes can still be read.
    pub fn shut_down(&mut self) {
        // Whatever the outcome, the socket is dropped at its deadline.
        let _ = Pin::new(&mut self.transport).poll_shutdown(&mut Context::from_waker(&self.waker));
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    pub fn unsent(&self) -> usize {
        self.blocked.as_ref().map_or(0, |blocked| blocked.unsent.len())
    }

    /// If the socket blocks, returns what it has not taken.
    fn write_some<'a>(&mut self, bytes: &'a [u8]) -> io::Result<Option<&'a [u8]>> {
        // Asking the runtime whether the socket is writable costs a cache miss, and it nearly always is.
        let mut written = match &self.transport {
            Either::Left(plain) => match SockRef::from(plain).send(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                outcome => outcome?,
            },
            Either::Right(_) => 0,
        };
        let context = &mut Context::from_waker(&self.waker);
        while written < bytes.len() {
            match Pin::new(&mut self.transport).poll_write(context, &bytes[written..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => written += count,
                Poll::Pending => break,
            }
        }
        // TLS may have taken everything and still hold records that the socket refused.
        let is_blocked =
            written < bytes.len() || Pin::new(&mut self.transport).poll_flush(context)?.is_pending();
        Ok(is_blocked.then_some(&bytes[written..]))
    }
}
