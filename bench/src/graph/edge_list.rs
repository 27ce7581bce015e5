//! Edge lists as SNAP, NetworkX, databases and spreadsheets write them.

use anyhow::{Result, bail, ensure};

use super::Graph;

pub(super) fn parse(text: &str) -> Result<Graph> {
    let mut edges = Vec::new();
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (line, number) in lines.zip(1..) {
        let mut fields: Vec<_> = line
            .split(|c: char| c.is_whitespace() || ",;|\"'".contains(c))
            .filter(|field| !field.is_empty())
            .take_while(|field| !starts_comment(field))
            .collect();
        // Labels after the pair are harmless. A third number could be a weight, or follow a row index.
        if !fields.iter().skip(2).any(|field| is_numeric(field)) {
            fields.truncate(2);
        }
        let users: Option<Vec<u64>> = fields.iter().map(|field| user_number(field)).collect();
        let is_heading = edges.is_empty() && fields.iter().take(2).all(|field| !is_numeric(field));
        match users.as_deref() {
            Some([]) => {}
            Some(&[a, b]) => edges.push((a, b)),
            None if is_heading => {}
            _ => bail!(
                "line {number} is {:?}: a line must hold two whole user numbers and no other number, such as \"12 40\"",
                line.chars().take(60).collect::<String>()
            ),
        }
    }
    ensure!(edges.iter().any(|(a, b)| a != b), "it has no friendship: expected lines such as \"12 40\"");

    let mut users: Vec<u64> = edges.iter().flat_map(|&(a, b)| [a, b]).collect();
    users.sort_unstable();
    users.dedup();
    let rank = |user| users.partition_point(|&other| other < user) as u32;
    Ok(Graph::from_edges(users.len(), edges.iter().map(|&(a, b)| (rank(a), rank(b)))))
}

/// A data frame with an empty cell writes its whole numbers as `12.0`.
fn user_number(field: &str) -> Option<u64> {
    field.strip_suffix(".0").unwrap_or(field).parse().ok()
}

/// Spreadsheets spell a broken cell `#N/A` or `#REF!`.
fn starts_comment(field: &str) -> bool {
    field.starts_with(['#', '%']) && field != "#N/A" && !field.ends_with(['!', '?'])
}

fn is_numeric(field: &str) -> bool {
    field.parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_forms_give_the_same_graph() {
        let triangle_and_tail = Graph::new(vec![vec![1, 2], vec![0, 2], vec![0, 1, 3], vec![2]]);
        for text in [
            "0 1\n0 2\n1 2\n2 3\n",
            "# Nodes: 4\n10\t20\n10\t30\n20\t30\n30\t9000000000",
            "Friends in 2024\r\n\r\nsource,target\r\n0,1\r\n0,2\r\n,\r\n1,2\r\n2,3\r\n",
            "\"a\";\"b\"\r\"0\";\"1\"\r\"0\";\"2\"\r\"1\";\"2\"\r\"2\";\"3\"",
            "0 1 {}\n1 0 {}\n2.0 0.0 family\n1 1\n1 2 # twice\n1 2\n3 2\n",
        ] {
            assert_eq!(parse(text).unwrap(), triangle_and_tail, "{text:?}");
        }
    }

    #[test]
    fn doubtful_lines_are_named() {
        for (text, cause) in [
            ("0 1\n2\n", "line 2"),
            ("0,0,1\n", "line 1"),
            ("0 1\nann bob\n", "line 2"),
            ("-1 2\n", "line 1"),
            ("0,1\n#N/A,1\n", "line 2"),
            ("", "no friendship"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
