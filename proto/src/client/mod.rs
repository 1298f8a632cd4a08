mod blobs;
mod error;
mod operations;
mod runs;
mod submit;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};

pub use error::Error;

use crate::v1::workers_client::WorkersClient;

type Result<T> = std::result::Result<T, Error>;
type Connection = InterceptedService<Channel, Bearer>;

/// A connection to a coordinator, which is made when first needed and made again when it breaks. Clones share it.
#[derive(Clone)]
pub struct Client {
    connection: Connection,
    server: Arc<str>,
    patience: Duration,
}

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

impl Client {
    /// `server` is `http://HOST:PORT`, `HOST:PORT` or `unix:PATH`. Call it inside a Tokio runtime.
    pub fn new(server: &str, token: &str) -> Result<Self> {
        let url = if server.contains("://") || server.starts_with("unix:") {
            server.to_owned()
        } else {
            format!("http://{server}")
        };
        let endpoint =
            Endpoint::from_shared(url).ok().filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http")));
        let channel = endpoint
            .ok_or_else(|| {
                Error::Invalid(format!("{server:?} is not a server's address such as http://127.0.0.1:7420"))
            })?
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(10))
            .keep_alive_while_idle(true)
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(16 << 20)
            .connect_lazy();
        let mut bearer: AsciiMetadataValue = format!("Bearer {}", token.trim())
            .parse()
            .map_err(|_| Error::Invalid("the token holds characters that no token has".to_owned()))?;
        bearer.set_sensitive(true);
        Ok(Self {
            connection: InterceptedService::new(channel, Bearer(bearer)),
            server: server.into(),
            patience: Duration::from_secs(60),
        })
    }

    /// How long submissions, waits and transfers go on trying while the coordinator cannot be reached. The default is a minute.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    #[doc(hidden)]
    pub fn workers(&self) -> WorkersClient<Connection> {
        WorkersClient::new(self.connection.clone())
    }

    #[doc(hidden)]
    pub fn error(&self, status: Status) -> Error {
        Error::from_status(&self.server, &status)
    }

    fn answer<T>(&self, response: std::result::Result<Response<T>, Status>) -> Result<T> {
        response.map(Response::into_inner).map_err(|status| self.error(status))
    }

    /// Repeats a call that is safe to repeat, each time the coordinator is back from an outage.
    async fn persist<T, F: Future<Output = Result<T>>>(&self, mut call: impl FnMut() -> F) -> Result<T> {
        loop {
            match call().await {
                Err(error) => self.outlast(error).await?,
                done => return done,
            }
        }
    }

    /// Returns once the coordinator answers again; or the error, if it is no outage or patience has run out.
    async fn outlast(&self, mut error: Error) -> Result<()> {
        let began = Instant::now();
        while matches!(error, Error::Unreachable { .. }) && began.elapsed() < self.patience {
            tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
            match self.describe().await {
                Err(still @ Error::Unreachable { .. }) => error = still,
                _ => return Ok(()),
            }
        }
        Err(error)
    }
}
