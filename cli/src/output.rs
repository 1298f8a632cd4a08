//! Results go to stdout; progress and messages go to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::{Error, Result};

const WARNINGS_SHOWN: usize = 20;

/// Like `eprintln!`, but a closed stderr is no reason to panic.
macro_rules! tell {
    ($($words:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($words)*);
    }};
}
pub(crate) use tell;

pub fn warn(warnings: &[String]) {
    let label = console::style("warning:").for_stderr().yellow().bold();
    warnings.iter().take(WARNINGS_SHOWN).for_each(|warning| tell!("{label} {}", plain(warning)));
    if warnings.len() > WARNINGS_SHOWN {
        tell!("{label} there are {} more", warnings.len() - WARNINGS_SHOWN);
    }
}

pub fn print(line: impl Display) -> Result<()> {
    written(writeln!(io::stdout().lock(), "{line}"))
}

pub fn written(result: io::Result<()>) -> Result<()> {
    result.map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::OutputClosed,
        _ => Error::unavailable(format!("cannot write the output: {cause}")),
    })
}

/// Users' text, without what a terminal would obey.
pub fn plain(text: &str) -> String {
    console::strip_ansi_codes(text).replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

/// Columns as wide as their widest cell.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = rows.into_iter().collect();
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| console::measure_text_width(cell)).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| console::pad_str(cell, *width, console::Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Prints one JSON line for each item, or a table under the words of `heading`.
pub fn print_list<T>(
    as_json: bool,
    items: &[T],
    json: impl Fn(&T) -> serde_json::Value,
    heading: &str,
    row: impl Fn(&T) -> Vec<String>,
    if_none: &str,
) -> Result<()> {
    if as_json {
        items.iter().try_for_each(|item| print(json(item)))
    } else if items.is_empty() {
        tell!("{if_none}");
        Ok(())
    } else {
        print(table([heading.split(' ').map(String::from).collect()].into_iter().chain(items.iter().map(row))))
    }
}

/// `None` for 0, which stands for no time.
pub fn utc_time(millis: u64) -> Option<String> {
    jiff::Timestamp::from_millisecond(millis as i64).ok().filter(|_| millis > 0).map(|at| at.to_string())
}

pub fn duration(millis: u64) -> String {
    match millis {
        ..1000 => format!("{millis}ms"),
        1000..60_000 => format!("{:.1}s", millis as f64 / 1000.0),
        _ => humantime::format_duration(Duration::from_secs(millis / 1000)).to_string(),
    }
}

pub fn local_time(millis: u64) -> String {
    let at = jiff::Timestamp::from_millisecond(millis as i64).unwrap_or_default();
    at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// With the zone's abbreviation or offset.
pub fn time_in(millis: u64, zone: &str) -> String {
    let at = jiff::Timestamp::from_millisecond(millis as i64).unwrap_or_default();
    let zone = jiff::tz::TimeZone::get(zone).unwrap_or(jiff::tz::TimeZone::UTC);
    at.to_zoned_datetime(zone).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

pub fn now_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond() as u64
}

/// It shows only on a terminal, and until it is dropped.
pub fn bar(doing: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:30.cyan/dim} {human_pos}/{human_len}  {eta} left  {msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━━─");
    ProgressBar::new(length).with_style(style).with_prefix(doing).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Shows a step that takes a while, until it is dropped. Without a terminal it is one line.
pub fn spinner(what: String) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    if spinner.is_hidden() {
        tell!("{what}");
    }
    spinner.set_style(
        ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg:.dim}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner()),
    );
    spinner.set_prefix(what);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// `DROVEWAY_LOG` sets the level of Droveway's own messages.
pub fn start_logging(serves: bool, as_json: bool) {
    let usual = if serves { LevelFilter::INFO } else { LevelFilter::WARN };
    let level = std::env::var("DROVEWAY_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(usual);
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let format = match as_json {
        true => format.json().flatten_event(true).boxed(),
        false => format.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("droveway", level)).init();
}

/// JSON with every number as it is written.
pub fn indented(json: &str) -> Result<String> {
    droveway_workflow::json::pretty(json).map_err(Error::unavailable)
}

/// A result in JSON: indented for a person, and on one line for a program.
pub fn show(global: &crate::args::Global, result: impl Display) -> Result<()> {
    if global.json || !console::user_attended() { print(result) } else { print(indented(&result.to_string())?) }
}
