//! An eviction's query, read as Go reads it. It is never forwarded as it came: `?dryRun=All;x` looks like a dry
//! run, and evicts.

use super::{DRY_RUN_ALL, Eviction};

/// How many `dryRun` values a trial repeats. Go ignores the whole of a query with very many parameters.
const MAX_DRY_RUNS: usize = 16;
const MAX_FIELD_MANAGER: usize = 128;

/// The parameters that the eviction handler looks at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    pub(super) dry_run: Vec<String>,
    field_manager: Option<String>,
    field_validation: Option<String>,
    pretty: Option<String>,
    timeout: Option<String>,
}

impl Query {
    /// Reads the text after the `?`.
    pub fn parse(query: &str) -> Self {
        let mut parsed = Self::default();
        let readable = query.split('&').filter(|pair| !pair.contains(';') && has_valid_escapes(pair));
        for (key, value) in readable.flat_map(|pair| form_urlencoded::parse(pair.as_bytes())) {
            let first = match &*key {
                "dryRun" => {
                    parsed.dry_run.push(value.into());
                    continue;
                }
                "fieldManager" => &mut parsed.field_manager,
                "fieldValidation" => &mut parsed.field_validation,
                "pretty" => &mut parsed.pretty,
                "timeout" => &mut parsed.timeout,
                _ => continue,
            };
            first.get_or_insert_with(|| value.into());
        }
        parsed
    }

    /// Whether the query asks for a dry run. The body can ask too.
    pub fn is_dry_run(&self) -> bool {
        !self.dry_run.is_empty()
    }

    /// How long the caller will wait, as it wrote it.
    pub fn timeout(&self) -> Option<&str> {
        self.timeout.as_deref().filter(|timeout| !timeout.is_empty())
    }

    /// Whether the apiserver may object to a value.
    pub fn is_unusual(&self) -> bool {
        let plain = |name: &str| name.len() <= MAX_FIELD_MANAGER && name.bytes().all(|byte| byte.is_ascii_graphic());
        !self.field_manager.as_deref().is_none_or(plain)
            || !matches!(self.field_validation.as_deref(), None | Some("" | "Ignore" | "Warn" | "Strict"))
    }

    /// The query to forward. It has no `timeout`: an eviction cut short leaves its grant open, outcome unknown.
    pub fn pinned(&self, dry_run: bool) -> String {
        self.build(dry_run.then_some(DRY_RUN_ALL), None)
    }

    /// A query under which no body can change anything. It repeats the caller's own `dryRun` values, if any, so
    /// that the apiserver finds the same fault with them.
    pub fn trial(&self, body: Option<&Eviction>) -> String {
        let in_body = body.map_or(&[][..], |body| &body.delete_options.dry_run);
        match if self.is_dry_run() { &self.dry_run } else { in_body } {
            [] => self.build([DRY_RUN_ALL], self.timeout()),
            values => self.build(values.iter().take(MAX_DRY_RUNS).map(String::as_str), self.timeout()),
        }
    }

    fn build<'a>(&self, dry_run: impl IntoIterator<Item = &'a str>, timeout: Option<&str>) -> String {
        let others = [
            ("fieldManager", self.field_manager.as_deref()),
            ("fieldValidation", self.field_validation.as_deref()),
            ("pretty", self.pretty.as_deref()),
            ("timeout", timeout),
        ];
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(dry_run.into_iter().map(|value| ("dryRun", value)))
            .extend_pairs(others.into_iter().filter_map(|(key, value)| Some((key, value?))))
            .finish()
    }
}

fn has_valid_escapes(pair: &str) -> bool {
    let is_escape = |after: &str| after.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    pair.split('%').skip(1).all(is_escape)
}
