//! The other profilers, recording but with no server and no broadcast.

use std::collections::HashMap;
use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tracing::{Subscriber, span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::Result;

pub struct Running {
    _hotpath: hotpath::HotpathGuard,
    _tracy: tracy_client::Client,
}

/// Call it before the process has a second thread.
pub fn start() -> Result<Running> {
    // Tracy has no switch for its server. Told to use a port that is taken, it runs without one and
    // empties its queues every 10 ms. This socket holds the port and never listens.
    let taken = Box::leak(Box::new(Socket::new(Domain::IPV4, Type::STREAM, None)?));
    taken.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    let port = taken.local_addr()?.as_socket().ok_or("no port")?.port();
    // SAFETY: no other thread exists to read the environment.
    unsafe {
        env::set_var("TRACY_PORT", port.to_string());
        env::set_var("HOTPATH_METRICS_SERVER_OFF", "1");
    }

    puffin::set_scopes_on(true);
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Totals::default()),
    )?;
    let hotpath = hotpath::HotpathGuardBuilder::new("peers").format(hotpath::Format::None);
    Ok(Running {
        _hotpath: hotpath.build(),
        _tracy: tracy_client::Client::start(),
    })
}

/// Lets the peers do the work that they put off, so that it is not in the next case's figure.
pub fn settle() {
    puffin::GlobalProfiler::lock().new_frame();
    // hotpath's worker wakes every 50 ms.
    std::thread::sleep(Duration::from_millis(60));
}

/// The least that a `tracing` layer must do to report calls and total time by name.
#[derive(Default)]
struct Totals(Mutex<HashMap<&'static str, (u64, Duration)>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Totals {
    fn on_enter(&self, id: &span::Id, context: Context<S>) {
        context
            .span(id)
            .unwrap()
            .extensions_mut()
            .replace(Instant::now());
    }

    fn on_exit(&self, id: &span::Id, context: Context<S>) {
        let span = context.span(id).unwrap();
        let time = span.extensions().get::<Instant>().unwrap().elapsed();
        let mut totals = self.0.lock().unwrap();
        let (calls, total) = totals.entry(span.name()).or_default();
        *calls += 1;
        *total += time;
    }
}
