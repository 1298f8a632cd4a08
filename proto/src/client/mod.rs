mod batches;
mod blobs;
mod checkpoints;
mod error;
mod operations;
mod runs;
mod servers;
mod sessions;
mod submit;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::Instant;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, ClientTlsConfig};
use tonic::{Request, Response, Status, Streaming};

pub use batches::Action;
pub use error::{Error, HOW_TO_MEND_A_BLOB};

use self::servers::Servers;
use crate::v1::Lease;
use crate::v1::workers_client::WorkersClient;

type Result<T, E = Error> = std::result::Result<T, E>;
type Connection = InterceptedService<Servers, Metadata>;

/// Behind a load balancer, a call that has had no answer for so long may be at a coordinator that is frozen.
const FIRST_SILENCE: Duration = Duration::from_secs(1);
/// A load balancer gives calls that come together to different coordinators. Single tries can all meet the same one.
const TRIES_AT_ONCE: usize = 2;
/// A try that is silent may be at a sound coordinator after all, so the newest ones stay open beside each other.
const OPEN_TRIES_MAX: usize = 4;

/// A connection to a coordinator, which is made when first needed and made again when it breaks. Clones share it.
#[derive(Clone)]
pub struct Client {
    servers: Servers,
    metadata: Metadata,
    server: Arc<str>,
    patience: Duration,
    /// Its patience holds only for a coordinator whose storage fails.
    outlasts_any_outage: bool,
}

/// What every call carries.
#[derive(Clone)]
pub struct Metadata(Arc<[(&'static str, AsciiMetadataValue)]>);

impl Interceptor for Metadata {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        self.0.iter().for_each(|(key, value)| drop(request.metadata_mut().insert(*key, value.clone())));
        Ok(request)
    }
}

impl Client {
    /// `server` is `https://HOST:PORT`, `http://HOST:PORT`, `HOST:PORT` or `unix:PATH`; or several coordinators of one
    /// cluster, with commas between them. Call it inside a Tokio runtime.
    pub fn new(server: &str, token: &str) -> Result<Self> {
        Self::connect(server, token, ClientTlsConfig::new().with_native_roots())
    }

    /// The same, trusting these certificate authorities, in PEM, in place of the system's.
    pub fn trusting(server: &str, token: &str, authorities: &[u8]) -> Result<Self> {
        if !servers::addresses_in(server).all(|address| address.starts_with("https://")) {
            return Err(Error::Invalid(format!(
                "a certificate authority is given, so {server:?} must start with https://"
            )));
        }
        Self::connect(server, token, ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities)))
    }

    fn connect(server: &str, token: &str, tls: ClientTlsConfig) -> Result<Self> {
        let client = Self {
            servers: Servers::new(server, tls)?,
            metadata: Metadata(Arc::new([])),
            server: server.into(),
            patience: Duration::from_secs(60),
            outlasts_any_outage: false,
        };
        client.carrying("authorization", &format!("Bearer {}", token.trim()), "the token")
    }

    /// Without this, calls are about the token's own namespace, or `default` for a token of the whole cluster.
    pub fn in_namespace(&self, namespace: &str) -> Result<Self> {
        self.carrying(crate::NAMESPACE_KEY, namespace, "the namespace")
    }

    /// The runs that it submits become part of the trace with this W3C `traceparent`.
    pub fn in_trace(&self, traceparent: &str) -> Result<Self> {
        self.carrying("traceparent", traceparent, "the trace context")
    }

    #[doc(hidden)]
    pub fn under_lease(&self, Lease { epoch, number }: Lease, namespace: &str) -> Self {
        let leased = self.carrying(crate::LEASE_KEY, &format!("{epoch}-{number}"), "the lease");
        // By the namespace, the call finds its coordinator.
        leased.and_then(|leased| leased.in_namespace(namespace)).unwrap_or_else(|_| self.clone())
    }

    /// Its session is with that one coordinator, whichever is reached first.
    #[doc(hidden)]
    pub fn of_member(&self, epoch: u64) -> Self {
        self.carrying(crate::MEMBER_KEY, &epoch.to_string(), "the member").unwrap_or_else(|_| self.clone())
    }

    /// The same client at another address. One that has TLS never goes without.
    #[doc(hidden)]
    pub fn at(&self, address: &str) -> Result<Self> {
        if self.server.contains("https://") && !address.starts_with("https://") {
            return Err(Error::Invalid(format!("{address} has no TLS")));
        }
        Ok(Self { servers: self.servers.with_same_trust(address)?, server: address.into(), ..self.clone() })
    }

    fn carrying(&self, key: &'static str, text: &str, what: &str) -> Result<Self> {
        let mut value: AsciiMetadataValue =
            text.parse().map_err(|_| Error::Invalid(format!("{what} holds characters that cannot be sent")))?;
        value.set_sensitive(key == "authorization");
        Ok(Self { metadata: Metadata(self.metadata.0.iter().cloned().chain([(key, value)]).collect()), ..self.clone() })
    }

    /// For the generated clients in [`crate::v1`].
    pub fn connection(&self) -> Connection {
        InterceptedService::new(self.servers.clone(), self.metadata.clone())
    }

    fn items<T: Send + 'static>(&self, stream: Streaming<T>) -> BoxStream<'static, Result<T>> {
        let client = self.clone();
        stream.map_err(move |status| client.error(status)).boxed()
    }

    /// How long submissions, waits and transfers go on trying while the coordinator cannot be reached. The default is a minute.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// For a caller that has its own bound on the wait.
    #[doc(hidden)]
    pub fn outlasting_any_outage(self) -> Self {
        Self { outlasts_any_outage: true, ..self }
    }

    #[doc(hidden)]
    pub fn workers(&self) -> WorkersClient<Connection> {
        WorkersClient::new(self.connection())
    }

    #[doc(hidden)]
    pub fn error(&self, status: Status) -> Error {
        let error = Error::from_status(&self.server, &status);
        if matches!(error, Error::Unreachable { .. }) {
            self.servers.choose_again();
        }
        error
    }

    fn answer<T>(&self, response: std::result::Result<Response<T>, Status>) -> Result<T> {
        response.map(Response::into_inner).map_err(|status| self.error(status))
    }

    /// Makes a call that is safe to repeat, and makes it again after ever longer silences. A load balancer answers the
    /// pings that would otherwise show a frozen coordinator.
    async fn unless_stuck<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let mut silence = FIRST_SILENCE;
        let mut tries = VecDeque::from([Box::pin(call())]);
        loop {
            let first_answer = async { select_all(tries.iter_mut()).await.0 };
            if !self.servers.may_be_a_load_balancer() {
                return first_answer.await;
            }
            if let Ok(answer) = tokio::time::timeout(silence, first_answer).await {
                return answer;
            }
            tries.extend((0..TRIES_AT_ONCE).map(|_| Box::pin(call())));
            tries.drain(..tries.len().saturating_sub(OPEN_TRIES_MAX));
            silence = silence.saturating_mul(2);
        }
    }

    /// Repeats a call that is safe to repeat, each time the coordinator is back from an outage.
    async fn persist<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        self.persist_in_transfer(|| self.unless_stuck(&call)).await
    }

    /// The same, for one that may rightly be silent for long and is dear to repeat.
    async fn persist_in_transfer<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let mut failing_since = None;
        loop {
            match call().await {
                Err(error) => self.recover(error, &mut failing_since).await?,
                done => return done,
            }
        }
    }

    /// Returns when it is worth trying again. `failing_since` is when the coordinator's storage first failed this call.
    async fn recover(&self, error: Error, failing_since: &mut Option<Instant>) -> Result<()> {
        if matches!(error, Error::Storage(_))
            && failing_since.get_or_insert_with(Instant::now).elapsed() < self.patience
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
            return Ok(());
        }
        self.outlast(error).await
    }

    /// Returns once the coordinator answers again; or the error, if it is no outage or patience has run out.
    async fn outlast(&self, mut error: Error) -> Result<()> {
        let began = Instant::now();
        while matches!(error, Error::Unreachable { .. })
            && (self.outlasts_any_outage || began.elapsed() < self.patience)
        {
            tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
            match self.describe().await {
                Err(still @ Error::Unreachable { .. }) => error = still,
                _ => return Ok(()),
            }
        }
        Err(error)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_call_gets_through_though_the_first_try_of_each_moment_meets_the_frozen_coordinator() {
        let client = Client::new("127.0.0.1:1", "token").unwrap();
        let last_try_at = Cell::new(None::<Instant>);
        let call = || {
            let is_first = last_try_at.replace(Some(Instant::now())).is_none_or(|at| at.elapsed() > FIRST_SILENCE / 2);
            async move { if is_first { std::future::pending().await } else { Ok(()) } }
        };
        tokio::time::timeout(FIRST_SILENCE * 30, client.unless_stuck(call)).await.unwrap().unwrap();
    }
}
