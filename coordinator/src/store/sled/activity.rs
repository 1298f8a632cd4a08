//! The value under an active run's key: one byte for its state, the dormancy if it has one, and the name of its batch.

use prost::Message;

use crate::store::records::Dormancy;

const WAITING: u8 = 0;
const ADMITTED: u8 = 1;
const DORMANT: u8 = 2;

pub struct Activity<'a> {
    pub is_admitted: bool,
    pub dormancy: Option<Dormancy>,
    pub batch: &'a str,
}

impl<'a> Activity<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut value = match &self.dormancy {
            Some(dormancy) => [vec![DORMANT], dormancy.encode_length_delimited_to_vec()].concat(),
            None if self.is_admitted => vec![ADMITTED],
            None => vec![WAITING],
        };
        value.extend(self.batch.as_bytes());
        value
    }

    pub fn decode(value: &'a [u8]) -> Option<Self> {
        let (state, mut rest) = value.split_first()?;
        let dormancy = (*state == DORMANT).then(|| Dormancy::decode_length_delimited(&mut rest)).transpose().ok()?;
        Some(Self { is_admitted: *state != WAITING, dormancy, batch: str::from_utf8(rest).ok()? })
    }
}
