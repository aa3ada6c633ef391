use std::sync::atomic::{AtomicU64, Ordering};

use redbrook_core::Result;

use crate::api::stream::Stream;
use crate::data::Data;
use crate::event::Event;
use crate::graph::plan::check_name;
use crate::operators::process::handles::{Handle, ListState, MapState, SetState, ValueState};
use crate::operators::process::outputs::SideOutput;
use crate::operators::process::schema::{BUILT_IN, NewBuffer, Schema};
use crate::operators::process::scope::read;
use crate::state::{Check, Kind};
use crate::ttl::{TimeDomain, Ttl};

/// The state and the side outputs of one [`process`](crate::KeyedStream::process) step. Each method gives a handle,
/// which is `Copy`, for the step's function to use.
///
/// Stored state is found by its name: letters, digits, `.`, `_` and `-`. So between runs, declarations can be added
/// and reordered. With a TTL, each entry of a list, map or set expires by itself.
#[must_use]
pub struct Declarations {
    /// Tells this step's handles from another's.
    owner: u64,
    states: Vec<Declared>,
    buffers: Vec<NewBuffer>,
    routes: Vec<Route>,
}

struct Declared {
    name: String,
    /// `None` for a name that is discarded.
    shape: Option<(&'static str, Check)>,
    ttl: Option<Ttl>,
}

type Route = Box<dyn FnOnce(Stream<()>) + Send>;

impl Declarations {
    /// None yet.
    pub fn new() -> Self {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        let owner = OWNERS.fetch_add(1, Ordering::Relaxed);
        Self { owner, states: Vec::new(), buffers: Vec::new(), routes: Vec::new() }
    }

    /// One value for each key.
    pub fn value<V: Data>(&mut self, name: &str) -> ValueState<V> {
        self.value_with_ttl(name, None)
    }

    /// One value for each key, which expires.
    pub fn value_with_ttl<V: Data>(&mut self, name: &str, ttl: impl Into<Option<Ttl>>) -> ValueState<V> {
        ValueState(self.state(name, "value", ttl.into(), |_, value| can_read::<V>(value)))
    }

    /// A list for each key.
    pub fn list<V: Data>(&mut self, name: &str) -> ListState<V> {
        self.list_with_ttl(name, None)
    }

    /// A list for each key, whose items expire.
    pub fn list_with_ttl<V: Data>(&mut self, name: &str, ttl: impl Into<Option<Ttl>>) -> ListState<V> {
        ListState(self.state(name, "list", ttl.into(), |_, item| can_read::<V>(item)))
    }

    /// A map for each key.
    pub fn map<N: Data, V: Data>(&mut self, name: &str) -> MapState<N, V> {
        self.map_with_ttl(name, None)
    }

    /// A map for each key, whose entries expire.
    pub fn map_with_ttl<N: Data, V: Data>(
        &mut self,
        name: &str,
        ttl: impl Into<Option<Ttl>>,
    ) -> MapState<N, V> {
        MapState(
            self.state(name, "map", ttl.into(), |name, value| can_read::<N>(name).and(can_read::<V>(value))),
        )
    }

    /// A set for each key.
    pub fn set<V: Data>(&mut self, name: &str) -> SetState<V> {
        self.set_with_ttl(name, None)
    }

    /// A set for each key, whose members expire.
    pub fn set_with_ttl<V: Data>(&mut self, name: &str, ttl: impl Into<Option<Ttl>>) -> SetState<V> {
        SetState(MapState(self.state(name, "set", ttl.into(), |member, _| can_read::<V>(member))))
    }

    /// Removes what earlier runs stored under a name. A step that finds state which is neither declared nor
    /// discarded refuses to run, so that a misspelt name cannot lose it.
    pub fn discard(&mut self, name: &str) {
        self.states.push(Declared { name: name.to_owned(), shape: None, ttl: None });
    }

    /// A further output, of any type. `route` is given its stream, to write or to build on.
    pub fn side_output<S: Send + 'static>(
        &mut self,
        route: impl FnOnce(Stream<S>) + Send + 'static,
    ) -> SideOutput<S> {
        self.buffers.push(|| Box::new(Vec::<Event<S>>::new()));
        self.routes.push(Box::new(|untyped| route(untyped.side(untyped.outlet.port))));
        SideOutput(Handle::new(self.owner, self.routes.len() - 1, None))
    }

    fn state<V>(&mut self, name: &str, shape: &'static str, ttl: Option<Ttl>, check: Check) -> Handle<V> {
        let kind = BUILT_IN + self.states.iter().filter(|state| state.shape.is_some()).count();
        self.states.push(Declared { name: name.to_owned(), shape: Some((shape, check)), ttl });
        Handle::new(self.owner, kind, ttl)
    }

    /// Refuses the mistakes among them.
    pub(super) fn finish<T: Data>(self, input: &Stream<T>, in_time_order: bool) -> (Schema, Vec<Route>) {
        let built_in = |label: &str, domain, rank| Kind {
            label: label.to_owned(),
            domain: Some(domain),
            rank,
            check: Some(|_, _| Ok(())),
        };
        // A timer sees the state that expires with it. A record in time order is due just after its time, and so
        // comes before both; any other is due at its watermark, which has made both due.
        let mut kinds = vec![
            built_in("records", TimeDomain::Event, if in_time_order { 0 } else { 3 }),
            built_in("event-timers", TimeDomain::Event, 1),
            built_in("processing-timers", TimeDomain::Processing, 1),
        ];
        let mut discarded = Vec::new();
        for (index, Declared { name, shape, ttl }) in self.states.iter().enumerate() {
            if let Err(mistake) = check_name("the name of a state", name) {
                input.refuse(mistake);
            }
            if self.states[..index].iter().any(|earlier| earlier.name == *name) {
                input.refuse(format!("the state {name} is declared twice; give each its own name"));
            }
            ttl.inspect(|&ttl| input.check_ttl(ttl, &format!("the state {name}")));
            let kind = |shape, check| Kind {
                label: format!("{shape} {name}"),
                domain: ttl.map(|ttl| ttl.domain),
                rank: 2,
                check,
            };
            match *shape {
                Some((shape, check)) => kinds.push(kind(shape, Some(check))),
                None => discarded.extend(["value", "list", "map", "set"].map(|shape| kind(shape, None))),
            }
        }
        kinds.append(&mut discarded);
        (Schema { owner: self.owner, kinds: kinds.into(), buffers: self.buffers }, self.routes)
    }
}

impl Default for Declarations {
    fn default() -> Self {
        Self::new()
    }
}

fn can_read<V: Data>(stored: &[u8]) -> Result<()> {
    read::<V>(stored).map(drop)
}
