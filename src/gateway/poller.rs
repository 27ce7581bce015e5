//! Tells a worker which of its plain sockets are ready.
//!
//! The runtime would keep about 400 bytes for each socket, as much as all the rest of an idle connection. So it
//! watches only this poller, which keeps nothing outside the kernel.

use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Events, Interest, Token};
use tokio::io::unix::AsyncFd;

const EVENTS_PER_TURN: usize = 1024;

pub(super) struct Poller {
    poll: AsyncFd<mio::Poll>,
    events: Events,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        // SAFETY: `poll` owns its descriptor, and nothing here replaces it.
        let poll = unsafe { AsyncFd::register_with_interest(poll, tokio::io::Interest::READABLE) }?;
        Ok(Self { poll, events: Events::with_capacity(EVENTS_PER_TURN) })
    }

    /// Takes a socket over from the runtime. Its events carry `slot`, and end when it is dropped.
    pub fn watch(&self, stream: tokio::net::TcpStream, slot: u32) -> io::Result<TcpStream> {
        let mut stream = TcpStream::from_std(stream.into_std()?);
        let both = Interest::READABLE | Interest::WRITABLE;
        self.poll.get_ref().registry().register(&mut stream, Token(slot as usize), both)?;
        Ok(stream)
    }

    pub fn poll_events(&self, context: &mut Context) -> Poll<()> {
        self.poll.poll_read_ready(context).map(drop)
    }

    /// What has changed since the last call, by slot. Each change is reported once.
    pub fn take_events(&mut self) -> impl Iterator<Item = (usize, &Event)> {
        self.events.clear();
        let context = &mut Context::from_waker(Waker::noop());
        // After an interrupted call the poller still counts as ready, and the next turn tries again.
        if let Poll::Ready(Ok(mut ready)) = self.poll.poll_read_ready_mut(context)
            && ready.get_inner_mut().poll(&mut self.events, Some(Duration::ZERO)).is_ok()
            && self.events.iter().count() < EVENTS_PER_TURN
        {
            ready.clear_ready();
        }
        self.events.iter().map(|event| (event.token().0, event))
    }
}
