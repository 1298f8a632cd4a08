use droveway_proto::LEASE_KEY;
use droveway_proto::v1::blobs_server::Blobs;
use droveway_proto::v1::*;
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Streaming};

use super::call::{Api, Outgoing, Reply, incoming, open, reply, reply_with_all};

/// One that cannot be read counts as a lease that nobody holds.
fn lease_in<T>(request: &Request<T>) -> Option<Lease> {
    let text = request.metadata().get(LEASE_KEY)?.to_str().unwrap_or_default();
    Some(Lease::from_metadata(text).unwrap_or_default())
}

#[tonic::async_trait]
impl Blobs for Api {
    async fn find_missing(&self, request: Request<FindMissingRequest>) -> Reply<FindMissingResponse> {
        let lease = lease_in(&request);
        let (caller, request) = open(request)?;
        reply(FindMissingResponse { digests: self.0.find_missing(&caller, lease, request.digests).await? })
    }

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Reply<UploadResponse> {
        let lease = lease_in(&request);
        let (caller, request) = open(request)?;
        self.0.upload(&caller, lease, incoming("the upload", request)).await?;
        reply(UploadResponse {})
    }

    type DownloadStream = Outgoing<DownloadResponse>;

    async fn download(&self, request: Request<DownloadRequest>) -> Reply<Self::DownloadStream> {
        let lease = lease_in(&request);
        let (caller, request) = open(request)?;
        let content = self.0.download(&caller, lease, &request.digest).await?;
        reply_with_all(content.map_ok(|data| DownloadResponse { data }).boxed())
    }
}
