//! A span of the day on some zone's wall clock, such as `22:00-05:00 Europe/Berlin`.

use std::{fmt, str::FromStr};

use jiff::{Timestamp, ToSpan, ZonedDateTime, civil::Time, fmt::temporal::DateTimeParser, tz::TimeZone};

use super::bare;

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    opens: Time,
    closes: Time,
    /// The machine's, if none is given.
    pub zone: Option<TimeZone>,
}

impl Window {
    /// The first moment from `now` on that is inside the window.
    pub fn opening(&self, now: Timestamp) -> ZonedDateTime {
        let zone = self.zone.clone().unwrap_or_else(TimeZone::system);
        let today = now.to_zoned_datetime(zone.clone()).date();
        // Yesterday's may still be open, and a change of the clocks can swallow tomorrow's.
        let opening = today.saturating_sub(1.day()).series(1.day()).take(4).find_map(|day| {
            let last_day = if self.closes < self.opens { day.tomorrow().ok()? } else { day };
            let opens = zone.to_timestamp(day.to_datetime(self.opens)).ok()?.max(now);
            (opens < zone.to_timestamp(last_day.to_datetime(self.closes)).ok()?).then_some(opens)
        });
        opening.expect("clocks do not change two days running").to_zoned_datetime(zone)
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let help = "write it like 02:00-05:00 or \"22:00-05:00 Europe/Berlin\", on the 24-hour clock";
        let text = bare(text).replace(" to ", "-");
        let (opens, rest) = text.split_once(['-', '–', '—']).ok_or(help)?;
        let rest = rest.trim_start();
        let (closes, zone) =
            rest.split_at(rest.find(|c| !matches!(c, '0'..='9' | ':' | '.')).unwrap_or(rest.len()));
        let (opens, closes) = time_of_day(opens).zip(time_of_day(closes)).ok_or(help)?;
        if opens == closes {
            return Err("it opens and closes at the same time".into());
        }
        let zone = Some(zone.trim()).filter(|zone| !zone.is_empty()).map(time_zone).transpose()?;
        Ok(Self { opens, closes, zone })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.opens.strftime("%R"), self.closes.strftime("%R"))
    }
}

/// A name from the time zone database, or an offset.
pub fn time_zone(text: &str) -> Result<TimeZone, String> {
    match bare(text) {
        "Z" | "z" => Ok(TimeZone::UTC),
        name => DateTimeParser::new()
            .parse_time_zone(name)
            .map_err(|_| format!("{name:?} is not a time zone such as Europe/Berlin, UTC or +02:00")),
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    let parts: Vec<i8> =
        text.trim().split([':', '.']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    match parts[..] {
        [24] | [24, 0] => Some(Time::midnight()),
        [hour] => Time::new(hour, 0, 0, 0).ok(),
        [hour, minute] => Time::new(hour, minute, 0, 0).ok(),
        [hour, minute, second] => Time::new(hour, minute, second, 0).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_opens_on_its_zones_clock() {
        for (window, now, opening) in [
            ("02:00-05:00 UTC", "2027-01-10T01:00Z", "2027-01-10T02:00Z"),
            ("02:00-05:00 UTC", "2027-01-10T04:59Z", "2027-01-10T04:59Z"),
            ("02:00-05:00 UTC", "2027-01-10T05:00Z", "2027-01-11T02:00Z"),
            ("22:00-05:00 UTC", "2027-01-10T23:00Z", "2027-01-10T23:00Z"),
            ("22:00-05:00 UTC", "2027-01-10T01:00Z", "2027-01-10T01:00Z"),
            ("22:00-05:00 UTC", "2027-01-10T12:00Z", "2027-01-10T22:00Z"),
            ("22:00-24:00 -08:00", "2027-01-10T01:00Z", "2027-01-10T06:00Z"),
            ("02:00-05:00 Asia/Tokyo", "2027-01-10T12:00Z", "2027-01-10T17:00Z"),
            // Berlin's clocks skip from 02:00 to 03:00 on 28 March.
            ("02:00-05:00 Europe/Berlin", "2027-03-27T12:00Z", "2027-03-28T01:00Z"),
            ("02:00-03:00 Europe/Berlin", "2027-03-27T12:00Z", "2027-03-29T00:00Z"),
        ] {
            let found = window.parse::<Window>().unwrap().opening(now.parse().unwrap());
            assert_eq!(found.timestamp(), opening.parse().unwrap(), "{window} at {now}");
        }
    }

    #[test]
    fn spellings_agree_and_the_rest_is_refused() {
        for typed in ["2-5 utc", "2:00 – 5:00 UTC\r\n", "02.00 to 05.00Z"] {
            assert_eq!(typed.parse::<Window>(), "02:00-05:00 UTC".parse(), "{typed}");
        }
        for typed in ["", "02:00", "02:00-25:00", "2-2", "2am-5am", "2-5pm", "2-5 Mars/Olympus"] {
            assert!(typed.parse::<Window>().is_err(), "{typed}");
        }
    }
}
