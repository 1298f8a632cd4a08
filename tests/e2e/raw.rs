//! gRPC calls by path and bytes, whatever their type.

use droveway_proto::Client;
use futures_util::stream;
use prost::bytes::BufMut;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Request, Status};

struct Raw;

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, output: &mut EncodeBuf<'_>) -> Result<(), Status> {
        output.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        let mut item = Vec::new();
        item.put(input);
        Ok(Some(item))
    }
}

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

/// `method` is like `Runs/Get`. Returns the first answer, which is empty if there is none.
pub async fn call(client: &Client, method: &str, request: Vec<u8>) -> Result<Vec<u8>, Status> {
    let (mut grpc, path) = (tonic::client::Grpc::new(client.connection()), format!("/droveway.v1.{method}"));
    grpc.ready().await.unwrap();
    let answers = grpc.streaming(Request::new(stream::iter([request])), path.parse().unwrap(), Raw).await?;
    Ok(answers.into_inner().message().await?.unwrap_or_default())
}
