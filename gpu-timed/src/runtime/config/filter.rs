//! Which functions are timed.

/// Prefixes of function paths, each to keep or to leave out. The longest that matches decides.
#[derive(Debug, Clone, Default)]
pub(crate) struct Filter(Vec<Rule>);

#[derive(Debug, Clone)]
struct Rule {
    prefix: String,
    keep: bool,
}

impl Filter {
    pub fn parse(list: &str) -> Self {
        let rule = |item: &str| Rule {
            prefix: plain(item.strip_prefix('-').unwrap_or(item).trim()),
            keep: !item.starts_with('-'),
        };
        let rules = list.split(',').map(str::trim).map(rule);
        Self(rules.filter(|rule| !rule.prefix.is_empty()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keeps(&self, function: &str) -> bool {
        let function = plain(function);
        let matches = self
            .0
            .iter()
            .filter(|rule| function.starts_with(&rule.prefix));
        match matches.max_by_key(|rule| (rule.prefix.len(), !rule.keep)) {
            Some(rule) => rule.keep,
            None => !self.0.iter().any(|rule| rule.keep),
        }
    }
}

/// People type a package's name, `my-model`, for its crate's, `my_model`.
fn plain(path: &str) -> String {
    path.to_lowercase().replace('-', "_")
}
