//! What a call needs when its span goes into a list of commands that the caller holds.

use super::Call;
use crate::backend::Stream;
use crate::base::state::State;
use crate::registry::site::with_label;
use crate::report::StreamSource;

impl Call<'_> {
    /// The stream that an option or an argument has given the call so far.
    pub(crate) fn named_stream(&self) -> Option<&Stream> {
        static HOST: Stream = Stream::host();
        self.is_named()
            .then(|| self.stream.as_ref().unwrap_or(&HOST))
    }

    /// Takes the place of the named stream, or else counts as an argument's.
    pub(crate) fn move_to(&mut self, stream: Stream) {
        if !self.is_named() {
            self.source = StreamSource::Argument;
        }
        self.stream = Some(stream);
    }

    /// The call's name and label, if the settings ask for a debug group.
    pub(crate) fn debug_group(&mut self) -> Option<String> {
        let state = self.state();
        let is_kept = || !state.has(State::FILTER) || self.local.passes_filter(self.site, state);
        (state.has(State::GROUPS) && is_kept()).then(|| {
            let label = self.local.log.registry.tree.label_text(self.label);
            with_label(&self.site.function_and_name().1, label)
        })
    }
}
