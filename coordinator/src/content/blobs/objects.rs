//! Reaches a bucket, and reads objects of any size from it however slow the link is.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, GetOptions, GetResult, ObjectStore, RetryConfig};

use crate::{Error, Result};

/// The longest wait for an answer to begin, and then for each piece of it.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// For so long after a request began, object_store repeats or resumes it by itself.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
/// A read fails when so many resumptions in a row have brought no byte.
const FRUITLESS_RESUMPTIONS_MAX: u32 = 3;

pub fn s3(url: &str) -> Result<impl ObjectStore + use<>> {
    let variables = std::env::vars_os();
    let texts = variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    bucket(url, texts.collect(), RETRY_TIMEOUT)
}

fn bucket(url: &str, variables: Vec<(String, String)>, retry_timeout: Duration) -> Result<impl ObjectStore + use<>> {
    let not_a_url = || Error::Invalid("the blob store must be given as s3://BUCKET or s3://BUCKET/PREFIX".to_owned());
    let rest =
        url.strip_prefix("s3://").filter(|rest| !rest.is_empty() && !rest.contains('@')).ok_or_else(not_a_url)?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let retry = RetryConfig { retry_timeout, ..RetryConfig::default() };
    Ok(PrefixStore::new(builder(variables).with_bucket_name(bucket).with_retry(retry).build()?, prefix))
}

fn builder(variables: Vec<(String, String)>) -> AmazonS3Builder {
    // The default timeout is for the whole request, which no large blob would get through.
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
    // Options that are set after `from_env` would replace those of the variables, such as AWS_ALLOW_HTTP.
    let mut builder = AmazonS3Builder::new().with_client_options(options);
    for (name, value) in variables {
        if name.starts_with("AWS_")
            && let Ok(key) = name.to_ascii_lowercase().parse()
        {
            builder = builder.with_config(key, value);
        }
    }
    builder
}

/// The content of `found`, which may be a range. Whenever it breaks off, the rest is asked for.
pub fn resuming(found: GetResult, objects: Arc<dyn ObjectStore>, key: Key) -> BoxStream<'static, Result<Bytes>> {
    let rest = found.range.clone();
    let e_tag = found.meta.e_tag.clone();
    let download = Download { objects, key, e_tag, rest, body: found.into_stream() };
    let step = |mut download: Download| async move {
        let chunk = download.next_chunk().await?;
        Ok(chunk.map(|chunk| (chunk, download)))
    };
    stream::try_unfold(download, step).boxed()
}

struct Download {
    objects: Arc<dyn ObjectStore>,
    key: Key,
    /// Keeps the pieces of two versions from being joined.
    e_tag: Option<String>,
    rest: std::ops::Range<u64>,
    body: BoxStream<'static, object_store::Result<Bytes>>,
}

impl Download {
    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let mut resumptions = 0;
        loop {
            match self.body.try_next().await {
                Ok(Some(chunk)) if chunk.is_empty() => {}
                Ok(Some(chunk)) => {
                    self.rest.start += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Ok(None) => return Ok(None),
                // The read timeout also runs while a slow reader holds the last chunk.
                Err(_) if self.rest.is_empty() => return Ok(None),
                Err(error) if resumptions == FRUITLESS_RESUMPTIONS_MAX => return Err(error.into()),
                Err(error) => {
                    tracing::debug!(%error, key = %self.key, from = self.rest.start, "resuming the read of a blob");
                    resumptions += 1;
                    self.resume().await?;
                }
            }
        }
    }

    async fn resume(&mut self) -> Result<()> {
        let range = Some(self.rest.clone().into());
        let options = GetOptions { range, if_match: self.e_tag.clone(), ..GetOptions::default() };
        self.body = self.objects.get_opts(&self.key, options).await?.into_stream();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use object_store::ObjectStoreExt;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::lock;

    const SIZE: usize = 1000;

    /// How the mock answers one request.
    #[derive(Clone, Copy)]
    enum Answer {
        CutAfter(usize),
        SilentAfter(usize),
        /// In ten pieces, which together take longer than the read timeout.
        Slowly,
        /// The object has another ETag by now.
        Replaced,
    }

    fn content() -> Vec<u8> {
        (0..SIZE).map(|index| (index % 251) as u8).collect()
    }

    async fn answer(connection: TcpStream, how: Answer, starts: Arc<Mutex<Vec<usize>>>) -> std::io::Result<()> {
        let e_tag = if matches!(how, Answer::Replaced) { "\"two\"" } else { "\"one\"" };
        let mut lines = BufReader::new(connection).lines();
        let mut status = "200 OK";
        let mut start = 0;
        let mut matches = true;
        while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
            if let Some(range) = line.strip_prefix("range: bytes=") {
                status = "206 Partial Content";
                start = range.split_once('-').unwrap().0.parse().unwrap();
            }
            matches &= line.strip_prefix("if-match: ").is_none_or(|wanted| wanted == e_tag);
        }
        lock(&starts).push(start);
        let mut connection = lines.into_inner().into_inner();
        if !matches {
            return connection.write_all(b"HTTP/1.1 412 Precondition Failed\r\ncontent-length: 0\r\n\r\n").await;
        }
        let body = &content()[start..];
        let head = format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\netag: {e_tag}\r\ncontent-length: {}\r\n\
             content-range: bytes {start}-{}/{SIZE}\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\r\n",
            body.len(),
            SIZE - 1
        );
        connection.write_all(head.as_bytes()).await?;
        match how {
            Answer::CutAfter(count) => connection.write_all(&body[..count.min(body.len())]).await?,
            Answer::SilentAfter(count) => {
                connection.write_all(&body[..count]).await?;
                std::future::pending::<()>().await;
            }
            Answer::Slowly => {
                for piece in body.chunks(SIZE / 10) {
                    tokio::time::sleep(Duration::from_millis(300)).await;
                    connection.write_all(piece).await?;
                }
            }
            Answer::Replaced => connection.write_all(body).await?,
        }
        Ok(())
    }

    /// Reads from a mock that repeats its last answer. Returns the byte at which each request began, too.
    async fn read(answers: &'static [Answer]) -> (Result<Vec<u8>>, Vec<usize>) {
        #[allow(deprecated, reason = "the binary uses ring too")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let starts = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&starts);
        tokio::spawn(async move {
            for how in answers.iter().chain(std::iter::repeat(answers.last().unwrap())) {
                tokio::spawn(answer(listener.accept().await.unwrap().0, *how, Arc::clone(&noted)));
            }
        });
        let variables = [
            ("AWS_ENDPOINT", endpoint.as_str()),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "key"),
            ("AWS_READ_TIMEOUT", "2s"),
            // A proxy of the environment must not come between.
            ("AWS_PROXY_URL", endpoint.as_str()),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        // With no time for retries, object_store behaves as it does late in a long read.
        let objects = Arc::new(bucket("s3://bucket/prefix", variables.into(), Duration::ZERO).unwrap());
        let key = Key::from("blob");
        let found = objects.get(&key).await.unwrap();
        let chunks: Result<Vec<Bytes>> = resuming(found, objects, key).try_collect().await;
        let starts = lock(&starts).clone();
        (chunks.map(|chunks| chunks.concat()), starts)
    }

    #[test]
    fn only_silence_has_a_time_limit() {
        let setting = |name: &str| builder(Vec::new()).get_config_value(&name.parse().unwrap());
        assert_eq!(setting("aws_timeout"), None);
        assert_eq!(setting("aws_read_timeout").unwrap(), "30s");
    }

    #[tokio::test]
    async fn a_body_that_is_cut_again_and_again_is_read_once() {
        let (read, starts) = read(&[Answer::CutAfter(150)]).await;
        assert_eq!(read.unwrap(), content());
        assert_eq!(starts, [0, 150, 300, 450, 600, 750, 900]);
    }

    #[tokio::test]
    async fn a_silent_body_is_resumed_and_a_slow_one_is_waited_for() {
        let (read, starts) = read(&[Answer::SilentAfter(100), Answer::Slowly]).await;
        assert_eq!(read.unwrap(), content());
        assert_eq!(starts, [0, 100]);
    }

    #[tokio::test]
    async fn a_read_that_gets_no_further_fails() {
        let (read, starts) = read(&[Answer::CutAfter(100), Answer::CutAfter(0)]).await;
        assert!(matches!(read, Err(Error::Blobs(_))));
        assert_eq!(starts, [0, 100, 100, 100]);
    }

    #[tokio::test]
    async fn two_versions_of_an_object_are_not_joined() {
        let (read, _) = read(&[Answer::CutAfter(100), Answer::Replaced]).await;
        assert!(matches!(read, Err(Error::Blobs(object_store::Error::Precondition { .. }))));
    }
}
