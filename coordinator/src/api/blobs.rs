use droveway_proto::v1::blobs_server::Blobs;
use droveway_proto::v1::*;
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Items, Reply};
use crate::Error;

#[tonic::async_trait]
impl Blobs for Api {
    async fn find_missing(&self, request: Request<FindMissingRequest>) -> Reply<FindMissingResponse> {
        let mut digests = Vec::new();
        for digest in request.into_inner().digests {
            if self.0.blobs.size(&digest).await?.is_none() {
                digests.push(digest);
            }
        }
        Ok(Response::new(FindMissingResponse { digests }))
    }

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Reply<UploadResponse> {
        let mut parts = request.into_inner();
        let Some(UploadRequest { blob: Some(blob), data }) = parts.message().await? else {
            return Err(Status::invalid_argument("the first message must name the blob"));
        };
        let limits = &self.0.limits;
        let limit = [limits.image_bytes, limits.artifact_bytes, limits.source_bytes, limits.value_bytes]
            .into_iter()
            .fold(0, u64::max);
        if blob.size > limit {
            return Err(Error::too_large("the blob", blob.size, limit).into());
        }
        let rest = parts
            .map_ok(|part| part.data)
            .map_err(|status| Error::Invalid(format!("the upload broke off: {}", status.message())));
        self.0.blobs.receive(&blob, stream::iter([Ok(data)]).chain(rest)).await?;
        Ok(Response::new(UploadResponse {}))
    }

    type DownloadStream = Items<DownloadResponse>;

    async fn download(&self, request: Request<DownloadRequest>) -> Reply<Self::DownloadStream> {
        let content = self.0.blobs.stream(&request.get_ref().digest, 0).await?;
        Ok(Response::new(content.map_ok(|data| DownloadResponse { data }).map_err(Status::from).boxed()))
    }
}
