//! How reports reach standard output.
//!
//! Names, messages and reasons come from the cluster, so every text passes through [`clean`] or [`escape`] here.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use console::{Style, Term, measure_text_width};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::budget::Age;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const GOOD: Style = Style::new().green();
pub const WAITING: Style = Style::new().yellow();
pub const BAD: Style = Style::new().red();

/// Longer lines are hard to read, however wide the terminal.
const MAX_WIDTH: usize = 110;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

/// What a command found. Its fields are the JSON and YAML output.
pub trait Report: Serialize {
    fn write(&self, page: &mut Page);

    /// False when the answer is no: refused, blocked or with findings.
    fn is_good(&self) -> bool;
}

impl Format {
    pub fn render(self, report: &impl Report) -> Result<String> {
        if self == Self::Text {
            let mut page = Page::new();
            report.write(&mut page);
            return Ok(page.text);
        }
        self.serialize(report)
    }

    /// JSON if that was asked for, else YAML.
    pub fn serialize(self, value: &impl Serialize) -> Result<String> {
        Ok(escape(&match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Text | Self::Yaml => serde_saphyr::to_string(value)?,
        }))
    }

    /// Prints a report. A "no" exits with 3, which scripts can tell from a failure (1) and from bad usage (2).
    pub fn print(self, report: &impl Report) -> Result<ExitCode> {
        print(&self.render(report)?)?;
        Ok(ExitCode::from(if report.is_good() { 0 } else { 3 }))
    }
}

pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

pub fn warn(text: impl Display) {
    eprint!("{}", Page::new().item(0, PLAIN, "warning:", text).text);
}

/// Whether a terminal would act on `c`, or reorder the text around it.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out active characters other than line ends, as JSON and YAML both do.
pub fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) && c != '\n' {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// `text` as one inert line.
pub fn clean(text: impl Display) -> String {
    escape(&text.to_string()).replace('\n', "\\n")
}

/// Lines for people. They are wrapped and coloured only on a terminal.
pub struct Page {
    pub text: String,
    pub now: Timestamp,
    width: usize,
}

impl Page {
    pub fn new() -> Self {
        let width = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| MAX_WIDTH.min(columns.into()));
        Self { text: String::new(), now: Timestamp::now(), width }
    }

    pub fn age(&self, since: Timestamp) -> Age {
        Age(self.now.duration_since(since))
    }

    /// One empty line, except at the top.
    pub fn gap(&mut self) -> &mut Self {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
        self
    }

    pub fn line(&mut self, indent: usize, text: impl Display) -> &mut Self {
        self.wrap(indent, indent, "", &clean(text))
    }

    /// A styled lead, then a text whose further lines are indented under it.
    pub fn item(&mut self, indent: usize, style: Style, lead: impl Display, text: impl Display) -> &mut Self {
        self.wrap(indent, indent + 2, &style.apply_to(clean(lead)).to_string(), &clean(text))
    }

    fn wrap(&mut self, indent: usize, hanging: usize, lead: &str, text: &str) -> &mut Self {
        self.text += &format!("{:indent$}{lead}", "");
        let (mut column, mut is_first) = (indent + measure_text_width(lead), lead.is_empty());
        for word in text.split(' ').filter(|word| !word.is_empty()) {
            let width = measure_text_width(word);
            if !std::mem::take(&mut is_first) {
                let fits = column + 1 + width <= self.width;
                self.text += &if fits { " ".into() } else { format!("\n{:hanging$}", "") };
                column = if fits { column + 1 } else { hanging };
            }
            self.text += word;
            column += width;
        }
        self.text.push('\n');
        self
    }

    pub fn table<const N: usize>(&mut self, indent: usize, header: [&str; N], rows: Vec<[(Style, String); N]>) {
        let rows = [header.map(|title| (FAINT, title.to_owned()))].into_iter().chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(|(style, text)| (style, clean(text)))).collect();
        let widths: [_; N] =
            std::array::from_fn(|i| rows.iter().map(|row| measure_text_width(&row[i].1)).max().unwrap_or(0));
        for row in rows {
            let mut line = " ".repeat(indent);
            for ((style, text), width) in row.iter().zip(widths) {
                let padding = width + 2 - measure_text_width(text);
                let text = if text.is_empty() { String::new() } else { style.apply_to(text).to_string() };
                line += &format!("{text}{:padding$}", "");
            }
            self.text.extend([line.trim_end(), "\n"]);
        }
    }
}

/// `1 pod`, `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of some names, and how many more there are.
pub fn few<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(3).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{}, and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\r\n\u{9b}\u{202e}\x7fé";

    #[test]
    fn text_from_the_cluster_stays_on_its_line_and_inert() {
        assert_eq!(clean(HOSTILE), r"a\u001b[2J\u000d\n\u009b\u202e\u007fé");
    }

    #[test]
    fn json_is_inert_and_reads_back_unchanged() {
        let json = Format::Json.serialize(&HOSTILE).unwrap();
        assert!(!json.trim_end().contains(is_active), "{json:?}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
        assert!(!Format::Yaml.serialize(&HOSTILE).unwrap().contains(|c| is_active(c) && c != '\n'));
    }

    #[test]
    fn lines_wrap_between_words_under_their_lead() {
        let mut page = Page { width: 16, ..Page::new() };
        page.item(2, PLAIN, "lead:", "one two three a-word-that-is-too-long end");
        assert_eq!(page.text, "  lead: one two\n    three\n    a-word-that-is-too-long\n    end\n");
    }
}
