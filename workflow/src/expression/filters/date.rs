//! Formats and shifts times.

use jiff::Span;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use minijinja::Value;

use crate::expression::arguments::Arguments;
use crate::expression::types::{Result, refusal, text};

const FORMAT_BYTES_MAX: usize = 256;

/// `date(format, zone, add)`. With no `zone` a time keeps its own offset. A date, or a time with no offset, is taken to be in `zone` already.
pub fn date(value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let mut argument =
        |name, usual: &str| text("date", &arguments.next(name).unwrap_or(usual.into())).map(str::to_owned);
    let format = argument("format", "%Y-%m-%d")?;
    let zone = argument("zone", "")?;
    let shift = argument("add", "0s")?;
    let written = text("date", value)?;
    if format.len() > FORMAT_BYTES_MAX {
        return Err(refusal(format!("the format of `date` has more than the limit of {FORMAT_BYTES_MAX} bytes")));
    }

    let zone = (!zone.is_empty()).then(|| named_zone(&zone)).transpose()?;
    let shift: Span = shift
        .parse()
        .map_err(|_| refusal(format!("`date` cannot add {shift:?}; write it like '-1d', '2h' or '1mo'")))?;
    let time = Pieces::parse(written).and_then(|pieces| {
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let named = pieces.to_time_zone_with(&TimeZoneDatabase::bundled())?;
        let own = pieces.to_numeric_offset().map(TimeZone::fixed).or(named.clone()).or(zone.clone());
        let time = local.to_zoned_datetime(own.unwrap_or(TimeZone::UTC))?;
        Ok(zone.or(named).map_or(time.clone(), |zone| time.with_time_zone(zone)))
    });
    let time = time.map_err(|_| {
        refusal(format!(
            "`date` cannot read {:?}; it takes 2026-03-04 or 2026-03-04T09:30:00Z",
            format!("{written:.60}")
        ))
    })?;
    let formatted = time.checked_add(shift).and_then(|time| strtime::format(&format, &time));
    formatted.map(Value::from).map_err(|cause| refusal(format!("`date` failed: {cause}")))
}

fn named_zone(name: &str) -> Result<TimeZone> {
    let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| refusal(format!("`date` knows no time zone {name:?}; use an IANA name")))
}
