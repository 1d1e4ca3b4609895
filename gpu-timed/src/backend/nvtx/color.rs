//! The colours of ranges.

use std::fmt;

/// The colour of a range in a profiler's timeline. It is always opaque.
///
/// ```
/// use gpu_timed::nvtx::Color;
///
/// assert_eq!(Color::ORANGE, Color::rgb(0xCB4B16));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Color(u32);

macro_rules! palette {
    ($($name:ident = $rgb:literal,)*) => {
        impl Color {
            $(
                #[doc = concat!("The colour `", stringify!($rgb), "`.\n\n```")]
                #[doc = "# use gpu_timed::Color;"]
                #[doc = concat!(
                    "assert_eq!(Color::", stringify!($name), ", Color::rgb(", stringify!($rgb), "));\n```"
                )]
                pub const $name: Self = Self::rgb($rgb);
            )*
        }

        const PALETTE: &[Color] = &[$(Color::$name),*];
    };
}

palette! {
    RED = 0xFF0000,
    GREEN = 0x00FF00,
    BLUE = 0x0000FF,
    YELLOW = 0xB58900,
    ORANGE = 0xCB4B16,
    RED_2 = 0xDC322F,
    MAGENTA = 0xD33682,
    VIOLET = 0x6C71C4,
    BLUE_2 = 0x268BD2,
    CYAN = 0x2AA198,
    GREEN_2 = 0x859900,
}

impl Color {
    /// The colour `0xRRGGBB`. Higher bits are ignored.
    ///
    /// ```
    /// const TEAL: gpu_timed::Color = gpu_timed::Color::rgb(0x008080);
    /// ```
    #[must_use]
    pub const fn rgb(rgb: u32) -> Self {
        Self(0xFF00_0000 | rgb)
    }

    /// The colour as NVTX takes it, `0xFFRRGGBB`.
    ///
    /// ```
    /// assert_eq!(gpu_timed::Color::RED.argb(), 0xFFFF_0000);
    /// ```
    #[must_use]
    pub const fn argb(self) -> u32 {
        self.0
    }

    /// One of the eleven named colours, chosen by `name`: the same in every run and on every machine.
    ///
    /// ```
    /// use gpu_timed::Color;
    ///
    /// assert_ne!(Color::from_name("attention"), Color::from_name("mlp"));
    /// ```
    #[must_use]
    pub fn from_name(name: &str) -> Self {
        // FNV-1a. Hashers made for maps promise no stable output across versions or word sizes.
        let hash = crate::base::fnv1a(name);
        PALETTE[hash as usize % PALETTE.len()]
    }

    /// [`from_name`](Self::from_name) of the first `chars` characters, so that related names match.
    ///
    /// ```
    /// use gpu_timed::Color;
    ///
    /// assert_eq!(Color::from_prefix("layer 1", 5), Color::from_prefix("layer 2", 5));
    /// ```
    #[must_use]
    pub fn from_prefix(name: &str, chars: usize) -> Self {
        let end = name.char_indices().nth(chars);
        Self::from_name(end.map_or(name, |(index, _)| &name[..index]))
    }
}

impl fmt::Debug for Color {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Color({:#08X})", self.0 & 0x00FF_FFFF)
    }
}
