//! Flat-out HTTP POSTs. A general client costs as much as the server does, so requests are prepared as bytes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use ringway_bench::Latency;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::{Position, Url};

pub struct Post {
    /// One header, such as `X-API-Key: secret`.
    pub header: String,
    pub json: String,
}

/// Each connection sends the posts in turn, one at a time, for `duration`. An answer that is not a 200
/// whose body passes `is_good` ends the run with an error.
pub async fn hammer(
    url: &str,
    posts: &[Post],
    connections: usize,
    duration: Duration,
    is_good: impl Fn(&[u8]) -> bool,
) -> Result<Latency> {
    let url = Url::parse(url).with_context(|| format!("{url:?} is not a URL"))?;
    ensure!(url.scheme() == "http", "{url} must start with http://");
    let (path, host) = (&url[Position::BeforePath..], &url[Position::BeforeHost..Position::AfterPort]);
    let request = |Post { header, json }: &Post| {
        let headers = format!("Host: {host}\r\n{header}\r\nContent-Type: application/json");
        format!("POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{json}", json.len())
    };
    let requests: Vec<_> = posts.iter().map(request).collect();
    let (addresses, deadline) = (url.socket_addrs(|| None)?, Instant::now() + duration);

    let run = async |connection: usize| -> Result<Histogram<u64>> {
        let mut socket =
            TcpStream::connect(&*addresses).await.with_context(|| format!("cannot reach {url}"))?;
        socket.set_nodelay(true)?;
        let (mut micros, mut response) = (Latency::histogram(), Vec::with_capacity(8192));
        let own_turns = requests.iter().cycle().skip(connection * requests.len() / connections);
        for request in own_turns.take_while(|_| Instant::now() < deadline) {
            let sent = Instant::now();
            socket.write_all(request.as_bytes()).await?;
            let (status, body) = read_response(&mut socket, &mut response).await?;
            ensure!(
                status == 200 && is_good(body),
                "{url} answered {status}: {}",
                String::from_utf8_lossy(body)
            );
            micros.saturating_record(sent.elapsed().as_micros() as u64);
        }
        Ok(micros)
    };
    let all =
        tokio::time::timeout(duration + Duration::from_secs(10), try_join_all((0..connections).map(run)));
    Ok(Latency::of(&all.await.with_context(|| format!("{url} stopped answering"))??.into_iter().sum()))
}

async fn read_response<'a>(socket: &mut TcpStream, buffer: &'a mut Vec<u8>) -> Result<(u16, &'a [u8])> {
    buffer.clear();
    while socket.read_buf(buffer).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head) = response.parse(buffer)? else { continue };
        let length =
            response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
        let length: usize =
            str::from_utf8(length.context("an answer has no Content-Length")?.value)?.parse()?;
        if buffer.len() >= head + length {
            return Ok((response.code.unwrap_or_default(), &buffer[head..]));
        }
    }
    bail!("the server closed the connection")
}
