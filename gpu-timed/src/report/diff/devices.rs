//! Whether two runs were timed on the same devices.

use std::collections::BTreeSet;

use crate::report::{ClockId, Report, Row};

/// The model of each device that has a time.
pub(super) fn timed_devices(report: &Report) -> Vec<(ClockId, &str)> {
    let timed = report
        .rows
        .iter()
        .filter(|row| row.time.is_some())
        .map(Row::clock);
    let model = |clock| report.devices.iter().find(|device| device.clock() == clock);
    Vec::from_iter(BTreeSet::from_iter(timed.filter(|clock| !clock.is_host())))
        .into_iter()
        .map(|clock| (clock, model(clock).map_or("", |it| &it.name)))
        .collect()
}

/// The error says what differs.
pub(super) fn check_devices(old: &Report, new: &Report) -> Result<(), String> {
    let [old, new] = [old, new].map(timed_devices);
    let [old_backends, new_backends] = [&old, &new].map(|devices| {
        let backends = Vec::from_iter(BTreeSet::from_iter(
            devices.iter().map(|(clock, _)| clock.backend.as_str()),
        ));
        match backends.is_empty() {
            true => "no device".into(),
            false => backends.join(" and "),
        }
    });
    if old_backends != new_backends {
        return Err(format!(
            "the old report was timed on {old_backends}, the new one on {new_backends}"
        ));
    }
    old.iter().try_for_each(
        |&(clock, model)| match new.iter().find(|(other, _)| *other == clock) {
            None => Err(format!("the new report has no time on {clock}")),
            Some(&(_, other)) if other != model && !other.is_empty() && !model.is_empty() => {
                Err(format!("{clock} was {model} and is now {other}"))
            }
            Some(_) => Ok(()),
        },
    )
}
