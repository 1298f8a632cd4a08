//! One page of a list, with the list's total.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::history::index::Part;

pub const ROWS: usize = 50;
/// For lists that stand beside others.
pub const FEW_ROWS: usize = 10;

/// Pages count from 0.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    pub page: usize,
}

pub fn rows_of(page: usize, size: usize) -> Range<usize> {
    let first = page.saturating_mul(size);
    first..first.saturating_add(size)
}

#[derive(Serialize)]
pub struct Paged<T> {
    total: usize,
    page: usize,
    size: usize,
    items: Vec<T>,
}

impl<T> Paged<T> {
    pub fn new<U: Into<T>>(Part { total, items }: Part<U>, page: usize, size: usize) -> Self {
        Self { total, page, size, items: items.into_iter().map(Into::into).collect() }
    }

    pub fn of_all<U: Into<T>>(all: Vec<U>, page: usize, size: usize) -> Self {
        Self::new(Part::of(all.into_iter(), rows_of(page, size)), page, size)
    }
}
