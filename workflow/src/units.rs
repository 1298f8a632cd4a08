//! Reads the texts of settings, whether a file has them or an expression gives them.

use std::time::Duration;

pub const NAME_BYTES_MAX: usize = 64;
/// A hundred years: times plus durations stay far from overflow.
pub const DURATION_MAX: Duration = Duration::from_secs(100 * 366 * 86_400);

pub struct Unreadable {
    pub message: String,
    pub help: Option<String>,
}

pub type Parse<T> = fn(&str) -> Result<T, Unreadable>;

fn unreadable(message: String, help: &str) -> Unreadable {
    Unreadable { message, help: Some(help.to_owned()).filter(|help| !help.is_empty()) }
}

pub fn text(text: &str) -> Result<String, Unreadable> {
    Ok(text.to_owned())
}

/// Names become parts of paths and of NATS subjects.
pub fn name(text: &str) -> Result<String, Unreadable> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if (1..=NAME_BYTES_MAX).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') {
        return Ok(text.to_owned());
    }
    let help = format!("use 1 to {NAME_BYTES_MAX} ASCII letters, digits, `_` and `-`");
    Err(unreadable(format!("{text:?} cannot be a name"), &help))
}

pub fn count(text: &str) -> Result<u64, Unreadable> {
    let count = text.parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| unreadable(format!("`{text}` is not a whole number of 1 or more"), ""))
}

pub fn duration(text: &str) -> Result<Duration, Unreadable> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= DURATION_MAX);
    duration.ok_or_else(|| {
        unreadable(format!("`{text}` is not a duration"), "write it with a unit: 500ms, 30s, 10m, 1h30m, 7d")
    })
}

pub fn period(text: &str) -> Result<Duration, Unreadable> {
    let period = Some(duration(text)?).filter(|time| time.as_millis() > 0);
    period.ok_or_else(|| unreadable("this must be longer than 0".to_owned(), ""))
}

pub fn bytes(text: &str) -> Result<u64, Unreadable> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|bytes| *bytes >= 1 << 20);
    size.ok_or_else(|| {
        unreadable(format!("`{text}` is not a size of 1MiB or more"), "write it with a unit: 64MiB, 2GiB")
    })
}

/// Cores, as `0.5` or `500m`, in thousandths.
pub fn cpu_millis(text: &str) -> Result<u64, Unreadable> {
    let millis = text.strip_suffix('m').map_or_else(|| text.parse().map(|cores: f64| cores * 1000.0), str::parse);
    let millis = millis.ok().filter(|millis| (10.0..=4_096_000.0).contains(millis));
    let millis =
        millis.ok_or_else(|| unreadable(format!("`{text}` is not a number of cores from 0.01 to 4096"), ""))?;
    Ok(millis.round() as u64)
}
