//! Where the servers take their connections from.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use rustix::process::{Resource, getrlimit};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Router, TcpIncoming};

use crate::{Error, Result};

/// A connection that has sent nothing for so long, or has not finished its handshake, is closed.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const HANDSHAKES_AT_ONCE: usize = 4096;

pub enum Listener {
    Tcp(TcpListener, Option<Tls>),
    Unix(tokio::net::UnixListener),
}

/// tonic's own TLS offers HTTP/2 alone, which would turn away clients of the HTTP server.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Both files are PEM; the first holds the server's certificate and then its chain.
    pub fn load(certificates: &Path, key: &Path) -> Result<Self> {
        let unreadable = |what, path: &Path, cause| {
            Error::Invalid(format!("cannot read {what} in PEM from {}: {cause}", path.display()))
        };
        let chain = CertificateDer::from_pem_file(certificates)
            .and_then(|_| CertificateDer::pem_file_iter(certificates)?.collect());
        let chain = chain.map_err(|cause| unreadable("a certificate", certificates, cause))?;
        let private = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("a private key", key, cause))?;
        let provider =
            CryptoProvider::get_default().ok_or_else(|| Error::Invalid("TLS has no provider installed".to_owned()))?;
        let builder =
            rustls::ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let mut config = builder
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
            .map_err(|cause| {
                Error::Invalid(format!(
                    "the key {} does not go with the certificate {}: {cause}",
                    key.display(),
                    certificates.display()
                ))
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

impl Listener {
    /// Another handle on the same socket, which stays open while either lives.
    pub(crate) fn duplicate(&self) -> Result<Self> {
        let duplicated = match self {
            Self::Unix(listener) => listener
                .as_fd()
                .try_clone_to_owned()
                .and_then(|socket| tokio::net::UnixListener::from_std(socket.into()))
                .map(Self::Unix),
            Self::Tcp(listener, tls) => {
                let listener =
                    listener.as_fd().try_clone_to_owned().and_then(|socket| TcpListener::from_std(socket.into()));
                listener.map(|listener| Self::Tcp(listener, tls.clone()))
            }
        };
        duplicated.map_err(|cause| Error::Io { action: "listen".to_owned(), cause })
    }

    /// Once `closing` is cancelled, clients are told to connect anew, and it returns when their calls have ended.
    pub(crate) async fn serve(self, server: Router, closing: CancellationToken) -> Result<()> {
        let closed = closing.cancelled_owned();
        Ok(match self {
            Self::Unix(listener) => {
                server.serve_with_incoming_shutdown(UnixListenerStream::new(listener), closed).await
            }
            Self::Tcp(listener, None) => {
                let has_spoken = async |connection: TcpStream| connection.peek(&mut [0]).await.map(|_| connection);
                server.serve_with_incoming_shutdown(greeted(listener, has_spoken), closed).await
            }
            Self::Tcp(listener, Some(Tls(acceptor))) => {
                let connections = greeted(listener, move |connection| acceptor.accept(connection));
                server.serve_with_incoming_shutdown(connections, closed).await
            }
        }?)
    }
}

/// The connections that get through `greet` in time.
fn greeted<T, F: Future<Output = io::Result<T>>>(
    listener: TcpListener,
    greet: impl Fn(TcpStream) -> F,
) -> impl Stream<Item = io::Result<T>> {
    // Those that say nothing must leave descriptors for the rest, and for the store.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let at_once = HANDSHAKES_AT_ONCE.min((descriptors / 5 * 2) as usize).max(1);
    // The server's own TCP settings do not reach a listener that it is handed.
    let greetings = TcpIncoming::from(listener).with_nodelay(Some(true)).map(move |accepted| {
        let greeting = accepted.map(&greet);
        async {
            let Ok(greeting) = greeting else { return tokio::time::sleep(ACCEPT_PAUSE).map(|()| None).await };
            tokio::time::timeout(HANDSHAKE_PATIENCE, greeting).await.ok()?.ok().map(Ok)
        }
    });
    greetings.buffer_unordered(at_once).filter_map(std::future::ready)
}
