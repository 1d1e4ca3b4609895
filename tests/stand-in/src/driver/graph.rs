//! Graphs, and the user objects that they keep alive. A graph's nodes run one after another.

use std::ffi::c_void;

use super::schedule::Work;
use super::tracing::{Label, News};
use super::{Driver, Handle, Moment, Result, Status, forbidden, thread};

const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

#[derive(Clone)]
pub enum Op {
    Work(Work, Option<Label>),
    Record { event: Handle, id: u64 },
}

#[derive(Clone)]
pub struct Node {
    handle: Handle,
    /// In an executable graph, the node that it was made from.
    original: Handle,
    op: Op,
}

/// A graph or an executable graph.
#[derive(Clone)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Once for each reference that it holds.
    user_objects: Vec<Handle>,
    last_launch: Moment,
}

pub type Destructor = unsafe extern "C" fn(*mut c_void);

pub struct UserObject {
    data: usize,
    destructor: Destructor,
    held_by_caller: u32,
    held_by_graphs: u32,
}

impl Graph {
    pub fn new() -> Self {
        Self {
            nodes: Vec::new(),
            user_objects: Vec::new(),
            last_launch: Moment::past(),
        }
    }
}

impl Driver {
    pub(super) fn add_node(&mut self, graph: Handle, op: Op) {
        let handle = self.new_id() as Handle;
        self.graphs[graph].nodes.push(Node {
            handle,
            original: 0,
            op,
        });
        self.tell(News::NodeCreated(handle));
    }

    /// In no order that a caller may rely on.
    pub fn nodes(&self, graph: Handle) -> Vec<Handle> {
        self.graphs[graph]
            .nodes
            .iter()
            .rev()
            .map(|node| node.handle)
            .collect()
    }

    /// The event that a node records, if it is of that type.
    pub fn node_event(&self, node: Handle) -> Option<Handle> {
        let mut nodes = self.graphs.iter().flat_map(|(_, graph)| &graph.nodes);
        match nodes
            .find(|it| it.handle == node)
            .unwrap_or_else(|| forbidden("the node's graph was destroyed"))
            .op
        {
            Op::Record { event, .. } => Some(event),
            Op::Work(..) => None,
        }
    }

    /// Launches that are queued keep the event that they had.
    pub fn set_node_event(&mut self, executable: Handle, node: Handle, event: Handle) -> Result {
        self.node_event(node).ok_or(Status::InvalidValue)?;
        let id = self.events[event].id;
        let node = self.graphs[executable]
            .nodes
            .iter_mut()
            .find(|it| it.original == node);
        node.map(|node| node.op = Op::Record { event, id })
            .ok_or(Status::InvalidValue)
    }

    pub fn instantiate(&mut self, graph: Handle) -> Handle {
        let mut executable = self.graphs[graph].clone();
        for node in &mut executable.nodes {
            (node.original, node.handle) = (node.handle, self.new_id() as Handle);
            self.tell(News::NodeCloned {
                original: node.original,
                node: node.handle,
            });
        }
        for &object in &executable.user_objects {
            self.user_objects[object].held_by_graphs += 1;
        }
        self.graphs.insert(executable)
    }

    pub fn launch_graph(&mut self, graph: Handle, stream: Handle) -> Result {
        let stream = self.usable_stream(stream)?;
        self.refuse_if_capturing(stream)?;
        let Graph {
            nodes, last_launch, ..
        } = self.graphs[graph].clone();
        self.enqueue(stream, Work::Timed(0, None), Some(last_launch));
        for node in nodes {
            match node.op {
                Op::Work(work, label) => self.run(stream, work, label, node.handle),
                Op::Record { event, id } => match self.events.get(event) {
                    Some(live) if live.id == id => self.stamp(event, stream),
                    _ => forbidden("the graph records an event that was destroyed"),
                },
            }
        }
        self.graphs[graph].last_launch = self.enqueue(stream, Work::Timed(0, None), None);
        Ok(())
    }

    pub fn destroy_graph(&mut self, graph: Handle) {
        let Graph {
            user_objects,
            last_launch,
            ..
        } = self.graphs.remove(graph);
        self.retiring.extend(
            user_objects
                .into_iter()
                .map(|object| (last_launch.clone(), object)),
        );
        self.release_retired();
    }

    pub(super) fn release_retired(&mut self) {
        while let Some(at) = self.retiring.iter().position(|(end, _)| end.has_passed()) {
            let (_, object) = self.retiring.swap_remove(at);
            self.user_objects[object].held_by_graphs -= 1;
            self.destroy_if_unheld(object);
        }
    }

    pub fn create_user_object(
        &mut self,
        data: usize,
        destructor: Destructor,
        count: u32,
        flags: u32,
    ) -> Result<Handle> {
        if count == 0 || flags != NO_DESTRUCTOR_SYNC {
            return Err(Status::InvalidValue);
        }
        let object = UserObject {
            data,
            destructor,
            held_by_caller: count,
            held_by_graphs: 0,
        };
        Ok(self.user_objects.insert(object))
    }

    pub fn give_user_object(
        &mut self,
        graph: Handle,
        object: Handle,
        count: u32,
        flags: u32,
    ) -> Result {
        if count == 0 || flags > MOVE {
            return Err(Status::InvalidValue);
        }
        self.graphs[graph]
            .user_objects
            .extend((0..count).map(|_| object));
        self.user_objects[object].held_by_graphs += count;
        if flags == MOVE {
            self.release_user_object(object, count);
        }
        Ok(())
    }

    pub fn release_user_object(&mut self, object: Handle, count: u32) {
        let held = &mut self.user_objects[object].held_by_caller;
        *held = held
            .checked_sub(count)
            .unwrap_or_else(|| forbidden("the caller does not own these references"));
        self.destroy_if_unheld(object);
    }

    fn destroy_if_unheld(&mut self, handle: Handle) {
        let object = &self.user_objects[handle];
        if object.held_by_caller + object.held_by_graphs > 0 {
            return;
        }
        let UserObject {
            data, destructor, ..
        } = self.user_objects.remove(handle);
        std::thread::spawn(move || {
            thread::IN_CALLBACK.set(true);
            // SAFETY: the object's creator asked for this call, once, on any thread.
            unsafe { destructor(data as *mut c_void) }
        });
    }
}
