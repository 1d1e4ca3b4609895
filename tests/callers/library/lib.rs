//! A library that ships annotations behind a feature of its own, and renames the dependency.

/// A layer of a model.
pub struct Layer;

#[cfg_attr(feature = "timing", timer::gpu_timed(crate = timer))]
impl Layer {
    /// Timed with the block's options.
    pub fn forward(&self) -> usize {
        self.project(self.width())
    }

    #[cfg_attr(feature = "timing", timer::gpu_timed(items = width))]
    fn project(&self, width: usize) -> usize {
        #[cfg(feature = "timing")]
        let _timed = timer::scope!("double");
        2 * width
    }

    #[cfg_attr(feature = "timing", timer::gpu_timed(skip))]
    fn width(&self) -> usize {
        4
    }
}

#[cfg(feature = "timing")]
#[test]
fn methods_and_scopes_find_the_renamed_crate() {
    timer::Config::new().quiet(true).apply();
    assert_eq!(Layer.forward(), 8);
    let report = timer::report();
    assert_eq!(report.rows.len(), 3);
    assert_eq!(
        report.rows[2].path,
        ["Layer::forward", "Layer::project", "double"]
    );
}
