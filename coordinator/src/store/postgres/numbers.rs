//! PostgreSQL has no unsigned numbers.

/// One that is too large is a time that never comes, or a bound that nothing reaches.
pub fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

/// For the position under an idempotency key, which a caller chooses freely. It keeps their order.
pub fn of_position(position: u64) -> i64 {
    i64::MIN.wrapping_add_unsigned(position)
}

pub fn position_of(stored: i64) -> u64 {
    stored.abs_diff(i64::MIN)
}

pub fn unsigned(row: &tokio_postgres::Row, column: &str) -> crate::Result<u64> {
    Ok(row.try_get::<_, i64>(column)?.unsigned_abs())
}
