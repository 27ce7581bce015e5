//! An echo server on the gateway's WebSocket layer, for `scripts/autobahn`. It prints its address.

use axum::extract::Request;
use hyper_util::rt::TokioIo;
use ringway::gateway::websocket::{self, Decoder, Incoming, Opcode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The suite's largest message.
const LIMIT: usize = 16 << 20;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let upgrade = async |request: Request| {
        let response = websocket::accept(&request, None);
        tokio::spawn(echo(request));
        response
    };
    Ok(axum::serve(listener, axum::Router::new().fallback(upgrade)).await?)
}

async fn echo(request: Request) -> anyhow::Result<()> {
    let mut socket = TokioIo::new(hyper::upgrade::on(request).await?);
    let (mut decoder, mut buffer) = (Decoder::default(), vec![0; 65536]);
    while let length @ 1.. = socket.read(&mut buffer).await? {
        let (mut input, mut out) = (&mut buffer[..length], Vec::new());
        let close = loop {
            match decoder.next(&mut input, LIMIT) {
                Ok(None) => break None,
                Ok(Some(Incoming::Message(opcode, data))) => websocket::write_frame(&mut out, opcode, &data),
                Ok(Some(Incoming::Ping(data))) => websocket::write_frame(&mut out, Opcode::Pong, &data),
                Ok(Some(Incoming::Pong)) => {}
                Ok(Some(Incoming::Close(code))) => break Some((code.unwrap_or(1000), "")),
                Err(violation) => break Some((violation.code(), violation.reason())),
            }
        };
        if let Some((code, reason)) = close {
            websocket::write_close(&mut out, code, reason);
            socket.write_all(&out).await?;
            socket.shutdown().await?;
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await?;
            break;
        }
        socket.write_all(&out).await?;
    }
    Ok(())
}
