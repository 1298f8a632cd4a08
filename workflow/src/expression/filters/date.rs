//! Formats and shifts times.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZoneDatabase;
use jiff::{Span, Timestamp};
use minijinja::Value;

use crate::expression::arguments::Arguments;
use crate::expression::types::{Result, refusal, text};

const FORMAT_BYTES_MAX: usize = 256;

/// `date(format, zone, add)`. A date, or a time with no offset, is taken to be in `zone` already.
pub fn date(value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let mut argument =
        |name, usual: &str| text("date", &arguments.next(name).unwrap_or(usual.into())).map(str::to_owned);
    let format = argument("format", "%Y-%m-%d")?;
    let zone = argument("zone", "UTC")?;
    let shift = argument("add", "0s")?;
    let written = text("date", value)?;
    if format.len() > FORMAT_BYTES_MAX {
        return Err(refusal(format!("the format of `date` has more than the limit of {FORMAT_BYTES_MAX} bytes")));
    }

    let known_zone = TimeZoneDatabase::bundled().get(&zone).ok().filter(|zone| !zone.is_unknown());
    let zone = known_zone.ok_or_else(|| refusal(format!("`date` knows no time zone {zone:?}; use an IANA name")))?;
    let shift: Span = shift
        .parse()
        .map_err(|_| refusal(format!("`date` cannot add {shift:?}; write it like '-1d', '2h' or '1mo'")))?;
    let time = match written.parse::<Timestamp>() {
        Ok(instant) => Ok(instant.to_zoned_datetime(zone)),
        Err(_) => written.parse::<DateTime>().and_then(|local| local.to_zoned_datetime(zone)),
    };
    let time = time.map_err(|_| {
        refusal(format!(
            "`date` cannot read {:?}; it takes 2026-03-04 or 2026-03-04T09:30:00Z",
            format!("{written:.60}")
        ))
    })?;
    let formatted = time.checked_add(shift).and_then(|time| strtime::format(&format, &time));
    formatted.map(Value::from).map_err(|cause| refusal(format!("`date` failed: {cause}")))
}
