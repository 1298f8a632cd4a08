//! The writes of one commit. A later write to a key replaces an earlier one.

use std::collections::BTreeMap;

use prost::Message;

use super::keys::{self, Write};
use super::tree::Tree;
use crate::Result;

pub struct KeyWrite {
    /// `None` removes the key.
    pub value: Option<Vec<u8>>,
    /// False spares the checksum a look for the old value.
    pub may_be_stored: bool,
}

#[derive(Default)]
pub struct Batch(BTreeMap<Vec<u8>, KeyWrite>);

impl Batch {
    /// A key with no parts.
    pub fn set(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.write(key.into(), Some(value.into()), true);
    }

    pub fn unset(&mut self, key: impl Into<Vec<u8>>) {
        self.write(key.into(), None, true);
    }

    /// For a value that has at least as many parts as the one that it replaces.
    pub fn put(&mut self, key: &[u8], value: &impl Message) {
        self.put_parts(key, value, true);
    }

    /// For a key that holds a new run's id or a new commit's, and so cannot be stored.
    pub fn put_new(&mut self, key: &[u8], value: &impl Message) {
        self.put_parts(key, value, false);
    }

    pub fn set_new(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.write(key, Some(value), false);
    }

    pub fn replace(&mut self, tree: &Tree, key: &[u8], value: &impl Message) -> Result<()> {
        self.remove_under(tree, key.to_vec())?;
        self.put(key, value);
        Ok(())
    }

    /// Removes all that starts with the prefix, whether it is stored or in this batch.
    pub fn remove_under(&mut self, tree: &Tree, prefix: Vec<u8>) -> Result<()> {
        for (_, write) in self.0.range_mut(keys::under(prefix.clone())) {
            write.value = None;
        }
        for key in tree.parts(prefix).keys() {
            self.unset(key?.to_vec());
        }
        Ok(())
    }

    /// The value as it is once this batch is applied.
    pub fn get<T: Message + Default>(&self, tree: &Tree, key: &[u8]) -> Result<Option<T>> {
        let mut own = self.0.range(keys::under(key)).map(|(_, write)| &write.value).peekable();
        match own.peek() {
            None => tree.get(key),
            Some(None) => Ok(None),
            Some(Some(_)) => Ok(Some(T::decode(&own.flatten().flatten().copied().collect::<Vec<u8>>()[..])?)),
        }
    }

    pub fn has_second_part(&self, tree: &Tree, key: &[u8]) -> Result<bool> {
        let second = keys::part(key, 1);
        Ok(self.0.contains_key(&second) || tree.0.contains_key(second)?)
    }

    pub fn writes(&self) -> impl Iterator<Item = Write> {
        self.0.iter().map(|(key, write)| (key.clone(), write.value.clone()))
    }

    pub fn into_writes(self) -> impl Iterator<Item = (Vec<u8>, KeyWrite)> {
        self.0.into_iter()
    }

    fn put_parts(&mut self, key: &[u8], value: &impl Message, may_be_stored: bool) {
        for (number, part) in value.encode_to_vec().chunks(keys::PART_BYTES).enumerate() {
            self.write(keys::part(key, number), Some(part.to_vec()), may_be_stored);
        }
    }

    fn write(&mut self, key: Vec<u8>, value: Option<Vec<u8>>, may_be_stored: bool) {
        // Only the first write to a key knows what is stored under it.
        self.0.entry(key).or_insert(KeyWrite { value: None, may_be_stored }).value = value;
    }
}
