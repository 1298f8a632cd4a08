//! Fetches manifests and blobs of one image from one host, and repeats what fails for a passing reason.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use docker_credential::DockerCredential;
use oci_spec::distribution::Reference;
use reqwest::header::{ACCEPT, CONTENT_RANGE, HeaderName, RANGE};
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode, Url};
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, OnceCell};

use super::certificates::Certificates;
use super::credentials;
use super::failure::{Failure, read_json};
use super::location::Location;
use super::redirect::{Reach, follow};
use super::settings::Settings;
use super::sign_in::{Challenge, Pass};
use crate::error::{Context, off_runtime, with_causes};
use crate::image::manifest::{Descriptor, MANIFEST_TYPES};
use crate::{Digest, Error, Result};

const RETRIES_MAX: usize = 4;
/// Fewer, since the registry itself is still to be tried.
const MIRROR_RETRIES_MAX: usize = 1;
const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);

/// It knows only the login of its own host, so a mirror cannot come by a registry's.
pub struct Endpoint<'a> {
    settings: &'a Settings,
    location: &'a Location,
    image: &'a Reference,
    client: Client,
    api: Url,
    repository: String,
    /// Looked up at the first challenge, as a helper may be slow or prompt the user.
    login: OnceCell<Option<DockerCredential>>,
    pass: Mutex<Option<Pass>>,
    has_answered: AtomicBool,
}

impl<'a> Endpoint<'a> {
    pub fn new(settings: &'a Settings, location: &'a Location, image: &'a Reference) -> Result<Self> {
        // Fails only when a provider is installed already. ring lacks post-quantum key exchange, and needs no CMake.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let certificates = Certificates::find(&settings.certificate_folders, &location.name)?;
        let api = location.api(!certificates.is_empty())?;
        let client = certificates
            .add_to(Client::builder())
            .user_agent(concat!("droveway/", env!("CARGO_PKG_VERSION")))
            // `follow` does it, and keeps the login from other hosts.
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIME_MAX)
            .read_timeout(settings.silence_max)
            .build()
            .map_err(|cause| {
                Error::Unavailable(format!("cannot set up TLS for {}: {}", location.name, with_causes(&cause)))
            })?;
        Ok(Self {
            settings,
            location,
            image,
            client,
            api,
            repository: location.repository(image.repository()),
            login: OnceCell::new(),
            pass: Mutex::new(None),
            has_answered: AtomicBool::new(false),
        })
    }

    /// The manifest with this digest or else with the image's tag, and the digest that the host states for it.
    pub async fn manifest(&self, pinned: Option<&Digest>) -> Result<(Vec<u8>, Option<Digest>)> {
        let name = pinned.map_or_else(|| self.image.tag().unwrap_or("latest").to_owned(), Digest::to_string);
        let path = format!("manifests/{name}");
        let fetch = || async {
            let response = self.get(&path, Some((ACCEPT, MANIFEST_TYPES.join(", ")))).await?;
            let stated = header(&response, "docker-content-digest").and_then(|text| text.parse().ok());
            Ok((read_json(response).await?, stated))
        };
        self.retrying(fetch).await.map_err(|failure| match failure.status() {
            Some(StatusCode::NOT_FOUND) => {
                Error::NotFound(format!("the registry has no image {}; check its name and tag", self.image))
            }
            _ => self.explain(failure),
        })
    }

    /// Fills the empty file at `path`. The caller checks the digest.
    pub async fn blob(&self, blob: &Descriptor, path: &Path) -> Result<()> {
        self.retrying(|| self.continue_blob(blob, path)).await.map_err(|failure| match failure.status() {
            Some(StatusCode::NOT_FOUND) => {
                Error::NotFound(format!("the registry lacks the blob {} of {}; push it again", blob.digest, self.image))
            }
            _ => self.explain(failure),
        })
    }

    async fn continue_blob(&self, blob: &Descriptor, path: &Path) -> Result<(), Failure> {
        let mut file = tokio::fs::File::options().append(true).open(path).await.at("open", path)?;
        let held = file.metadata().await.at("read", path)?.len();
        let (mut response, mut size) = self.get_rest(blob, held).await?;
        file.set_len(size).await.at("write", path)?;
        while let Some(chunk) = response.chunk().await? {
            size += chunk.len() as u64;
            if size > blob.size {
                let fault = format!("the blob {} is corrupt: it has more than its {} bytes", blob.digest, blob.size);
                return Err(Error::Invalid(format!("{fault}; push the image again")).into());
            }
            file.write_all(&chunk).await.at("write", path)?;
            // A write that is still under way would spoil the length that the next try goes by.
            file.flush().await.at("write", path)?;
        }
        if size < blob.size { Err(Failure::Cut(size)) } else { Ok(()) }
    }

    /// Asks for what follows the bytes that are `held`, and says where the answer begins. Not all hosts serve ranges.
    async fn get_rest(&self, blob: &Descriptor, held: u64) -> Result<(Response, u64), Failure> {
        let path = format!("blobs/{}", blob.digest);
        if held > 0 {
            let start = format!("bytes {held}-");
            match self.get(&path, Some((RANGE, format!("bytes={held}-")))).await {
                Ok(whole) if whole.status() != StatusCode::PARTIAL_CONTENT => return Ok((whole, 0)),
                Ok(rest) if header(&rest, CONTENT_RANGE.as_str()).is_some_and(|range| range.starts_with(&start)) => {
                    return Ok((rest, held));
                }
                Err(failure) if failure.status() != Some(StatusCode::RANGE_NOT_SATISFIABLE) => return Err(failure),
                _ => {}
            }
        }
        Ok((self.get(&path, None).await?, 0))
    }

    /// Signs in when the host asks for it, which it does again whenever a token has expired.
    async fn get(&self, path: &str, header: Option<(HeaderName, String)>) -> Result<Response, Failure> {
        let mut response = self.send(path, header.clone()).await?;
        // A host that the request was redirected to must not choose where the login goes.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == self.api.origin()
            && let Some(challenge) = Challenge::find(response.headers())
            && let Some(pass) = challenge.answer(&self.client, &self.api, &self.repository, self.login().await?).await?
        {
            *self.pass.lock().await = Some(pass);
            response = self.send(path, header).await?;
        }
        if response.status().is_success() { Ok(response) } else { Err(Failure::of_response(response).await) }
    }

    async fn send(&self, path: &str, header: Option<(HeaderName, String)>) -> Result<Response, Failure> {
        let mut request = self.client.get(format!("{}{}/{path}", self.api, self.repository));
        if let Some(registry) = &self.location.mirrored {
            // containerd's way to tell a mirror of several registries which one is meant.
            request = request.query(&[("ns", registry)]);
        }
        if let Some((name, value)) = header {
            request = request.header(name, value);
        }
        if let Some(pass) = self.pass.lock().await.clone() {
            request = pass.add_to(request);
        }
        let response = follow(request, Reach::AnyOrigin).await?;
        self.has_answered.store(true, Ordering::Relaxed);
        Ok(response)
    }

    async fn login(&self) -> Result<Option<&DockerCredential>> {
        let Some(config) = self.settings.logins.clone() else { return Ok(None) };
        let name = self.location.name.clone();
        let find = || off_runtime(move || Ok(credentials::find(&config, &name)));
        Ok(self.login.get_or_try_init(find).await?.as_ref())
    }

    async fn retrying<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let retries = if self.location.mirrored.is_some() { MIRROR_RETRIES_MAX } else { RETRIES_MAX };
        let pauses = ExponentialBuilder::new().with_min_delay(self.settings.first_pause).with_max_times(retries);
        attempt
            .retry(pauses.with_jitter())
            .when(|failure| failure.may_pass(self.has_answered.load(Ordering::Relaxed)))
            .adjust(|failure, pause| Some(pause?.max(failure.retry_after())))
            .notify(|failure, pause| tracing::warn!("pulling {}: {failure}; trying again in {pause:.1?}", self.image))
            .await
    }

    fn explain(&self, failure: Failure) -> Error {
        match failure {
            Failure::Local(error) => error,
            Failure::Status { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. }
            | Failure::LoginRejected(_) => Error::NotFound(format!(
                "the registry refused access to {}: {failure}; check its name, or sign in with `docker login {}`",
                self.image, self.location.name
            )),
            _ => Error::Unavailable(format!("cannot pull {}: {failure}", self.image)),
        }
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
