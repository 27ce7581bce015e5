//! What a phone reports, and whether to believe it. No I/O.

use serde::Deserialize;
use serde_json::Value;

use super::geo::Place;
use super::record::Fix;

/// September 2001. Anything earlier is seconds, not milliseconds.
const EARLIEST_MS: f64 = 1e12;
/// A clock further ahead than this says nothing about when a fix was measured.
const BELIEVABLE_LEAD_MS: i64 = 60_000;
/// How late a fix from such a clock can be and still be recognised as late.
const LONGEST_DELAY_MS: i64 = 120_000;
/// How much the time from measuring a fix to its arrival usually varies.
const LEAD_NOISE_MS: i64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Report {
    pub place: Place,
    pub measured_at: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawReport {
    lat: Value,
    lon: Value,
    measured_at: Value,
}

impl RawReport {
    pub fn check(self) -> Result<Report, &'static str> {
        let within = |value: &Value, limit: f64| value.as_f64().filter(|degrees| degrees.abs() <= limit);
        let lat = within(&self.lat, 90.0).ok_or("lat must be a number from -90 to 90")?;
        let lon = within(&self.lon, 180.0).ok_or("lon must be a number from -180 to 180")?;
        let place = Place::new(lat, lon);
        if place == (Place { lat: 0, lon: 0 }) {
            return Err("lat and lon are both 0, which is what a device without a position reports");
        }
        let measured_at = match &self.measured_at {
            Value::Null => None,
            time => {
                let time = time.as_f64().filter(|&time| time >= EARLIEST_MS);
                Some(time.ok_or("measured_at must be a time in Unix milliseconds")? as i64)
            }
        };
        Ok(Report { place, measured_at })
    }
}

/// One user's latest fix, from whichever device.
#[derive(Default)]
pub struct Track {
    latest: Option<Fix>,
    /// The latest believable time of measurement.
    believed: i64,
    /// The last accepted time as the phone gave it, however far ahead.
    claimed: i64,
    /// How far ahead that was, and whether the one before was about as far.
    lead: i64,
    is_steady: bool,
}

impl Track {
    pub fn latest(&self) -> Option<Fix> {
        self.latest
    }

    /// The new fix, unless a later one is known.
    pub fn accept(&mut self, report: Report, now: i64) -> Option<Fix> {
        let claimed = report.measured_at.unwrap_or(now);
        // A time before the last claim is from the same fast clock, and not a corrected one, if that clock has
        // been steadily ahead and still is, or if it is nearer to that claim than to our own time.
        let lead = claimed - now;
        let is_still_ahead = self.is_steady && lead > LEAD_NOISE_MS;
        let same_clock = 1..if is_still_ahead { LONGEST_DELAY_MS } else { lead.abs().min(LONGEST_DELAY_MS) };
        if report.measured_at.is_some()
            && (claimed < self.believed || same_clock.contains(&(self.claimed - claimed)))
        {
            return None;
        }
        self.is_steady = lead.abs_diff(self.lead) <= LEAD_NOISE_MS.unsigned_abs();
        (self.claimed, self.lead) = (claimed, lead);
        if claimed <= now + BELIEVABLE_LEAD_MS {
            self.believed = claimed.min(now);
        }
        let at = claimed.min(now).max(self.latest.map_or(0, |fix| fix.at + 1));
        self.latest = Some(Fix { place: report.place, at, received: now });
        self.latest
    }

    /// Takes a fix that another node accepted, and says whether it is the latest.
    pub fn hear(&mut self, fix: Fix) -> bool {
        let is_later = self.latest.is_none_or(|latest| fix.at > latest.at);
        if is_later {
            (self.latest, self.believed) = (Some(fix), fix.at);
        }
        is_later
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    /// Which of these (measured, arrived) pairs of seconds are accepted.
    fn accepted(reports: &[(i64, i64)]) -> Vec<bool> {
        let (mut track, ms) = (Track::default(), |seconds: i64| (1_800_000_000 + seconds) * 1000);
        let accept = |&(measured, now): &(i64, i64)| {
            let before = track.latest().map(|fix| fix.at);
            let fix = track
                .accept(Report { place: Place::new(1.0, 1.0), measured_at: Some(ms(measured)) }, ms(now));
            assert!(fix.is_none_or(|fix| Some(fix.at) > before && fix.at <= ms(now) + 1));
            fix.is_some()
        };
        reports.iter().map(accept).collect()
    }

    #[test]
    fn a_late_fix_is_refused_whatever_the_phones_clock_says() {
        for lead in [-HOUR, 0, 2, 20, 45, HOUR] {
            let reports = [(lead, 0), (lead + 60, 60), (lead + 30, 61), (lead + 90, 90)];
            assert_eq!(accepted(&reports), [true, true, false, true], "{lead} s ahead");
        }
    }

    #[test]
    fn a_fix_from_the_future_holds_nothing_up() {
        for lead in [5, 45, HOUR, 100_000 * HOUR] {
            assert_eq!(accepted(&[(0, 0), (lead, 1), (2, 2), (-5, 3)]), [true, true, true, false]);
        }
    }
}
