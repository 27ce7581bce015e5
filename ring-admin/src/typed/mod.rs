//! Reads values as people type and paste them. What could mean two things is refused.

pub mod number;
pub mod ring;
pub mod window;

/// Without what a paste brings along: a byte-order mark, a line end, quotes.
pub fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\"'“”‘’".contains(c))
}
