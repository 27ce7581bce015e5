//! Numbers, lists and tables as people like to read them.

use std::{fmt::Display, time::Duration};

use comfy_table::{CellAlignment, Table, presets};

const LONGEST_LIST: usize = 12;

/// Three significant digits: `333k`, `13.3M`.
pub fn count(value: f64) -> String {
    scaled(value, ["", "k", "M", "G", "T"])
}

pub fn bytes(value: f64) -> String {
    scaled(value, [" B", " kB", " MB", " GB", " TB"])
}

fn scaled(mut value: f64, units: [&str; 5]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    format!("{}{}", rounded(value, if value < 10.0 { 2 } else { i32::from(value < 100.0) }), units[unit])
}

fn rounded(value: f64, decimals: i32) -> f64 {
    // Adding zero turns the negative zero of an empty sum into zero.
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals) + 0.0
}

pub fn percent(share: f64) -> String {
    let decimals = if (0.0005..0.02).contains(&share) { 2 } else { 1 };
    format!("{:.*}%", decimals, share * 100.0 + 0.0)
}

/// A share that was typed, with no decimals added.
pub fn given_percent(share: f64) -> String {
    format!("{}%", rounded(share * 100.0, 4))
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..0.1 => "under 0.1s".into(),
        ..60.0 => format!("{}s", rounded(seconds, i32::from(seconds < 10.0))),
        // A long time needs only its two largest units.
        _ => {
            let exact = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
            exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
        }
    }
}

/// In the local time zone.
pub fn moment(unix_millis: u64) -> String {
    let moment = jiff::Timestamp::from_millisecond(unix_millis as i64).unwrap_or_default();
    moment.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
}

/// `1 shard`, `2 shards`.
pub fn plural(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_at_checked(LONGEST_LIST) {
        Some((shown, rest)) if rest.len() > 1 => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

pub fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}

/// Columns with no rules, for `grep` and `awk`. A heading that starts with `>` is set to the right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    if headings.iter().any(|heading| !heading.trim_start_matches('>').is_empty()) {
        table.set_header(headings.map(|heading| heading.trim_start_matches('>')));
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Puts `p_2` before `p_10`.
pub fn natural(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.into(), name.len(), name.into())
}

#[test]
fn figures_keep_three_digits() {
    let shown = [-0.0, 0.5, 999.4, 999.6, 333_333.3, 13_333_333.0, 1e5].map(count);
    assert_eq!(shown, ["0", "0.5", "999", "1k", "333k", "13.3M", "100k"]);
    assert_eq!([0.01, 2.34, 59.0, 3725.0].map(seconds), ["under 0.1s", "2.3s", "59s", "1h 2m"]);
    assert_eq!([0.0, 0.00714, 0.25].map(percent), ["0.0%", "0.71%", "25.0%"]);
}
