//! A ring as it is written on the command line: `p_1 p_2 p_5=2`, or the ring key's JSON.

use ringway::ring::{RingEntry, RingError, check_entries, check_shard_name, parse_ring};

use super::bare;
use crate::text;

/// A name with no weight keeps the one that it has in `current`. The result is sorted by name.
pub fn parse(words: &[String], current: &[RingEntry]) -> Result<Vec<RingEntry>, RingError> {
    let line = words.join(" ");
    if bare(&line).starts_with("[") {
        return parse_ring(bare(&line));
    }
    let entry = |word: &str| {
        let (name, weight) = word.split_once(['=', ':']).map_or((word, None), |(name, n)| (name, Some(n)));
        check_shard_name(name)?;
        let weight = match weight {
            Some(weight) => weight.parse().map_err(|_| RingError::BadName)?,
            None => current.iter().find(|entry| entry.name == name).map_or(1, |entry| entry.weight),
        };
        Ok(RingEntry { name: name.into(), weight })
    };
    let words = line.split(|c: char| c.is_whitespace() || c == ',' || c == ';').map(bare);
    let mut entries = words.filter(|word| !word.is_empty()).map(entry).collect::<Result<Vec<_>, _>>()?;
    entries.sort();
    check_entries(&entries)?;
    Ok(entries)
}

/// The words that [`parse`] reads back.
pub fn words(entries: &[RingEntry]) -> Vec<String> {
    let mut entries = entries.to_vec();
    entries.sort_by_cached_key(|entry| text::natural(&entry.name));
    let word = |RingEntry { name, weight }| if weight == 1 { name } else { format!("{name}={weight}") };
    entries.into_iter().map(word).collect()
}

#[test]
fn spellings_of_one_ring_agree() {
    let current = [RingEntry { name: "p_10".into(), weight: 2 }];
    let json = r#"["p_2", {"name": "p_10", "weight": 2}]"#;
    for typed in ["p_2 p_10", "p_10=2,p_2,", "p_2; p_10:2", "\u{feff}p_2\r\n\r\n\"p_10\"\r\n", json] {
        assert_eq!(words(&parse(&[typed.into()], &current).unwrap()), ["p_2", "p_10=2"], "{typed}");
    }
    assert_eq!(words(&parse(&["p_10=1".into()], &current).unwrap()), ["p_10"]);
    assert_eq!(parse(&["a a".into()], &[]), Err(RingError::Repeated("a".into())));
    assert_eq!(parse(&["redis://:hunter2@cache".into()], &[]), Err(RingError::BadName));
}
