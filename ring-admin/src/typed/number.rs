//! Counts, sizes, shares and spans of time.

use std::time::Duration;

use super::bare;

type Parsed<T> = Result<T, String>;

/// Far above any real workload, and low enough that products stay finite.
const LARGEST: f64 = 1e18;
const LONGEST_TIME: Duration = Duration::from_secs(366 * 24 * 3600);

/// `14M`, `14 million`, `14,000,000`, `1.4e7`, with or without `/s`. Above zero.
pub fn count(text: &str) -> Parsed<f64> {
    let (number, unit) = split(text)?;
    let factor = match unit.trim_end_matches("/sec").trim_end_matches("/s").trim() {
        "" => 1.0,
        "k" | "thousand" => 1e3,
        "m" | "million" => 1e6,
        "g" | "b" | "bn" | "billion" => 1e9,
        _ => return Err("the unit is not k, M or G".into()),
    };
    positive(number * factor)
}

pub fn whole(text: &str) -> Parsed<u32> {
    let number = count(text)?;
    match number.round() {
        rounded if rounded < 1.0 || (rounded - number).abs() > 1e-6 => {
            Err("it must be a whole number".into())
        }
        rounded if rounded > f64::from(u32::MAX) => Err("it is too large".into()),
        rounded => Ok(rounded as u32),
    }
}

/// `100GB` is 10^11 bytes, and `64GiB` is 2^36.
pub fn bytes(text: &str) -> Parsed<f64> {
    let (number, unit) = split(text)?;
    let prefix = unit.trim_end_matches("bytes").trim_end_matches('b');
    let (prefix, base) = prefix.strip_suffix('i').map_or((prefix, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    positive(number * base.powi(power.ok_or("the unit is not one like MB, GB or GiB")? as i32))
}

/// `10%` or `0.1`.
pub fn share(text: &str) -> Parsed<f64> {
    match split(text)? {
        (number, unit) if unit == "%" || unit == "percent" => Ok(number / 100.0),
        (number, unit) if unit.is_empty() && number < 1.0 => Ok(number),
        (number, unit) if unit.is_empty() => Err(format!("write {number}% if that is what you mean")),
        _ => Err("write a percentage such as 10%".into()),
    }
}

/// `30s`, `5 min`, `1h30m`; a bare number is seconds.
pub fn time(text: &str) -> Parsed<Duration> {
    let text = bare(text).to_lowercase();
    let text = if text.parse::<f64>().is_ok() { text + "s" } else { text };
    match humantime::parse_duration(&text) {
        Ok(time) if time.is_zero() || time > LONGEST_TIME => {
            Err("it must be above zero and within a year".into())
        }
        Ok(time) => Ok(time),
        Err(error) => Err(format!("{error}; write a time such as 30s or 5m")),
    }
}

fn positive(number: f64) -> Parsed<f64> {
    match number {
        ..=0.0 => Err("it must be above zero".into()),
        ..=LARGEST => Ok(number),
        _ => Err("it is too large".into()),
    }
}

/// The number, and what follows it in lower case.
fn split(text: &str) -> Parsed<(f64, String)> {
    let text = bare(text).to_lowercase();
    let end = text.rfind(|c: char| c.is_ascii_digit()).ok_or("write a number such as 14M or 14,000,000")?;
    let (digits, unit) = (&text[..=end], text[end + 1..].trim());
    let (whole, fraction) = match digits.split_once('.') {
        Some((whole, fraction)) if !fraction.contains('.') => (whole, Some(fraction)),
        _ => (digits, None),
    };
    let is_group = |group: &str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    let starts_a_group = (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    if unit.is_empty() && starts_a_group && fraction.is_some_and(is_group) {
        return Err("the point could mark decimals or thousands; write it like 14000 or 14k".into());
    }
    let groups: Vec<&str> = whole.split(|c: char| c.is_whitespace() || ",._'’".contains(c)).collect();
    if groups.len() > 1 && (groups[0].starts_with('0') || !groups[1..].iter().all(|group| is_group(group))) {
        return Err("digits go in groups of three, and decimals after a point, as in 14,000 or 1.5M".into());
    }
    match format!("{}{}", groups.concat(), fraction.map_or(String::new(), |digits| format!(".{digits}")))
        .parse()
    {
        Ok(number @ 0.0..=LARGEST) => Ok((number, unit.into())),
        Ok(_) => Err("it is negative or too large".into()),
        Err(_) => Err("write a number such as 14M or 14,000,000".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_number_agree() {
        let plain =
            ["14000000", "14M", "14m", "14 million", "14,000,000", "14_000_000", "14.000.000", "1.4e7"];
        let pasted = ["14\u{202f}000\u{202f}000", "14'000'000", "\u{feff}14M/s\r\n", "\"14,000k\"", "0.014B"];
        for spelling in plain.into_iter().chain(pasted) {
            assert_eq!(whole(spelling), Ok(14_000_000), "{spelling}");
        }
        assert_eq!(["100GB", "100 gb", "100G", "0.1TB"].map(bytes), [const { Ok(1e11) }; 4]);
        assert_eq!(["1KiB", "1Ki", "1,024 bytes", "1024B"].map(bytes), [const { Ok(1024.0) }; 4]);
        assert_eq!(["10%", "10 %", "0.1", ".100"].map(share), [const { Ok(0.1) }; 4]);
        assert_eq!(["90", "90S", "1m 30s", "1.5 min"].map(time), [const { Ok(Duration::from_secs(90)) }; 4]);
    }

    #[test]
    fn what_is_ambiguous_or_senseless_is_refused() {
        for (typed, cause) in [
            ("1,5M", "groups of three"),
            ("0,500", "groups of three"),
            ("14.000", "decimals or thousands"),
            ("-3", "negative"),
            ("0", "above zero"),
            ("1e400", "too large"),
            ("NaN", "write a number"),
            ("14x", "unit"),
            ("2.5", "whole"),
        ] {
            assert!(whole(typed).unwrap_err().contains(cause), "{typed}: {:?}", whole(typed));
        }
        assert_eq!(share("10"), Err("write 10% if that is what you mean".into()));
        assert!(time("0s").is_err());
    }
}
