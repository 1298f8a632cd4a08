//! What all the expressions of one step may build. Fuel bounds each of them; this bounds their sum.

use std::cell::Cell;

use minijinja::value::ValueKind;
use minijinja::{ErrorKind, State, Value};

use crate::json::Spelled;
use crate::{Failure, code};

/// MiniJinja takes one fuel for this many bytes that it builds or visits, and half as much for an item of a list.
pub const FUEL_BYTES: u64 = 64;
const ITEM_BYTES: u64 = 32;
pub const LIGHT_BYTES: u64 = 4 << 20;
pub const HEAVY_BYTES: u64 = 256 << 20;

pub struct Budget {
    pub value_bytes: u64,
    pub is_heavy: bool,
    total: u64,
    spent: Cell<u64>,
}

impl Budget {
    /// For a thread that others wait on.
    pub fn light(value_bytes: u64) -> Self {
        Self { value_bytes: value_bytes.min(LIGHT_BYTES), is_heavy: false, total: LIGHT_BYTES, spent: Cell::new(0) }
    }

    pub fn heavy(value_bytes: u64) -> Self {
        Self { value_bytes, is_heavy: true, total: HEAVY_BYTES.max(value_bytes.saturating_mul(4)), spent: Cell::new(0) }
    }

    pub fn of(total: u64) -> Self {
        Self { total, ..Self::light(total) }
    }

    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    pub fn spend(&self, bytes: u64) -> Result<(), Failure> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() <= self.total {
            return Ok(());
        }
        let spent = self.spent.get();
        let total = self.total;
        Err(Failure::new(
            code::TOO_LARGE,
            format!("the node's expressions build at least {spent} bytes; the limit is {total} bytes"),
        ))
    }

    /// It stops at the limit, since a lazy or shared list can be far larger than memory.
    pub fn spend_on(&self, value: &Value) -> Result<(), Failure> {
        let text = value.as_str().or_else(|| Spelled::of(value).map(|number| &*number.text));
        self.spend(ITEM_BYTES + text.map_or(0, str::len) as u64)?;
        if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
            return Ok(());
        }
        value.try_iter().into_iter().flatten().try_for_each(|item| {
            let entry = (value.kind() == ValueKind::Map).then(|| value.get_item(&item).unwrap_or_default());
            [item].iter().chain(&entry).try_for_each(|part| self.spend_on(part))
        })
    }
}

/// How many bytes an expression may still build or visit.
pub fn room(state: &State) -> u64 {
    state.fuel_levels().map_or(0, |(_, left)| left * FUEL_BYTES)
}

pub fn charge_bytes(state: &State, bytes: usize) -> Result<(), minijinja::Error> {
    state.consume_fuel(bytes as u64 / FUEL_BYTES)
}

pub fn charge_items(state: &State, items: usize) -> Result<(), minijinja::Error> {
    charge_bytes(state, items.saturating_mul(ITEM_BYTES as usize))
}

/// A list can hold one large value many times at no cost, yet printing or comparing it visits them all. So whatever can
/// repeat a value pays for its whole result.
pub fn charge_whole(state: &State, value: Value) -> Result<Value, minijinja::Error> {
    if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        let left = Budget::of(room(state));
        left.spend_on(&value).map_err(|_| ErrorKind::OutOfFuel)?;
        state.consume_fuel(left.spent() / FUEL_BYTES)?;
    }
    Ok(value)
}
