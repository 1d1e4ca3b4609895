//! Registered strings. NVTX cannot forget one, so each text is registered once and kept.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use parking_lot::{Mutex, MutexGuard};

use super::Color;
use super::tool::{self, Message, Name};

/// Names that users make at run time are registered up to these limits. The rest are sent as text
/// with every call, which shows the same but cannot trigger a capture.
const MAX_USER_NAMES: usize = 4096;
const MAX_USER_NAME_BYTES: usize = 256;
/// Each `reset` makes room for new labels, so the caps on labels do not bound their names here.
const MAX_NAMES: usize = 65_536;

struct Names {
    known: BTreeMap<&'static CStr, Message<'static>>,
    from_users: usize,
}

impl Names {
    fn lock() -> MutexGuard<'static, Self> {
        static NAMES: Mutex<Names> = Mutex::new(Names {
            known: BTreeMap::new(),
            from_users: 0,
        });
        NAMES.lock()
    }

    fn get(&self, text: &CStr) -> Option<Message<'static>> {
        self.known.get(text).copied()
    }

    fn add(&mut self, text: &CStr) -> Message<'static> {
        let text: &'static CStr = Box::leak(text.into());
        let message = Message::register(text);
        self.known.insert(text, message);
        message
    }
}

/// `text` as UTF-8 that C can read to its end: a NUL becomes U+FFFD.
pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{FFFD}")).unwrap_or_default()
}

/// The name of a timed call, which is `plain` once too many names with labels have been registered.
pub(crate) fn register(labelled: &str, plain: &str, color: Color) -> Name {
    if !tool::attached() {
        return Message::text(c"").colored(color);
    }
    let (labelled, plain) = (c_text(labelled), c_text(plain));
    let mut names = Names::lock();
    let fits = names.known.len() < MAX_NAMES || names.get(&labelled).is_some();
    let text = if fits { labelled } else { plain };
    let message = names.get(&text).unwrap_or_else(|| names.add(&text));
    message.colored(color)
}

/// A user's name as a registered string, unless it is past the limits.
pub(crate) fn register_bounded(text: &CStr) -> Option<Message<'static>> {
    let mut names = Names::lock();
    names.get(text).or_else(|| {
        let fits = names.from_users < MAX_USER_NAMES && text.count_bytes() <= MAX_USER_NAME_BYTES;
        fits.then(|| {
            names.from_users += 1;
            names.add(text)
        })
    })
}
