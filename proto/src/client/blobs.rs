use std::io::{self, SeekFrom};
use std::path::Path;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncSeek, AsyncSeekExt, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{Client, Connection, Error, Result};
use crate::v1::blobs_client::BlobsClient;
use crate::v1::*;
use crate::{Hasher, digest_of};

const CHUNK_BYTES: usize = 256 << 10;

impl Client {
    fn blobs(&self) -> BlobsClient<Connection> {
        BlobsClient::new(self.connection())
    }

    /// Those of the blobs that the coordinator lacks.
    pub async fn missing(&self, digests: Vec<String>) -> Result<Vec<String>> {
        let request = FindMissingRequest { digests };
        Ok(self.persist(|| async { self.answer(self.blobs().find_missing(request.clone()).await) }).await?.digests)
    }

    pub async fn upload_bytes(&self, bytes: Bytes) -> Result<Blob> {
        let blob = digest_of(&bytes);
        self.upload(&blob, || async { Ok(io::Cursor::new(bytes.clone())) }).await.map(|()| blob)
    }

    pub async fn upload_file(&self, path: &Path) -> Result<Blob> {
        let mut file = std::fs::File::open(path)?;
        let hash = move || {
            let mut hasher = Hasher::default();
            io::copy(&mut io::BufReader::with_capacity(CHUNK_BYTES, &mut file), &mut hasher).map(|_| hasher.finish())
        };
        let blob = tokio::task::spawn_blocking(hash).await.map_err(io::Error::from)??;
        self.upload_hashed_file(path, &blob).await.map(|()| blob)
    }

    /// For a file whose digest and size are known, as from a [`Hasher`] that it was written through.
    pub async fn upload_hashed_file(&self, path: &Path, blob: &Blob) -> Result<()> {
        self.upload(blob, || tokio::fs::File::open(path)).await
    }

    async fn upload<R, F>(&self, blob: &Blob, open: impl Fn() -> F) -> Result<()>
    where
        R: AsyncRead + Send + 'static,
        F: Future<Output = io::Result<R>>,
    {
        if self.missing(vec![blob.digest.clone()]).await?.is_empty() {
            return Ok(());
        }
        self.persist_in_transfer(|| async { self.upload_once(blob, open().await?).await }).await
    }

    /// Boxed because rustc cannot prove a future `Send` across tonic's streaming call.
    fn upload_once(&self, blob: &Blob, content: impl AsyncRead + Send + 'static) -> BoxFuture<'_, Result<()>> {
        let first = UploadRequest { blob: Some(blob.clone()), data: Bytes::new() };
        // A read that fails ends the stream early, and the coordinator refuses what is cut short.
        let chunks = ReaderStream::with_capacity(content, CHUNK_BYTES);
        let rest =
            chunks.filter_map(|chunk| std::future::ready(chunk.ok().map(|data| UploadRequest { blob: None, data })));
        Box::pin(async move { self.answer(self.blobs().upload(stream::iter([first]).chain(rest)).await).map(drop) })
    }

    /// Writes a blob from the start of `output`, and checks it against its digest.
    pub async fn download(&self, digest: &str, output: &mut (impl AsyncWrite + AsyncSeek + Unpin)) -> Result<()> {
        let mut failing_since = None;
        while let Err(error) = self.download_once(digest, output).await {
            self.recover(error, &mut failing_since).await?;
        }
        Ok(())
    }

    async fn download_once(&self, digest: &str, output: &mut (impl AsyncWrite + AsyncSeek + Unpin)) -> Result<()> {
        let mut chunks = self.answer(self.blobs().download(DownloadRequest { digest: digest.to_owned() }).await)?;
        output.seek(SeekFrom::Start(0)).await?;
        let mut hasher = Hasher::default();
        while let Some(chunk) = chunks.message().await.map_err(|status| self.error(status))? {
            hasher.update(&chunk.data);
            output.write_all(&chunk.data).await?;
        }
        output.flush().await?;
        match hasher.finish().digest {
            found if found == digest => Ok(()),
            found => Err(Error::Server(format!(
                "its copy of the blob {digest} is corrupt: the content has the digest {found}"
            ))),
        }
    }

    /// The JSON text of a value, fetched if it is a blob. No value is `null`.
    pub async fn json_text(&self, value: Option<&Value>) -> Result<String> {
        match value.and_then(|value| value.form.as_ref()) {
            None => Ok("null".to_owned()),
            Some(value::Form::Json(json)) => Ok(json.clone()),
            Some(value::Form::Blob(blob)) => {
                let mut content = io::Cursor::new(Vec::new());
                self.download(&blob.digest, &mut content).await.map_err(Error::of_named_blob)?;
                String::from_utf8(content.into_inner()).map_err(not_json)
            }
        }
    }

    /// A value, such as [`Run::outputs`], parsed. An integer of over 64 bits is an error; [`Client::json_text`] has it.
    pub async fn json(&self, value: Option<&Value>) -> Result<serde_json::Value> {
        let text = self.json_text(value).await?;
        let parsed = serde_json::from_str(&text).map_err(not_json)?;
        match rounded_integer(&parsed, &text) {
            Some(digits) => Err(Error::Invalid(format!("the value holds {digits}, which only `json_text` can keep"))),
            None => Ok(parsed),
        }
    }
}

/// The digits in the text that a large float was parsed from, if it was written as an integer.
fn rounded_integer<'a>(value: &serde_json::Value, text: &'a str) -> Option<&'a str> {
    let mut unseen = vec![value];
    let mut large = std::collections::HashSet::new();
    while let Some(value) = unseen.pop() {
        unseen.extend(value.as_array().into_iter().flatten());
        unseen.extend(value.as_object().into_iter().flat_map(|entries| entries.values()));
        let float = value.as_f64().filter(|float| value.is_f64() && float.abs() >= i64::MAX as f64);
        large.extend(float.map(|float| float.abs().to_bits()));
    }
    let is_its_source = |word: &&str| {
        word.bytes().all(|byte| byte.is_ascii_digit())
            && word.parse().is_ok_and(|float: f64| large.contains(&float.to_bits()))
    };
    (!large.is_empty()).then(|| text.split([',', ':', '[', ']', '}', '-', ' ']).find(is_its_source)).flatten()
}

fn not_json(cause: impl std::fmt::Display) -> Error {
    Error::Server(format!("a value is not JSON: {cause}"))
}
