//! Which waits can never end, given what each actor waits for.
//!
//! The graph is built only as far as it is asked about. Each node is first taken to be stuck, and is freed once enough
//! of its causes are. What remains waits only for itself, so it holds a cycle.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::id::{ActorId, GroupId, ObjectId, StreamKey};
use crate::waits::{Guest, LaunchStage, Need, Needs, OpenCall, Waits};

/// What is known of a run.
pub(super) trait Facts {
    /// The last that was heard of a living actor.
    fn waits(&self, actor: ActorId) -> Option<&Waits>;

    /// Whether that was true at the same moment as it was of all the other such actors.
    fn is_steady(&self, actor: ActorId) -> bool;

    /// The call that is to make an object, unless it has ended or has been cancelled.
    fn call(&self, object: ObjectId) -> Option<OpenCall>;

    /// `None` for a group that has failed.
    fn members(&self, group: GroupId) -> Option<Vec<ActorId>>;
}

/// Which waits are taken to last until what they wait for has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lasting {
    Untimed,
    AlsoPolled,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    Guest(ActorId),
    /// A call to this actor that waits for objects.
    HeldCall(ActorId, ObjectId),
    Stream(ActorId, StreamKey),
    Launch(ActorId, GroupId, u64),
    Commit(ActorId, GroupId),
    /// The wait at this position among those that the actor polls.
    Poll(ActorId, usize),
}

impl Node {
    pub fn actor(self) -> ActorId {
        let (Self::Guest(actor)
        | Self::HeldCall(actor, _)
        | Self::Stream(actor, _)
        | Self::Launch(actor, ..)
        | Self::Commit(actor, _)
        | Self::Poll(actor, _)) = self;
        actor
    }
}

/// A node is free once `missing` more of its causes are.
#[derive(Debug, Default)]
struct Causes {
    nodes: Vec<Node>,
    missing: usize,
}

impl Causes {
    /// `None` stands for a cause that is free.
    fn new(count: usize, causes: impl IntoIterator<Item = Option<Node>>) -> Self {
        let mut new = Self { nodes: Vec::new(), missing: count };
        for cause in causes {
            match cause {
                Some(node) => new.nodes.push(node),
                None => new.missing = new.missing.saturating_sub(1),
            }
        }
        new
    }

    fn all(causes: impl IntoIterator<Item = Option<Node>>) -> Self {
        let nodes = Vec::from_iter(causes.into_iter().flatten());
        Self { missing: nodes.len(), nodes }
    }
}

/// The nodes that are stuck, each with those of its causes that are.
#[derive(Debug)]
pub(super) struct Stuck(BTreeMap<Node, Vec<Node>>);

pub(super) struct WaitGraph<'a, F> {
    pub facts: &'a F,
    pub lasting: Lasting,
}

impl<F: Facts> WaitGraph<'_, F> {
    /// Follows all the waits of these actors.
    pub fn solve(&self, actors: impl IntoIterator<Item = ActorId>) -> Stuck {
        let mut unvisited = Vec::new();
        for actor in actors {
            let Some(waits) = self.steady(actor) else { continue };
            unvisited.push(Node::Guest(actor));
            unvisited.extend(waits.streams.keys().map(|&key| Node::Stream(actor, key)));
            unvisited.extend(waits.held_calls.values().map(|held| Node::HeldCall(actor, held.first)));
        }
        let mut graph = BTreeMap::new();
        let mut dependents = BTreeMap::<Node, Vec<Node>>::new();
        let mut freed = Vec::new();
        while let Some(node) = unvisited.pop() {
            if graph.contains_key(&node) {
                continue;
            }
            let causes = self.causes(node).unwrap_or_default();
            if causes.missing == 0 {
                freed.push(node);
            } else {
                for &cause in &causes.nodes {
                    dependents.entry(cause).or_default().push(node);
                }
                unvisited.extend(&causes.nodes);
            }
            graph.insert(node, causes);
        }
        pass_on(freed, &mut graph, &dependents);

        // This takes a look at every member, so it is left until a launch seems to be stuck.
        let mut settled = BTreeMap::new();
        let mut may_fail = Vec::new();
        for (&node, causes) in graph.iter_mut().filter(|(_, causes)| causes.missing > 0) {
            if let Node::Launch(_, group, number) = node
                && !*settled.entry((group, number)).or_insert_with(|| self.is_settled(group, number))
            {
                causes.missing = 0;
                may_fail.push(node);
            }
        }
        pass_on(may_fail, &mut graph, &dependents);

        graph.retain(|_, causes| causes.missing > 0);
        let stuck_among = |causes: &Causes| causes.nodes.iter().copied().filter(|it| graph.contains_key(it)).collect();
        Stuck(graph.iter().map(|(&node, causes)| (node, stuck_among(causes))).collect())
    }

    fn steady(&self, actor: ActorId) -> Option<&Waits> {
        self.facts.waits(actor).filter(|_| self.facts.is_steady(actor))
    }

    /// `None` for a node that is free.
    fn causes(&self, node: Node) -> Option<Causes> {
        let actor = node.actor();
        let waits = self.steady(actor)?;
        match node {
            Node::Guest(_) => self.causes_of_guest(actor, waits),
            Node::Poll(_, position) => {
                let Guest::Polling(_, polled) = &waits.guest else { return None };
                Some(self.causes_of(actor, polled.iter().nth(position)?))
            }
            Node::HeldCall(_, first) => {
                let held = waits.held_calls.get(&self.facts.call(first)?.caller)?;
                let objects = held.objects.iter().map(|&object| self.maker_of(object));
                Some(Causes::all(objects.chain([Some(Node::Guest(actor))])))
            }
            Node::Stream(_, key) => Some(self.causes_of(actor, &waits.streams.get(&key)?.1)),
            Node::Launch(_, group, number) => Some(match &waits.launches.get(&(group, number))?.stage {
                &LaunchStage::Behind(need) => Causes::all([self.node_of(actor, need)]),
                LaunchStage::Begun { unheard, needs_all } => {
                    let awaited = if *needs_all { self.facts.members(group)? } else { unheard.clone() };
                    Causes::all(awaited.into_iter().map(|member| self.before_launch(member, group, number)))
                }
            }),
            Node::Commit(_, group) => {
                let number = waits.groups.get(&group)?.commits_ended;
                let is_absent = |member| Some(self.steady(member)?.groups.get(&group)?.commits_made <= number);
                let absent = self.facts.members(group)?.into_iter().filter(|&member| is_absent(member) == Some(true));
                Some(Causes::all(absent.map(|member| Some(Node::Guest(member)))))
            }
        }
    }

    fn causes_of_guest(&self, actor: ActorId, waits: &Waits) -> Option<Causes> {
        // A cancel may be on its way to it.
        if waits.making.is_some_and(|object| self.facts.call(object).is_none()) {
            return None;
        }
        match &waits.guest {
            Guest::Waiting(_, needs) => Some(self.causes_of(actor, needs)),
            Guest::Polling(_, polled) if self.lasting >= Lasting::AlsoPolled => {
                Some(Causes::new(1, (0..polled.len()).map(|position| Some(Node::Poll(actor, position)))))
            }
            Guest::Timed(needs) if self.lasting == Lasting::All => Some(self.causes_of(actor, needs)),
            _ => None,
        }
    }

    fn causes_of(&self, actor: ActorId, needs: &Needs) -> Causes {
        Causes::new(needs.count, needs.of.iter().map(|&need| self.node_of(actor, need)))
    }

    /// What holds up one of an actor's needs, if anything may.
    fn node_of(&self, actor: ActorId, need: Need) -> Option<Node> {
        match need {
            Need::Unknown => None,
            Need::Object(object) => self.maker_of(object),
            Need::Guest(other) => Some(Node::Guest(other)),
            Need::Stream(key) => Some(Node::Stream(actor, key)),
            Need::Launch(group, number) => Some(Node::Launch(actor, group, number)),
            Need::Commit(group) => Some(Node::Commit(actor, group)),
            Need::Send(peer, number) | Need::Recv(peer, number) => {
                let waits = self.steady(peer)?;
                let [sends, recvs] = waits.channels.get(&actor).copied().unwrap_or_default();
                let (queued, step) = match need {
                    Need::Send(..) => (sends, Need::Send(actor, number)),
                    _ => (recvs, Need::Recv(actor, number)),
                };
                if queued <= number {
                    return Some(Node::Guest(peer));
                }
                waits.behind.get(&step).map(|&key| Node::Stream(peer, key))
            }
        }
    }

    fn maker_of(&self, object: ObjectId) -> Option<Node> {
        let OpenCall { caller, callee, is_method } = self.facts.call(object)?;
        let waits = self.steady(callee).filter(|waits| !waits.unpublished.contains(&object))?;
        if !is_method {
            return (!waits.is_constructed).then_some(Node::Guest(callee));
        }
        // A caller's ids grow, and its calls keep their order.
        match waits.held_calls.get(&caller) {
            Some(held) if held.first <= object => Some(Node::HeldCall(callee, held.first)),
            _ => Some(Node::Guest(callee)),
        }
    }

    /// What keeps a member from beginning its launch of this number, if it has not begun.
    fn before_launch(&self, member: ActorId, group: GroupId, number: u64) -> Option<Node> {
        let waits = self.steady(member)?;
        if waits.groups.get(&group)?.launches_made <= number {
            return Some(Node::Guest(member));
        }
        let is_behind = matches!(waits.launches.get(&(group, number))?.stage, LaunchStage::Behind(_));
        is_behind.then_some(Node::Launch(member, group, number))
    }

    /// Whether nothing that is in flight between the members can fail their launches of this number. That takes that
    /// none has failed, that all are of one plan, and that each has heard of those that have begun.
    fn is_settled(&self, group: GroupId, number: u64) -> bool {
        let Some(members) = self.facts.members(group) else { return false };
        let has_begun = |member| {
            let Some(waits) = self.facts.waits(member) else { return false };
            match waits.launches.get(&(group, number)) {
                Some(launch) => matches!(launch.stage, LaunchStage::Begun { .. }),
                None => waits.groups.get(&group).is_some_and(|progress| progress.launches_made > number),
            }
        };
        let mut plans = BTreeSet::new();
        for waits in members.into_iter().filter_map(|member| self.facts.waits(member)) {
            if waits.groups.get(&group).is_none_or(|progress| progress.last_failed_launch >= Some(number)) {
                return false;
            }
            let Some(launch) = waits.launches.get(&(group, number)) else { continue };
            plans.insert(launch.plan);
            if let LaunchStage::Begun { unheard, .. } = &launch.stage
                && unheard.iter().any(|&peer| has_begun(peer))
            {
                return false;
            }
        }
        plans.len() == 1
    }
}

/// Frees all that these free nodes let go on.
fn pass_on(mut freed: Vec<Node>, graph: &mut BTreeMap<Node, Causes>, dependents: &BTreeMap<Node, Vec<Node>>) {
    while let Some(node) = freed.pop() {
        for dependent in dependents.get(&node).into_iter().flatten() {
            let causes = graph.get_mut(dependent).expect("a dependent has been visited");
            if causes.missing == 1 {
                freed.push(*dependent);
            }
            causes.missing = causes.missing.saturating_sub(1);
        }
    }
}

impl Stuck {
    pub fn contains(&self, node: Node) -> bool {
        self.0.contains_key(&node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.0.keys().copied()
    }

    /// The stuck nodes that this one leads to, nearest first, from itself on. There are none if it is free.
    pub fn behind(&self, start: Node) -> Vec<Node> {
        let mut found = Vec::from_iter(self.contains(start).then_some(start));
        let mut seen = BTreeSet::from([start]);
        let mut next = 0;
        while let Some(node) = found.get(next) {
            found.extend(self.0[node].iter().filter(|&&cause| seen.insert(cause)));
            next += 1;
        }
        found
    }

    /// The actors of each cycle that these stuck nodes lead to, in the order of their waits.
    pub fn cycles(&self, starts: impl IntoIterator<Item = Node>) -> Vec<Vec<ActorId>> {
        let mut seen = BTreeSet::new();
        let mut cycles = Vec::new();
        for mut node in starts {
            let mut path = Vec::new();
            while seen.insert(node) {
                path.push(node);
                node = self.0[&node][0];
            }
            if let Some(start) = path.iter().position(|&step| step == node) {
                let mut named = BTreeSet::new();
                cycles.push(path[start..].iter().map(|step| step.actor()).filter(|&it| named.insert(it)).collect());
            }
        }
        cycles
    }
}
