use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::document::Item;
use super::reader::{Read, Reader, entries, one_or_many, only_keys_like, optional, required};
use super::{Problem, suggest};
use crate::Schedule;
use crate::inputs::Inputs;
use crate::schedule::{CatchUp, Overlap};

const LINES_MAX: usize = 64;

pub fn read<'a>(item: &'a Item, reader: Reader<'a>, declared: &Inputs) -> Read<Schedule> {
    only_keys_like(
        item,
        &["cron", "timezone", "overlap", "catch_up", "inputs"],
        r#"{cron: "30 2 * * *", timezone: Europe/Paris}"#,
    )?;
    let written = required(item, "cron")?;
    let lines = one_or_many(written);
    if !(1..=LINES_MAX).contains(&lines.len()) {
        return Err(Problem::new(&written.span, format!("a schedule has 1 to {LINES_MAX} cron lines")));
    }
    let texts = lines.iter().map(|line| reader.fixed(line)).collect::<Read<Vec<_>>>()?;
    let overlaps =
        [("skip", Overlap::Skip), ("queue", Overlap::Queue), ("allow", Overlap::Allow), ("cancel", Overlap::Cancel)];
    let catch_ups = [
        ("none", CatchUp::None),
        ("latest", CatchUp::Latest),
        ("all", CatchUp::All),
        ("false", CatchUp::None),
        ("true", CatchUp::All),
    ];
    let given = optional(item, "inputs", entries)?.unwrap_or_default();
    let schedule = Schedule {
        lines: lines.iter().map(|line| cron_line(line, reader)).collect::<Read<_>>()?,
        zone: optional(item, "timezone", |item| zone(item, reader))?.unwrap_or(TimeZone::UTC),
        overlap: optional(item, "overlap", |item| reader.choice(item, &overlaps))?.unwrap_or(Overlap::Skip),
        catch_up: optional(item, "catch_up", |item| reader.choice(item, &catch_ups))?.unwrap_or(CatchUp::Latest),
        cron_text: texts.join("; "),
        zone_name: optional(item, "timezone", |item| reader.fixed(item))?.unwrap_or("UTC").to_owned(),
        inputs: given.iter().map(|entry| Ok((entry.key.clone(), reader.json(&entry.value)?))).collect::<Read<_>>()?,
    };
    let place = &item.get("inputs").unwrap_or(item).span;
    if let (Err(error), false) = (declared.bind(schedule.inputs.clone()), reader.is_stored) {
        return Err(Problem::new(place, format!("in the schedule's `inputs`, {error}")));
    }
    for (entry, input) in given.iter().filter_map(|entry| Some((entry, declared.get(&entry.key).ok()?))) {
        reader.check_spelling(&entry.value, &input.schema)?;
    }
    Ok(schedule)
}

fn cron_line<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Cron> {
    let text = reader.fixed(item)?;
    let bad_line = |cause: &dyn std::fmt::Display| {
        Problem::new(&item.span, format!("`{text}` is not a cron line: {cause}"))
            .help("its fields are minute, hour, day, month and weekday; seconds may come first")
    };
    // With this rule a line that names its hours fires once for each, on the days when clocks change too.
    let parser = CronParser::builder()
        .seconds(Seconds::Optional)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let line = parser.parse(text).map_err(|cause| bad_line(&cause))?;
    let beginning = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
    line.find_next_occurrence(&beginning, false).map_err(|_| bad_line(&"no day matches it"))?;
    Ok(line)
}

fn zone<'a>(item: &'a Item, reader: Reader<'a>) -> Read<TimeZone> {
    let name = reader.fixed(item)?;
    let zones = TimeZoneDatabase::bundled();
    zones.get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<String> = zones.available().map(|known| known.to_string()).collect();
        let hint = Some(suggest(name, known.iter().map(String::as_str))).filter(|hint| !hint.starts_with("known"));
        Problem::new(&item.span, format!("unknown time zone `{name}`"))
            .help(hint.unwrap_or_else(|| "use an IANA name, such as America/New_York".to_owned()))
    })
}
