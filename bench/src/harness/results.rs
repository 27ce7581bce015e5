//! Figures, and the tables or JSON that show them.

use std::{cell::RefCell, fmt, time::Duration};

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "unit", content = "value", rename_all = "snake_case")]
pub enum Value {
    Count(u64),
    PerSecond(f64),
    Seconds(f64),
    Bytes(f64),
    Ratio(f64),
    /// A failed check fails the run.
    Check(bool),
    /// No rate held.
    None,
}

impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        Self::Seconds(duration.as_secs_f64())
    }
}

impl Value {
    fn quantity(self) -> Option<f64> {
        match self {
            Self::PerSecond(value) | Self::Seconds(value) | Self::Bytes(value) => Some(value),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Count(count) => write!(f, "{count}"),
            Self::PerSecond(rate) => scaled(f, rate, &["/s", "k/s", "M/s"]),
            Self::Seconds(seconds) => scaled(f, seconds * 1e9, &[" ns", " µs", " ms", " s"]),
            Self::Bytes(bytes) => scaled(f, bytes, &[" B", " kB", " MB", " GB"]),
            Self::Ratio(ratio) => scaled(f, ratio, &[" ×"]),
            Self::Check(passed) => f.write_str(if passed { "yes" } else { "NO" }),
            Self::None => f.write_str("none"),
        }
    }
}

/// Three digits, in the largest unit that fits.
fn scaled(f: &mut fmt::Formatter, value: f64, units: &[&str]) -> fmt::Result {
    match units {
        [_, larger @ ..] if value.abs() >= 999.5 && !larger.is_empty() => scaled(f, value / 1000.0, larger),
        _ => write!(
            f,
            "{value:.*}{}",
            usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0),
            units[0]
        ),
    }
}

#[derive(Serialize)]
struct Figure {
    /// A server, or a variant of ringway's set-up.
    subject: String,
    measure: String,
    #[serde(flatten)]
    value: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

/// The running scenario's figures. Each subject becomes a column, and each measure a row.
#[derive(Default)]
pub struct Results(RefCell<Vec<Figure>>);

impl Results {
    pub fn add(&self, subject: &str, measure: &str, value: impl Into<Value>) {
        let figure =
            Figure { subject: subject.into(), measure: measure.into(), value: value.into(), note: None };
        self.0.borrow_mut().push(figure);
    }

    /// Qualifies the figure added last.
    pub fn note(&self, note: impl ToString) {
        if let Some(figure) = self.0.borrow_mut().last_mut() {
            figure.note = Some(note.to_string());
        }
    }

    /// Adds a check, with `detail` as its note if it failed.
    pub fn check(&self, subject: &str, claim: &str, passed: bool, detail: impl ToString) {
        self.add(subject, claim, Value::Check(passed));
        if !passed {
            self.note(detail);
        }
    }

    /// Prints and forgets the figures. False if a check failed.
    pub fn print(&self, scenario: &str, json: bool) -> bool {
        let figures = self.0.take();
        if json {
            for figure in &figures {
                let mut object = serde_json::json!(figure);
                object["scenario"] = scenario.into();
                println!("{object}");
            }
        } else if !figures.is_empty() {
            println!("\n{}\n", table(scenario, &figures));
            for Figure { subject, measure, note, .. } in &figures {
                note.iter().for_each(|note| println!("* {subject}, {measure}: {note}"));
            }
        }
        !figures.iter().any(|figure| matches!(figure.value, Value::Check(false)))
    }
}

fn table(scenario: &str, figures: &[Figure]) -> Table {
    let subjects = distinct(figures.iter().map(|figure| &*figure.subject));
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header([scenario].iter().chain(&subjects));
    for measure in distinct(figures.iter().map(|figure| &*figure.measure)) {
        let find =
            |subject| figures.iter().find(|figure| figure.subject == subject && figure.measure == measure);
        let first = find(subjects[0]).and_then(|figure| figure.value.quantity());
        let cells = subjects.iter().map(|&subject| {
            let Some(figure) = find(subject) else { return String::new() };
            let cell = format!("{}{}", figure.value, if figure.note.is_some() { " *" } else { "" });
            match first.zip(figure.value.quantity()) {
                Some((first, this)) if subject != subjects[0] && this > 0.0 => {
                    format!("{cell} ({}: {})", subjects[0], Value::Ratio(first / this))
                }
                _ => cell,
            }
        });
        table.add_row([measure.to_owned()].into_iter().chain(cells));
    }
    table
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for name in names {
        if !seen.contains(&name) {
            seen.push(name);
        }
    }
    seen
}
