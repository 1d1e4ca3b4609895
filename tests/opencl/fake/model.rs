//! The fake runtime's objects, and when its commands run.
//!
//! Commands stay on the host until their queue is flushed, as the specification allows. No thread
//! runs them: each gets its times once all that it waits for has times, and is complete when the
//! host's clock has passed its end.

use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Instant;

pub type Id = u64;

const OUT_OF_ORDER: u64 = 1;
const NANOSECONDS_PER_ROUND: u64 = 2;
/// Long enough that a time which includes a fill is plainly wrong.
const FILL_NS: u64 = 400_000;

/// Where the times of markers and barriers come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Stamping {
    /// They have none of their own. They take the end of the command before them in their batch,
    /// or, if they lead it, the end of its first command.
    Amd,
    /// They are stamped as they enter the device, while the command before them still runs.
    Intel,
    /// All commands of all kinds get the same times.
    Stopped,
    /// They are right, but in ticks of 125/3 ns, as on Apple silicon.
    Ticks,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Kernel { from: Id, to: Id, rounds: u64 },
    Fill,
    Marker,
    Barrier,
    User,
}

impl Kind {
    /// The `cl_command_type`.
    pub fn code(self) -> u32 {
        match self {
            Self::Kernel { .. } => 0x11f0,
            Self::Marker => 0x11fe,
            Self::User => 0x1204,
            Self::Barrier => 0x1205,
            Self::Fill => 0x1207,
        }
    }

    fn length(self) -> u64 {
        match self {
            Self::Kernel { rounds, .. } => 1000 + rounds * NANOSECONDS_PER_ROUND,
            Self::Fill => FILL_NS,
            Self::Marker | Self::Barrier | Self::User => 0,
        }
    }
}

pub struct Command {
    pub kind: Kind,
    pub queue: Id,
    pub context: Id,
    pub properties: u64,
    /// What the runtime reports: queued, submitted, started and ended.
    pub stamps: [u64; 4],
    after: Vec<Id>,
    submitted: Option<u64>,
    /// When it really starts and ends.
    run: Option<(u64, u64)>,
}

impl Command {
    pub fn user(context: Id) -> Self {
        Self {
            kind: Kind::User,
            queue: 0,
            context,
            properties: 0,
            stamps: [now(); 4],
            after: Vec::new(),
            submitted: None,
            run: None,
        }
    }

    /// Complete is 0, submitted 2 and queued 3.
    pub fn status(&self) -> u32 {
        match (self.run, self.submitted) {
            (Some((_, end)), _) if end <= now() => 0,
            (_, Some(_)) => 2,
            _ => 3,
        }
    }
}

pub struct Queue {
    pub context: Id,
    pub device: Id,
    pub properties: u64,
    commands: Vec<Id>,
    flushed: usize,
    last_barrier: Option<Id>,
}

pub enum Object {
    Plain,
    Queue(Queue),
    Buffer(u32),
    Kernel([u64; 3]),
    Command(Command),
}

impl Object {
    pub fn queue(context: Id, device: Id, properties: u64) -> Self {
        Self::Queue(Queue {
            context,
            device,
            properties,
            commands: Vec::new(),
            flushed: 0,
            last_barrier: None,
        })
    }
}

pub struct Runtime {
    pub stamping: Stamping,
    /// Grows with every call of the interface.
    pub calls: u64,
    /// Each object with the program's references to it. Handles count from 1 and are not reused.
    objects: Vec<(u32, Object)>,
    /// The batches that have a command without times.
    batches: Vec<Vec<Id>>,
}

pub fn runtime() -> MutexGuard<'static, Runtime> {
    static RUNTIME: LazyLock<Mutex<Runtime>> = LazyLock::new(|| {
        let stamping = match std::env::var("FAKE_OPENCL").as_deref() {
            Ok("amd") => Stamping::Amd,
            Ok("intel") => Stamping::Intel,
            Ok("ticks") => Stamping::Ticks,
            Ok("stopped") => Stamping::Stopped,
            other => panic!("FAKE_OPENCL is {other:?}"),
        };
        Mutex::new(Runtime {
            stamping,
            calls: 0,
            objects: Vec::new(),
            batches: Vec::new(),
        })
    });
    // Oclgrind has such a thread-local, which an exit hook on the exiting thread finds destroyed.
    thread_local!(static PER_THREAD: Box<u8> = Box::new(0));
    PER_THREAD.with(|_| ());
    let mut runtime = RUNTIME.lock().unwrap();
    runtime.calls += 1;
    runtime
}

fn now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    1_000_000_000 + ORIGIN.elapsed().as_nanos() as u64
}

/// Defines a method that finds an object of one kind, whether or not the program has released it.
macro_rules! finder {
    ($visibility:vis $name:ident, $variant:ident, $type:ty) => {
        $visibility fn $name(&mut self, id: Id) -> &mut $type {
            match &mut self.objects[id as usize - 1].1 {
                Object::$variant(found) => found,
                _ => panic!("{id} is not a {}", stringify!($variant)),
            }
        }
    };
}

impl Runtime {
    finder!(any_queue, Queue, Queue);
    finder!(any_command, Command, Command);
    finder!(pub cell, Buffer, u32);
    finder!(pub arguments, Kernel, [u64; 3]);

    pub fn devices(&self) -> Vec<Id> {
        let count = if self.stamping == Stamping::Amd { 2 } else { 1 };
        Vec::from_iter((0..count).map(|device| (2 << 40) + device))
    }

    pub fn add(&mut self, object: Object) -> Id {
        self.objects.push((1, object));
        self.objects.len() as Id
    }

    pub fn references(&self, id: Id) -> u32 {
        let references = self.objects[id as usize - 1].0;
        assert!(references > 0, "object {id} was used after its release");
        references
    }

    pub fn live_objects(&self) -> usize {
        self.objects.iter().filter(|object| object.0 > 0).count()
    }

    pub fn retain(&mut self, id: Id) {
        self.objects[id as usize - 1].0 = self.references(id) + 1;
    }

    pub fn release(&mut self, id: Id) {
        if let Object::Queue(_) = self.objects[id as usize - 1].1 {
            self.flush(id);
        }
        self.objects[id as usize - 1].0 = self.references(id) - 1;
    }

    pub fn queue(&mut self, id: Id) -> &mut Queue {
        self.references(id);
        self.any_queue(id)
    }

    pub fn command(&mut self, id: Id) -> &mut Command {
        self.references(id);
        self.any_command(id)
    }

    pub fn enqueue(&mut self, queue_id: Id, kind: Kind, mut after: Vec<Id>) -> Id {
        let id = self.objects.len() as Id + 1;
        let queue = self.queue(queue_id);
        if queue.properties & OUT_OF_ORDER == 0 {
            after.extend(queue.commands.last());
        } else if after.is_empty() && kind.length() == 0 {
            after.extend(&queue.commands);
        } else {
            after.extend(queue.last_barrier);
        }
        if let Kind::Barrier = kind {
            queue.last_barrier = Some(id);
        }
        queue.commands.push(id);
        let command = Command {
            kind,
            queue: queue_id,
            properties: queue.properties,
            after,
            ..Command::user(queue.context)
        };
        self.add(Object::Command(command))
    }

    pub fn flush(&mut self, queue: Id) {
        let queue = self.queue(queue);
        let batch = queue.commands[queue.flushed..].to_vec();
        queue.flushed = queue.commands.len();
        let now = now();
        for &id in &batch {
            self.any_command(id).submitted = Some(now);
        }
        self.batches.push(batch);
        self.schedule();
    }

    /// Flushes the command's queue if it has to, and says whether the command is complete.
    pub fn submit_and_ask(&mut self, id: Id) -> bool {
        let command = self.command(id);
        if command.submitted.is_none() && command.queue != 0 {
            let queue = command.queue;
            self.flush(queue);
        }
        self.command(id).status() == 0
    }

    pub fn complete_user_event(&mut self, id: Id) {
        self.command(id).run = Some((now(), now()));
        self.schedule();
    }

    fn schedule(&mut self) {
        let mut batches = std::mem::take(&mut self.batches);
        while batches.iter().flatten().filter(|&&id| self.run(id)).count() > 0 {}
        batches.iter().for_each(|batch| self.stamp(batch));
        batches.retain(|batch| batch.iter().any(|&id| self.any_command(id).run.is_none()));
        self.batches = batches;
    }

    /// Gives a command its real times, and says whether it was waiting for them and got them.
    fn run(&mut self, id: Id) -> bool {
        let command = self.any_command(id);
        let (None, Some(mut start)) = (command.run, command.submitted) else {
            return false;
        };
        let kind = command.kind;
        for earlier in command.after.clone() {
            let Some((_, end)) = self.any_command(earlier).run else {
                return false;
            };
            start = start.max(end);
        }
        self.any_command(id).run = Some((start, start + kind.length()));
        if let Kind::Kernel { from, to, .. } = kind {
            *self.cell(to) = *self.cell(from) + 1;
        }
        true
    }

    /// Works out what the runtime reports for the commands of one batch.
    fn stamp(&mut self, batch: &[Id]) {
        let stamping = self.stamping;
        let first_work = batch.iter().find_map(|&id| {
            let command = self.any_command(id);
            command.run.filter(|_| command.kind.length() > 0)
        });
        let mut last_work = None;
        for &id in batch {
            let command = self.any_command(id);
            let (Some(run), Some(submitted)) = (command.run, command.submitted) else {
                continue;
            };
            let (start, end) = match stamping {
                Stamping::Stopped => {
                    command.stamps = [50_000, 60_000, 70_000, 80_000];
                    continue;
                }
                Stamping::Ticks => {
                    command.stamps = [submitted, submitted, run.0, run.1].map(|ns| ns * 3 / 125);
                    continue;
                }
                _ if command.kind.length() > 0 => *last_work.insert(run),
                Stamping::Amd => {
                    let (_, end) = last_work.or(first_work).unwrap_or(run);
                    (end, end)
                }
                Stamping::Intel => {
                    let (start, _) = last_work.unwrap_or(run);
                    (start, start)
                }
            };
            command.stamps = [command.stamps[0], submitted, start, end];
        }
    }
}
