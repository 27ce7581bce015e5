//! One client's socket, driven without a task. When it can go on, the worker hears of it from its poller or,
//! with TLS, from a waker that names the connection in its inbox.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use mio::event::Event;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::ids::ConnectionId;
use super::inbox::Inbox;
use super::poller::Poller;

pub(super) type Transport = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(super) struct Socket {
    stream: Stream,
    blocked: Option<Box<Blocked>>,
}

struct Blocked {
    /// Bytes that must leave before any others: the rest of a frame, then control frames.
    unsent: Vec<u8>,
}

impl Socket {
    pub fn new(
        transport: Transport,
        poller: &Poller,
        inbox: &Arc<Inbox>,
        connection: ConnectionId,
    ) -> io::Result<Self> {
        let stream = match transport {
            Either::Left(stream) => {
                let stream = poller.watch(stream, connection.slot)?;
                Stream::Plain(Plain { stream, has_input: false, has_ended: false })
            }
            Either::Right(stream) => {
                let waker = Arc::new(Bell { inbox: inbox.clone(), connection }).into();
                Stream::Tls(Box::new(Tls { stream, waker }))
            }
        };
        Ok(Self { stream, blocked: None })
    }

    pub fn hear(&mut self, event: &Event) {
        if let Stream::Plain(plain) = &mut self.stream {
            plain.has_ended |= event.is_read_closed() || event.is_error();
            plain.has_input |= event.is_readable() || plain.has_ended;
        }
    }

    /// Returns how much was read; with nothing to read, that is 0 and the worker will hear when there is.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &mut self.stream {
            Stream::Plain(plain) => plain.read(buffer),
            Stream::Tls(tls) => {
                let mut buffer = ReadBuf::new(buffer);
                tls.poll(|stream, context| stream.poll_read(context, &mut buffer))
                    .map_ok(|()| buffer.filled().len())
            }
        };
        match read? {
            Poll::Pending => Ok(0),
            Poll::Ready(0) => Err(ErrorKind::UnexpectedEof.into()),
            Poll::Ready(length) => Ok(length),
        }
    }

    /// Writes what the socket takes now, and keeps the rest.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(blocked) = &mut self.blocked {
            blocked.unsent.extend_from_slice(bytes);
        } else if let Some(rest) = self.stream.write_some(bytes)? {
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
        match &mut self.stream {
            Stream::Plain(plain) => _ = plain.stream.shutdown(Shutdown::Write),
            Stream::Tls(tls) => _ = tls.poll(AsyncWrite::poll_shutdown),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    pub fn unsent(&self) -> usize {
        self.blocked.as_ref().map_or(0, |blocked| blocked.unsent.len())
    }
}

enum Stream {
    Plain(Plain),
    Tls(Box<Tls>),
}

impl Stream {
    /// If the socket blocks, returns what it has not taken.
    fn write_some<'a>(&mut self, mut bytes: &'a [u8]) -> io::Result<Option<&'a [u8]>> {
        while !bytes.is_empty() {
            let written = match self {
                Self::Plain(plain) => pending_if_blocked(plain.stream.write(bytes)),
                Self::Tls(tls) => tls.poll(|stream, context| stream.poll_write(context, bytes)),
            };
            match written? {
                Poll::Pending => return Ok(Some(bytes)),
                Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
                Poll::Ready(count) => bytes = &bytes[count..],
            }
        }
        // TLS may have taken everything and still hold records that the socket refused.
        let Self::Tls(tls) = self else { return Ok(None) };
        Ok(tls.poll(AsyncWrite::poll_flush)?.is_pending().then_some(bytes))
    }
}

struct Plain {
    stream: mio::net::TcpStream,
    has_input: bool,
    /// The end of the input may share its event with the last bytes, and no other will follow.
    has_ended: bool,
}

impl Plain {
    fn read(&mut self, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if !self.has_input {
            return Poll::Pending;
        }
        let read = pending_if_blocked(self.stream.read(buffer));
        // A short read has emptied the socket, and what comes after it brings an event.
        self.has_input = matches!(read, Poll::Ready(Ok(length)) if length == buffer.len() || self.has_ended);
        read
    }
}

fn pending_if_blocked(outcome: io::Result<usize>) -> Poll<io::Result<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}

struct Tls {
    stream: Box<TlsStream<TcpStream>>,
    waker: Waker,
}

impl Tls {
    fn poll<T>(&mut self, step: impl FnOnce(Pin<&mut TlsStream<TcpStream>>, &mut Context) -> T) -> T {
        step(Pin::new(&mut self.stream), &mut Context::from_waker(&self.waker))
    }
}

struct Bell {
    inbox: Arc<Inbox>,
    connection: ConnectionId,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.inbox.ring(self.connection);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, Interest};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn one_event_brings_several_reads_and_the_end_behind_them() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        peer.write_all(b"hello").await.unwrap();
        drop(peer);
        while !stream.ready(Interest::READABLE).await.unwrap().is_read_closed() {
            tokio::task::yield_now().await;
        }

        let (mut poller, inbox) = (Poller::new().unwrap(), Arc::new(Inbox::new(0)));
        let id = ConnectionId { slot: 0, serial: 1 };
        let mut socket = Socket::new(Transport::Left(stream), &poller, &inbox, id).unwrap();
        std::future::poll_fn(|context| poller.poll_events(context)).await;
        poller.take_events().for_each(|(_, event)| socket.hear(event));
        let reads = [(); 3].map(|()| socket.read(&mut [0; 3]).map_err(|error| error.kind()));
        assert_eq!(reads, [Ok(3), Ok(2), Err(ErrorKind::UnexpectedEof)]);
    }
}
