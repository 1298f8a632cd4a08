use droveway_workflow::{Due, Limits, Workflow};
use jiff::Timestamp;

const MINUTE: u64 = 60_000;

/// The times at which runs start during the two days from `from`, if the coordinator is down for `down` minutes of them.
fn fired(cron: &str, from: &str, down: std::ops::Range<u64>) -> Vec<String> {
    let text = format!("schedule: {{cron: '{cron}', timezone: America/New_York}}\nnodes: {{a: {{value: 1}}}}");
    let workflow = Workflow::parse(&text, "w", &Limits::default(), &mut |_| unreachable!()).unwrap();
    let from = from.parse::<Timestamp>().unwrap().as_millisecond() as u64;
    // All that a restart keeps is `handled`.
    let mut handled = from;
    let mut fired = Vec::new();
    for minute in (0..48 * 60).step_by(10).filter(|minute| !down.contains(minute)) {
        let up_since = from + if minute >= down.end { down.end * MINUTE } else { 0 };
        loop {
            match workflow.schedule().unwrap().due(handled, up_since, from + minute * MINUTE + 123, false) {
                Due::Start(at) => {
                    handled = at;
                    fired.push(Timestamp::from_millisecond(at as i64).unwrap().to_string());
                }
                Due::Pass(until) => handled = until,
                Due::Nothing | Due::CancelLast => break,
            }
        }
    }
    fired
}

#[test]
fn a_time_that_a_clock_change_skips_or_repeats_fires_once_whenever_the_coordinator_restarts() {
    for start in (0..9 * 60).step_by(10) {
        for down in [start..start, start..start + 20, start..start + 90] {
            let spring = fired("30 2 * * *", "2027-03-14T00:00:00Z", down.clone());
            assert_eq!(spring, ["2027-03-14T07:00:00Z", "2027-03-15T06:30:00Z"], "{down:?}");
            let autumn = fired("30 1 * * *", "2027-11-07T00:00:00Z", down.clone());
            assert_eq!(autumn, ["2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z"], "{down:?}");
        }
    }
}

#[test]
fn an_hourly_line_keeps_its_pace_through_the_repeated_hour() {
    assert_eq!(fired("30 * * * *", "2027-11-07T00:00:00Z", 0..0).len(), 48);
}

#[test]
fn overlap_cancel_goes_to_the_newest_time_even_after_a_restart() {
    let text = "schedule: {cron: '* * * * *', overlap: cancel, catch_up: all}\nnodes: {a: {value: 1}}";
    let workflow = Workflow::parse(text, "w", &Limits::default(), &mut |_| unreachable!()).unwrap();
    let due = |handled, up_since, now, is_active| workflow.schedule().unwrap().due(handled, up_since, now, is_active);
    assert_eq!(due(0, 3 * MINUTE, 3 * MINUTE + 5, true), Due::Nothing);
    assert_eq!(due(0, 3 * MINUTE, 4 * MINUTE, true), Due::Pass(4 * MINUTE - 1));
    assert_eq!(due(4 * MINUTE - 1, 3 * MINUTE, 4 * MINUTE, true), Due::CancelLast);
    assert_eq!(due(4 * MINUTE - 1, 3 * MINUTE, 6 * MINUTE, false), Due::Pass(6 * MINUTE - 1));
}
