//! Reads whole values out of their parts.

use std::ops::Range;

use prost::Message;

use super::keys;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Tree(pub sled::Db);

impl Tree {
    pub fn parts(&self, prefix: impl Into<Vec<u8>>) -> sled::Iter {
        self.0.range(keys::under(prefix))
    }

    /// For one of the settings, which are not in parts.
    pub fn number(&self, key: &[u8]) -> Result<Option<u64>> {
        Ok(self.0.get(key)?.map(|value| keys::number_in(&value)))
    }

    pub fn has(&self, prefix: Vec<u8>) -> Result<bool> {
        Ok(self.parts(prefix).next().transpose()?.is_some())
    }

    /// The value under exactly this key.
    pub fn get<T: Message + Default>(&self, key: &[u8]) -> Result<Option<T>> {
        match self.0.get(keys::part(key, 0))? {
            None => Ok(None),
            Some(only) if only.len() < keys::PART_BYTES => Ok(Some(T::decode(&*only)?)),
            Some(_) => self.first(key.to_vec()),
        }
    }

    pub fn first<T: Message + Default>(&self, prefix: Vec<u8>) -> Result<Option<T>> {
        Ok(self.under(prefix).next().transpose()?.map(|(_, value)| value))
    }

    /// The key of the last value under a prefix.
    pub fn last_key(&self, prefix: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let last = self.parts(prefix).next_back().transpose()?;
        Ok(last.map(|(key, _)| without_part_number(&key).to_vec()))
    }

    pub fn values<T: Message + Default>(&self, prefix: impl Into<Vec<u8>>) -> Result<Vec<T>> {
        self.under(prefix.into()).map(|found| found.map(|(_, value)| value)).collect()
    }

    pub fn under<T: Message + Default>(&self, prefix: Vec<u8>) -> impl Iterator<Item = Result<(Vec<u8>, T)>> + use<T> {
        self.range(keys::under(prefix))
    }

    /// Each value with its key, in order.
    pub fn range<T: Message + Default>(
        &self,
        keys: Range<Vec<u8>>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, T)>> + use<T> {
        let mut parts = self.0.range(keys).peekable();
        std::iter::from_fn(move || {
            Some(parts.next()?.map_err(Error::from).and_then(|(key, first)| {
                let key = without_part_number(&key);
                let mut bytes = first.to_vec();
                // Looking for a further part costs as much as finding the first.
                while bytes.len() % keys::PART_BYTES == 0
                    && let Some(part) =
                        parts.next_if(|next| next.as_ref().map_or(true, |(next, _)| next.starts_with(key)))
                {
                    bytes.extend_from_slice(&part?.1);
                }
                Ok((key.to_vec(), T::decode(&bytes[..])?))
            }))
        })
    }

    /// The keys of the values in a range, last first.
    pub fn keys_backwards(&self, keys: Range<Vec<u8>>) -> impl Iterator<Item = Result<Vec<u8>>> + use<> {
        self.0.range(keys).keys().rev().filter_map(|part| match part {
            Ok(key) => Some(Ok(key.strip_suffix(&[0; keys::PART_NUMBER_BYTES])?.to_vec())),
            Err(error) => Some(Err(error.into())),
        })
    }
}

fn without_part_number(key: &[u8]) -> &[u8] {
    &key[..key.len().saturating_sub(keys::PART_NUMBER_BYTES)]
}
