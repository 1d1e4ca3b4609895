//! A burn device as a `gpu_timed::Source`. Copy this file into your own program.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use burn_backend::{Backend, ProfileDuration, ProfileOptions, ProfileToken};
use burn_dispatch::Dispatch;
use burn_tensor::Device;
use gpu_timed::{Source, SourceError};

/// Times calls with burn's profiling windows.
pub struct BurnClock {
    device: Device,
    reader: Sender<(ProfileDuration, Sender<Duration>)>,
}

impl BurnClock {
    pub fn new(device: &Device) -> Self {
        // On CUDA the first poll of a `ProfileDuration` waits for the device, and `elapsed` must
        // not, so a thread does the waiting. It ends with the clock.
        let (reader, windows) = mpsc::channel::<(ProfileDuration, Sender<Duration>)>();
        thread::spawn(move || {
            for (window, answer) in windows {
                if let Some(ticks) = pollster::block_on(window.resolve()) {
                    // Nobody listens if the call has been given up.
                    let _ = answer.send(ticks.duration());
                }
            }
        });
        let device = device.clone();
        Self { device, reader }
    }
}

/// An open window. burn goes on writing timestamps for it until it is ended or abandoned.
pub struct Window {
    device: Device,
    token: Option<ProfileToken>,
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(token) = self.token {
            Dispatch::profile_abandon(self.device.as_dispatch(), token);
        }
    }
}

impl Source for BurnClock {
    type Start = Window;
    type Span = Receiver<Duration>;

    fn name(&self) -> &str {
        "burn"
    }

    fn begin(&self) -> Result<Window, SourceError> {
        let token = Dispatch::profile_start(self.device.as_dispatch())?;
        let device = self.device.clone();
        Ok(Window { device, token })
    }

    fn end(&self, mut window: Window) -> Result<Self::Span, SourceError> {
        let token = window.token.take().ok_or("this device has no clock")?;
        // With fusion, the call's last operations would otherwise be timed in the next call.
        let options = ProfileOptions::default().flush();
        let closed = Dispatch::profile_end(self.device.as_dispatch(), token, options)?;
        let (answer, span) = mpsc::channel();
        let sent = self.reader.send((closed, answer));
        sent.map_err(|_| "the thread that reads the times has ended")?;
        Ok(span)
    }

    fn elapsed(&self, span: &mut Self::Span) -> Result<Option<Duration>, SourceError> {
        match span.try_recv() {
            Ok(time) => Ok(Some(time)),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => Err("burn measured no kernel in the call".into()),
        }
    }
}
