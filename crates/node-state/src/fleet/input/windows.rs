//! Whether one of `rollout.windows` is open, and when that changes.
//!
//! A window is open exactly while its zone's clock shows a time inside it. That one rule covers
//! daylight saving: the times that the clock skips are no part of a window, and those that it
//! repeats are part of it twice.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::civil::DateTime;
use k8s_openapi::jiff::tz::TimeZone;
use shimwright_api::{Rollout, SpecError, Window};

const DAY_SECONDS: i64 = 24 * 3600;
/// How far ahead the next change is looked for. A weekly window that the clock skips once comes
/// back within two weeks.
const HORIZON_SECONDS: i64 = 15 * DAY_SECONDS;

/// A rollout's windows. With none, a change may start at any time.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Windows(Vec<ZonedWindow>);

#[derive(Debug, Clone, PartialEq)]
struct ZonedWindow {
    window: Window,
    zone: TimeZone,
}

/// Whether a change may start, as far as the time is concerned.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum WindowState {
    /// `closes` is `None` if the windows leave no gap.
    Open { closes: Option<Timestamp> },
    /// `opens` is `None` if the spec cannot be used.
    Closed { opens: Option<Opening> },
}

/// The moment at which a window opens. It is shown by that window's own clock.
#[derive(Debug, Clone, PartialEq)]
pub struct Opening {
    /// When the window opens.
    pub time: Timestamp,
    zone: TimeZone,
}

impl Windows {
    pub(crate) fn of(rollout: &Rollout) -> Result<Self, SpecError> {
        let zoned = rollout.windows.iter().cloned().zip(rollout.time_zones()?);
        Ok(Self(zoned.map(|(window, zone)| ZonedWindow { window, zone }).collect()))
    }

    pub(crate) fn at(&self, now: Timestamp) -> WindowState {
        if self.0.is_empty() || self.open_window(now).is_some() {
            let closes = self.edges_after(now).find(|edge| self.open_window(*edge).is_none());
            return WindowState::Open { closes };
        }
        let opens = self
            .edges_after(now)
            .find_map(|time| Some(Opening { time, zone: self.open_window(time)?.zone.clone() }));
        WindowState::Closed { opens }
    }

    fn open_window(&self, time: Timestamp) -> Option<&ZonedWindow> {
        self.0.iter().find(|window| window.is_open(time))
    }

    /// The moments at which some window may open or close, in order, up to the horizon.
    fn edges_after(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let next_edge = move |after: &Timestamp| {
            self.0.iter().filter_map(|window| window.next_edge(*after)).min()
        };
        std::iter::successors(next_edge(&now), next_edge)
            .take_while(move |edge| edge.as_second() - now.as_second() <= HORIZON_SECONDS)
    }
}

impl ZonedWindow {
    fn is_open(&self, time: Timestamp) -> bool {
        let clock = self.zone.to_datetime(time);
        let second = second_of_day(clock);
        let (start, end) = (self.window.start.seconds(), self.window.end.seconds());
        let has_opened_today = second >= start && self.window.opens_on(clock.weekday());
        if start < end {
            has_opened_today && second < end
        } else {
            has_opened_today || second < end && self.window.opens_on(clock.weekday().previous())
        }
    }

    /// The next moment at which the clock reaches the window's start or its end, or jumps.
    fn next_edge(&self, after: Timestamp) -> Option<Timestamp> {
        let after = Timestamp::from_second(after.as_second()).ok()?;
        let second = second_of_day(self.zone.to_datetime(after));
        // An edge that the clock shows now is next reached in a whole day.
        let wait_for = |edge: i64| (edge - second - 1).rem_euclid(DAY_SECONDS) + 1;
        let wait = wait_for(self.window.start.seconds()).min(wait_for(self.window.end.seconds()));
        let reached = Timestamp::from_second(after.as_second() + wait).ok()?;
        let jump = self.zone.following(after).next().map(|transition| transition.timestamp());
        Some(jump.map_or(reached, |jump| jump.min(reached)))
    }
}

fn second_of_day(clock: DateTime) -> i64 {
    i64::from(clock.hour()) * 3600 + i64::from(clock.minute()) * 60 + i64::from(clock.second())
}

impl WindowState {
    pub(crate) const ALWAYS_OPEN: Self = Self::Open { closes: None };

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self, Self::Closed { .. })
    }

    /// When the next window opens, if none is open.
    pub(crate) fn next_opening(&self) -> Option<&Opening> {
        match self {
            Self::Open { .. } => None,
            Self::Closed { opens } => opens.as_ref(),
        }
    }

    pub(crate) fn changes_at(&self) -> Option<Timestamp> {
        match self {
            Self::Open { closes } => *closes,
            Self::Closed { opens } => opens.as_ref().map(|opening| opening.time),
        }
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clock = self.zone.to_datetime(self.time).strftime("%a %Y-%m-%d %H:%M");
        match self.zone.iana_name() {
            Some("UTC") | None => write!(out, "{clock} UTC"),
            Some(zone) => write!(out, "{clock} {zone} ({})", self.time),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn windows(list: Value) -> Windows {
        Windows::of(&serde_json::from_value(json!({"windows": list})).unwrap()).unwrap()
    }

    /// Checks the next changes after `from`, each as `opens TIME` or `closes TIME`.
    #[track_caller]
    fn check(list: Value, from: &str, expected: &[&str]) {
        let windows = windows(list);
        let mut now: Timestamp = from.parse().unwrap();
        let mut changes = Vec::new();
        for _ in expected {
            let state = windows.at(now);
            now = state.changes_at().unwrap();
            changes.push(format!("{} {now}", if state.is_closed() { "opens" } else { "closes" }));
        }
        assert_eq!(changes, expected);
    }

    /// Berlin's clocks go from 02:00 to 03:00 at 2026-03-29T01:00Z, and from 03:00 back to 02:00 at
    /// 2026-10-25T01:00Z. Both days are Sundays.
    fn sundays_in_berlin(start: &str, end: &str) -> Value {
        json!([{"days": ["Sun"], "start": start, "end": end, "timeZone": "Europe/Berlin"}])
    }

    #[test]
    fn with_no_days_and_no_zone_a_window_opens_each_day_in_utc() {
        check(
            json!([{"start": "02:00", "end": "06:00"}]),
            "2026-01-01T01:59:59.5Z",
            &[
                "opens 2026-01-01T02:00:00Z",
                "closes 2026-01-01T06:00:00Z",
                "opens 2026-01-02T02:00:00Z",
            ],
        );
    }

    #[test]
    fn a_window_across_midnight_belongs_to_the_day_of_its_start() {
        check(
            json!([{"days": ["Fri"], "start": "22:00", "end": "04:00"}]),
            "2026-01-02T01:00:00Z",
            &[
                "opens 2026-01-02T22:00:00Z",
                "closes 2026-01-03T04:00:00Z",
                "opens 2026-01-09T22:00:00Z",
            ],
        );
    }

    #[test]
    fn a_day_is_the_zones_own() {
        check(
            json!([{"days": ["Mon"], "start": "01:00", "end": "02:00", "timeZone": "Asia/Kathmandu"}]),
            "2026-01-01T00:00:00Z",
            &["opens 2026-01-04T19:15:00Z", "closes 2026-01-04T20:15:00Z"],
        );
    }

    #[test]
    fn windows_that_touch_or_overlap_are_one() {
        let weekend = json!({"days": ["Sat", "Sun"], "start": "00:00", "end": "24:00"});
        check(
            json!([weekend, {"days": ["Sun"], "start": "23:00", "end": "01:00"}]),
            "2026-01-01T00:00:00Z",
            &["opens 2026-01-03T00:00:00Z", "closes 2026-01-05T01:00:00Z"],
        );
        for list in [json!([]), json!([{"start": "00:00", "end": "24:00"}])] {
            assert_eq!(windows(list).at(Timestamp::UNIX_EPOCH), WindowState::ALWAYS_OPEN);
        }
    }

    #[test]
    fn a_start_in_the_skipped_hour_comes_as_the_clock_jumps() {
        check(
            sundays_in_berlin("02:30", "06:00"),
            "2026-03-22T00:00:00Z",
            &[
                "opens 2026-03-22T01:30:00Z",
                "closes 2026-03-22T05:00:00Z",
                "opens 2026-03-29T01:00:00Z",
                "closes 2026-03-29T04:00:00Z",
            ],
        );
    }

    #[test]
    fn an_end_in_the_skipped_hour_comes_as_the_clock_jumps() {
        check(
            sundays_in_berlin("01:00", "02:30"),
            "2026-03-29T00:00:00Z",
            &["closes 2026-03-29T01:00:00Z"],
        );
    }

    #[test]
    fn a_window_within_the_skipped_hour_waits_for_its_next_day() {
        check(
            sundays_in_berlin("02:00", "03:00"),
            "2026-03-22T02:00:00Z",
            &["opens 2026-04-05T00:00:00Z"],
        );
    }

    #[test]
    fn the_repeated_hour_counts_twice() {
        check(
            sundays_in_berlin("02:00", "03:00"),
            "2026-10-24T12:00:00Z",
            &["opens 2026-10-25T00:00:00Z", "closes 2026-10-25T02:00:00Z"],
        );
        check(
            sundays_in_berlin("02:30", "06:00"),
            "2026-10-24T12:00:00Z",
            &[
                "opens 2026-10-25T00:30:00Z",
                "closes 2026-10-25T01:00:00Z",
                "opens 2026-10-25T01:30:00Z",
                "closes 2026-10-25T05:00:00Z",
            ],
        );
    }

    #[test]
    fn an_opening_is_shown_by_its_own_clock_and_in_utc() {
        let state = windows(sundays_in_berlin("02:00", "06:00"))
            .at("2026-07-01T00:00:00Z".parse().unwrap());
        assert_eq!(
            state.next_opening().unwrap().to_string(),
            "Sun 2026-07-05 02:00 Europe/Berlin (2026-07-05T00:00:00Z)"
        );
    }
}
