//! Numbers as people read them: three significant digits and a unit.

use thousands::Separable;

/// `391 µs`, `4.10 s`, `2.50 h`.
pub(crate) fn duration(ns: u64) -> String {
    const UNITS: [(f64, &str); 6] = [
        (1e3, "µs"),
        (1e6, "ms"),
        (1e9, "s"),
        (60e9, "min"),
        (3600e9, "h"),
        (86400e9, "d"),
    ];
    if ns < 1000 {
        return format!("{ns} ns");
    }
    let (number, unit) = scaled(ns as f64, &UNITS);
    format!("{number} {unit}")
}

/// `410 TFLOP/s`, `77.0 items/s`, `1.20M items/s`.
pub(crate) fn rate(per_second: f64, unit: &str) -> String {
    const PREFIXES: [(f64, &str); 7] = [
        (1.0, ""),
        (1e3, "k"),
        (1e6, "M"),
        (1e9, "G"),
        (1e12, "T"),
        (1e15, "P"),
        (1e18, "E"),
    ];
    let (number, prefix) = scaled(per_second, &PREFIXES);
    match unit {
        "items" => format!("{number}{prefix} {unit}/s"),
        _ => format!("{number} {prefix}{unit}/s"),
    }
}

/// `8,160`, and from ten million on `12.3M`.
pub(crate) fn count(count: u64) -> String {
    if count < 10_000_000 {
        return count.separate_with_commas();
    }
    let (number, prefix) = scaled(count as f64, &[(1e6, "M"), (1e9, "G"), (1e12, "T")]);
    format!("{number}{prefix}")
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `57%`, `4.2%`, `<0.1%`.
pub(crate) fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        small @ ..9.95 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    }
}

/// `+57%`, `<0.1%`.
pub(crate) fn excess(share: f64) -> String {
    format!("+{}", percent(share)).replace("+<", "<")
}

/// `value` in the first of `units` in which it rounds to less than 1000.
fn scaled(value: f64, units: &[(f64, &'static str)]) -> (String, &'static str) {
    for &(size, unit) in units {
        match value / size {
            0.0 => return ("0".into(), unit),
            tiny @ ..0.01 => return (format!("{tiny:.1e}"), unit),
            number @ ..9.995 => return (format!("{number:.2}"), unit),
            number @ ..99.95 => return (format!("{number:.1}"), unit),
            number @ ..999.5 => return (format!("{number:.0}"), unit),
            _ => {}
        }
    }
    let (size, unit) = units[units.len() - 1];
    (format!("{:.1e}", value / size), unit)
}
