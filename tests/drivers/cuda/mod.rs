//! The CUDA scenarios, a module per topic.

mod rules;

use crate::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    [rules::scenarios()].into_iter().flatten().collect()
}
