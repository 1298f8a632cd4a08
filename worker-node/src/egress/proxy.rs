//! A task's proxy: a port on its container's loopback that speaks HTTP, CONNECT and SOCKS5.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use droveway_sandbox::PROXY_PORT;
use droveway_workflow::{Failure, code};
use fast_socks5::server::Socks5ServerProtocol;
use fast_socks5::{ReplyError, Socks5Command};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HOST, HeaderMap};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Guard;
use super::dialer::{Dialer, Server};
use super::relay::relay;

/// Of one task. More wait their turn.
const CONNECTIONS_MAX: usize = 128;
const SOCKS5: u8 = 5;

type Answer = Response<Either<Incoming, Full<Bytes>>>;

/// Programs differ in which case they read.
pub fn proxy_variables(guard: &Guard, services: &[String]) -> Vec<(String, String)> {
    let http = format!("http://127.0.0.1:{PROXY_PORT}");
    let socks = format!("socks5h://127.0.0.1:{PROXY_PORT}");
    // Loopback is the task's own, unless the operator has opened the worker's and the task has no services on it.
    let is_own = !services.is_empty() || !guard.is_open(Ipv4Addr::LOCALHOST.into());
    let names = services.iter().map(|name| format!(",{name}"));
    let own = is_own.then(|| ("NO_PROXY", "localhost,127.0.0.1,::1".to_owned() + &names.collect::<String>()));
    let variables = [("HTTP_PROXY", http.clone()), ("HTTPS_PROXY", http), ("ALL_PROXY", socks)].into_iter().chain(own);
    variables.flat_map(|(name, value)| [(name.to_owned(), value.clone()), (name.to_lowercase(), value)]).collect()
}

/// Dropping it closes every connection.
pub async fn serve(listener: &TcpListener, dialer: &Arc<Dialer>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < CONNECTIONS_MAX => match accepted {
                Ok((client, _)) => drop(connections.spawn(Proxy(Arc::clone(dialer)).attend(client))),
                // The worker is out of descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

struct Proxy(Arc<Dialer>);

impl Proxy {
    /// `None` if the connection broke, which its two ends see for themselves.
    async fn attend(self, client: TcpStream) -> Option<()> {
        let mut first = [0];
        client.set_nodelay(true).ok()?;
        client.peek(&mut first).await.ok()?;
        if first == [SOCKS5] { self.attend_socks(client).await } else { self.attend_http(client).await }
    }

    async fn attend_socks(&self, client: TcpStream) -> Option<()> {
        let (client, command, target) =
            Socks5ServerProtocol::accept_no_auth(client).await.ok()?.read_command().await.ok()?;
        if command != Socks5Command::TCPConnect {
            return client.reply_error(&ReplyError::CommandNotSupported).await.ok();
        }
        let (host, port) = target.into_string_and_port();
        match self.0.connect(&host, port).await {
            Ok(server) => {
                relay(client.reply_success((Ipv4Addr::UNSPECIFIED, 0).into()).await.ok()?, server).await;
                Some(())
            }
            Err(failure) if failure.code == code::EGRESS => {
                client.reply_error(&ReplyError::ConnectionNotAllowed).await.ok()
            }
            Err(_) => client.reply_error(&ReplyError::HostUnreachable).await.ok(),
        }
    }

    async fn attend_http(&self, client: TcpStream) -> Option<()> {
        let tunnel = OnceLock::new();
        let answer = |request| async {
            Ok::<_, Infallible>(self.answer(request, &tunnel).await.unwrap_or_else(|failure| {
                let status = if failure.code == code::EGRESS { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
                own_answer(status, format!("droveway: {failure}\n"))
            }))
        };
        let mut builder = hyper::server::conn::http1::Builder::new();
        let served = builder
            .half_close(true)
            .serve_connection(TokioIo::new(client), service_fn(|request| Box::pin(answer(request))));
        let parts = served.without_shutdown().await.ok()?;
        let client = parts.io.into_inner();
        let early = parts.read_buf;
        let mut server = tunnel.into_inner()?;
        tokio::io::AsyncWriteExt::write_all(&mut server.stream, &early).await.ok()?;
        relay(client, server).await;
        Some(())
    }

    async fn answer(&self, mut request: Request<Incoming>, tunnel: &OnceLock<Server>) -> Result<Answer, Failure> {
        let uri = request.uri().clone();
        let is_tunnel = request.method() == Method::CONNECT;
        let Some(host) = uri.host().filter(|_| is_tunnel || uri.scheme_str() == Some("http")) else {
            return Ok(own_answer(
                StatusCode::BAD_REQUEST,
                "droveway: this proxy takes http:// URLs, and CONNECT for all else\n".to_owned(),
            ));
        };
        let server = self.0.connect(host, uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 })).await?;
        if is_tunnel {
            let _ = tunnel.set(server);
            return Ok(own_answer(StatusCode::OK, String::new()));
        }
        *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        drop_hop_headers(request.headers_mut());
        // The server is told the name that was checked, whatever the task says.
        let checked = uri.port().map_or(host.to_owned(), |port| format!("{host}:{port}"));
        let unsendable = |_| Failure::new(code::EGRESS, format!("{checked:?} is not a host"));
        request.headers_mut().insert(HOST, checked.parse().map_err(unsendable)?);
        let broken = |cause| Failure::new(code::NETWORK, format!("{host} did not answer: {cause}"));
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(server.stream)).await.map_err(broken)?;
        // It ends when the answer has been read or dropped.
        tokio::spawn(connection);
        let mut response = sender.send_request(request).await.map_err(broken)?;
        drop_hop_headers(response.headers_mut());
        Ok(response.map(Either::Left))
    }
}

fn own_answer(status: StatusCode, text: String) -> Answer {
    let mut response = Response::new(Either::Right(Full::from(text)));
    *response.status_mut() = status;
    response
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok()).flat_map(|names| names.split(','));
    let always = ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];
    let names: Vec<String> = listed.chain(always).map(|name| name.trim().to_owned()).collect();
    names.into_iter().for_each(|name| drop(headers.remove(name)));
}
