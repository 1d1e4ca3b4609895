//! Names that are not known at compile time, in a form that is `Copy`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MAX_NAMES: usize = 256;

static NAMES: [OnceLock<Box<str>>; MAX_NAMES] = [const { OnceLock::new() }; MAX_NAMES];

/// The name of a [`Backend`](super::Backend) or [`Reason`](super::Reason) that has no variant of
/// its own.
///
/// ```
/// use gpu_timed::report::Backend;
///
/// let Ok(Backend::Other(name)) = serde_json::from_str(r#""metal""#) else { panic!() };
/// assert_eq!(name.as_str(), "metal");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(pub(super) u8);

impl Name {
    pub(crate) const MAX_BYTES: usize = 128;

    /// Names last as long as the process, so there is a limit on their number and length.
    pub(crate) fn new(text: &str) -> Option<Self> {
        let holds = |slot: &OnceLock<Box<str>>| **slot.get_or_init(|| text.into()) == *text;
        let index = (text.len() <= Self::MAX_BYTES).then(|| NAMES.iter().position(holds))??;
        u8::try_from(index).ok().map(Self)
    }

    /// The name as text.
    pub fn as_str(self) -> &'static str {
        NAMES[usize::from(self.0)].get().map_or("", |text| text)
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).ok_or_else(|| {
            de::Error::custom(format_args!(
                "over {MAX_NAMES} unknown backends and reasons, or a name of over {} bytes",
                Self::MAX_BYTES
            ))
        })
    }
}
