//! Everything that is printed or asked.

use std::{
    fmt::Display,
    io::{IsTerminal, Write, stderr, stdin, stdout},
    process::ExitCode,
};

use serde::Serialize;

use crate::failure::{Failure, Kind, Result};

#[derive(Clone, Copy, clap::Args)]
pub struct Console {
    /// Print the result, or the error, as one line of JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Go ahead without asking
    #[arg(long, short, global = true)]
    pub yes: bool,
}

impl Console {
    /// The command's result.
    pub fn report(self, report: &(impl Serialize + Display)) -> Result<()> {
        match self.json {
            true => self.print(&serde_json::to_string(report).expect("reports have string keys")),
            false => self.print(&report.to_string()),
        }
    }

    /// What a command is about to do. Under `--json` it stays out of the result's way.
    pub fn preview(self, preview: &impl Display) -> Result<()> {
        let preview = preview.to_string();
        match self.json {
            true => self.note(preview),
            false => self.print(&preview)?,
        }
        self.note("");
        Ok(())
    }

    pub fn print(self, text: &str) -> Result<()> {
        writeln!(stdout(), "{}", printable(text))
            .map_err(|error| Kind::Output.because(format!("cannot write the output: {error}")))
    }

    /// Progress. Losing it must not stop the work.
    pub fn note(self, text: impl AsRef<str>) {
        let _ = writeln!(stderr(), "{}", printable(text.as_ref()));
    }

    /// Wipes a terminal for the next frame. Elsewhere, frames follow one another.
    pub fn clear(self) {
        if !self.json {
            let _ = write!(stdout(), "{}", if stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" });
        }
    }

    /// Anything but yes is no.
    pub fn confirm(self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !(stdin().is_terminal() && stderr().is_terminal()) {
            return Err(Kind::NotConfirmed
                .because("there is no terminal to ask on, so nothing was changed")
                .next("add --yes to go ahead"));
        }
        let prompt = dialoguer::Input::<String>::new().with_prompt(format!("{} [y/N]", printable(question)));
        match prompt.allow_empty(true).interact().unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Kind::NotConfirmed.because("not confirmed, so nothing was changed")),
        }
    }

    pub fn fail(self, failure: &Failure) -> ExitCode {
        if failure.kind != Kind::Check {
            self.note(format!("error: {}", failure.message));
            if let Some(step) = &failure.next {
                self.note(format!("next: {step}"));
            }
            if self.json {
                let _ = self.print(&serde_json::json!({ "error": failure }).to_string());
            }
        }
        ExitCode::from(failure.kind as u8)
    }
}

/// Names come from etcd and messages from servers; none may steer the terminal.
pub fn printable(text: &str) -> String {
    text.trim_end().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}
