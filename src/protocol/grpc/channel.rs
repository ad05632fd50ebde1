//! The client's end of one gRPC connection, for the calls that one broker passes on to another.

use std::io;

use bytes::Bytes;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Request, Uri};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::AbortHandle;

use super::calls::Response;
use super::framing;
use super::method::Method;
use crate::protocol::dialer::Dialer;

const WINDOW_BYTES: u32 = 1 << 20;

/// Clones share the connection, which closes with the last of them.
#[derive(Clone)]
pub struct Channel {
    sender: SendRequest<Bytes>,
    address: String,
    task: AbortHandle,
}

/// The replies to a call, once they come.
pub struct Replies(pub ResponseFuture);

impl Channel {
    pub(crate) async fn connect(address: &str, dialer: &Dialer) -> io::Result<Self> {
        Self::over(dialer.open(address, &[b"h2"]).await?, address).await
    }

    /// A task of the calling runtime serves the connection.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: &str,
    ) -> io::Result<Self> {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (sender, connection) = builder.handshake(stream).await.map_err(io::Error::other)?;
        Ok(Self { sender, address: address.into(), task: tokio::spawn(connection).abort_handle() })
    }

    pub fn is_open(&self) -> bool {
        !self.task.is_finished()
    }

    /// Begins a call. The caller writes the framed requests, and ends the stream.
    pub async fn open(
        &self,
        method: Method,
        mut headers: HeaderMap,
    ) -> io::Result<(SendStream<Bytes>, Replies)> {
        let uri =
            Uri::builder().scheme("http").authority(&*self.address).path_and_query(method.path());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(framing::CONTENT_TYPE));
        headers.insert(TE, HeaderValue::from_static("trailers"));
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (http::Method::POST, uri.build().map_err(io::Error::other)?, headers);
        let mut sender = self.sender.clone().ready().await.map_err(io::Error::other)?;
        let (response, stream) = sender.send_request(request, false).map_err(io::Error::other)?;
        Ok((stream, Replies(response)))
    }

    /// Makes a call that has one request, and returns all its replies in their frames.
    pub async fn call(
        &self,
        method: Method,
        headers: HeaderMap,
        request: &impl prost::Message,
    ) -> io::Result<Vec<u8>> {
        let (mut stream, replies) = self.open(method, headers).await?;
        stream.send_data(framing::framed(request).into(), true).map_err(io::Error::other)?;
        replies.read_to_end().await
    }
}

impl Replies {
    /// Fails unless gRPC's own status is OK.
    pub async fn read_to_end(self) -> io::Result<Vec<u8>> {
        let (head, mut body) = self.0.await.map_err(io::Error::other)?.into_parts();
        let mut frames = Vec::new();
        while let Some(chunk) = body.data().await.transpose().map_err(io::Error::other)? {
            body.flow_control().release_capacity(chunk.len()).map_err(io::Error::other)?;
            frames.extend_from_slice(&chunk);
        }
        let trailers = body.trailers().await.map_err(io::Error::other)?.unwrap_or(head.headers);
        let text = |name| trailers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        match text("grpc-status") {
            "0" => Ok(frames),
            code => Err(io::Error::other(format!("gRPC status {code}: {}", text("grpc-message")))),
        }
    }
}

/// The first reply among `frames`.
pub fn decode_reply<R: Response>(frames: &[u8]) -> io::Result<R> {
    let first =
        framing::messages(frames).next().ok_or_else(|| io::Error::other("there is no reply"))?;
    R::decode(first).map_err(io::Error::other)
}
