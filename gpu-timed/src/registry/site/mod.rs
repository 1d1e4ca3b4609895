//! One static per annotation, and the sites of what is timed without one.

mod foreign;
mod listing;
mod tracing;
mod type_name;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::backend::nvtx::{self, Color};
use crate::base::state::State;
use foreign::Foreign;
pub use listing::Listed;
pub(super) use listing::{Identities, annotated};
#[cfg(feature = "tracing")]
pub(crate) use tracing::of_span;

/// The name of the row, and the label, that stand for those past a cap.
pub(super) const OTHER_NAME: &str = "(other)";

/// What an annotation says that is the same for every call. Its address is its identity.
#[allow(
    missing_docs,
    reason = "each public field is the option of the same name"
)]
pub struct Site {
    function: Naming,
    pub name: Option<&'static str>,
    pub color: Option<Color>,
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub sample: u32,
    pub transfer: bool,
    pub host: bool,
    /// The call has no caller and inherits no stream.
    pub root: bool,
    /// The function returns a future, of which only the making is timed.
    pub makes_future: bool,
    pub(crate) foreign: Foreign,
    /// The settings' generation plus one, doubled, plus one if the filter then kept this site.
    verdict: AtomicU32,
    pub(super) was_called: AtomicBool,
    /// The registered name of the NVTX range of a call with no label.
    pub(super) range: OnceLock<nvtx::Name>,
}

enum Naming {
    /// Gives the `type_name` of an item nested in the function, which is no constant.
    Nested(fn() -> &'static str),
    Known(&'static str),
    /// Each label of the site is a function's name.
    Label,
}

/// The site of everything that is named at run time: ops, passes and recorded times. The name is the
/// call's label, so a reset frees it.
pub(crate) fn named(transfer: bool) -> &'static Site {
    static WORK: Site = Site::at(Naming::Label, "", 0);
    static TRANSFER: Site = {
        let mut site = Site::at(Naming::Label, "", 0);
        site.transfer = true;
        site
    };
    if transfer { &TRANSFER } else { &WORK }
}

/// Stands in for the calls that a cap keeps from having a row of their own.
pub(super) static OTHER: Site = Site::at(Naming::Known(OTHER_NAME), "", 0);

/// Holds the kernels that no timed call launched.
pub(super) static OUTSIDE: Site = Site::at(Naming::Known("(outside timed calls)"), "", 0);

impl Site {
    /// A site with no options.
    pub const fn new(function: fn() -> &'static str, file: &'static str, line: u32) -> Self {
        Self::at(Naming::Nested(function), file, line)
    }

    const fn at(function: Naming, file: &'static str, line: u32) -> Self {
        Self {
            function,
            name: None,
            color: None,
            file,
            line,
            sample: 1,
            transfer: false,
            host: false,
            root: false,
            makes_future: false,
            foreign: Foreign::new(),
            verdict: AtomicU32::new(0),
            was_called: AtomicBool::new(false),
            range: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn id(&'static self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// What tells this site from others of its name, and stays the same when lines move.
    pub(crate) fn signature(&self) -> (&'static str, Option<&'static str>) {
        match self.function {
            Naming::Nested(type_name) => (type_name(), self.name),
            Naming::Known(function) => (function, self.name),
            Naming::Label => (OTHER_NAME, None),
        }
    }

    #[inline]
    pub(crate) fn is_named_by_label(&self) -> bool {
        matches!(self.function, Naming::Label)
    }

    /// The function's full path and the name that its rows go by.
    pub(crate) fn function_and_name(&self) -> (String, String) {
        let (function, name) = match (&self.function, self.signature().0) {
            (Naming::Nested(_), nested) => type_name::function_and_name(nested),
            (_, function) => (function.into(), function.into()),
        };
        (function, self.name.map_or(name, String::from))
    }

    /// Asks `keeps` about the function's path once for each change of the settings.
    pub(crate) fn passes_filter(&self, state: State, keeps: impl FnOnce(&str) -> bool) -> bool {
        let (stamp, verdict) = (state.generation() + 1, self.verdict.load(Ordering::Relaxed));
        if verdict / 2 == stamp {
            return verdict % 2 == 1;
        }
        let keep = keeps(&self.function_and_name().0);
        self.verdict
            .store(stamp * 2 + u32::from(keep), Ordering::Relaxed);
        keep
    }

    pub(super) fn register_range(&self, label: Option<&str>) -> nvtx::Name {
        let name = self.function_and_name().1;
        if let Some(text) = label.filter(|_| self.is_named_by_label()) {
            return nvtx::register(text, &name, Color::from_name(text));
        }
        let color = self.color.unwrap_or_else(|| Color::from_name(&name));
        nvtx::register(&with_label(&name, label), &name, color)
    }
}

impl PartialEq for Site {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Site {}

impl std::hash::Hash for Site {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// `name`, or `name [label]`.
pub(crate) fn with_label(name: &str, label: Option<&str>) -> String {
    label.map_or_else(|| name.to_owned(), |label| format!("{name} [{label}]"))
}
