//! Call paths, each known by a small number. A path lasts for good, since calls that are open
//! across a reset still name it.

use rustc_hash::FxHashMap;

use crate::site::{Label, OTHER, Site};

pub(crate) const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PathId(pub u32);

impl PathId {
    /// Above the outermost calls.
    pub const ROOT: Self = Self(0);
    /// Where calls are counted that a cap keeps from a path of their own.
    pub const OVERFLOW: Self = Self(1);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The last call of a path.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub parent: PathId,
    pub site: &'static Site,
    pub label: Label,
}

/// A caller's path always has a lower number than its callees'.
pub(crate) struct Paths {
    steps: Vec<Step>,
    ids: FxHashMap<(PathId, usize, usize), PathId>,
}

impl Step {
    fn key(&self) -> (PathId, usize, usize) {
        (self.parent, self.site.id(), self.label.id())
    }
}

impl Paths {
    pub fn new() -> Self {
        let nameless = Step {
            parent: PathId::ROOT,
            site: &OTHER,
            label: Label::NONE,
        };
        Self {
            steps: vec![nameless; 2],
            ids: FxHashMap::default(),
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn find(&self, step: Step) -> Option<PathId> {
        self.ids.get(&step.key()).copied()
    }

    pub fn add(&mut self, step: Step) -> PathId {
        *self.ids.entry(step.key()).or_insert_with(|| {
            self.steps.push(step);
            PathId(self.steps.len() as u32 - 1)
        })
    }

    /// `path` and then each of its callers.
    pub fn upwards(&self, path: PathId) -> impl Iterator<Item = (PathId, &Step)> {
        std::iter::successors(Some(path), |path| Some(self.steps[path.index()].parent))
            .take_while(|&path| path != PathId::ROOT)
            .map(|path| (path, &self.steps[path.index()]))
    }
}
