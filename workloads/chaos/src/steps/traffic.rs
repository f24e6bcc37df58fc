//! The steps that make, move and release objects.

use rdt::Result;

use super::{Object, Stepper};
use crate::cluster::Seat;
use crate::contents::{Contents, Layout};
use crate::model::Input;
use crate::node::{Prelude, Source, micros};
use crate::receiving::{Ending, Target, Way};

impl Stepper<'_> {
    pub(super) fn make(&mut self) -> Result<()> {
        let (home, contents) = (self.any_seat(), self.any_contents());
        self.make_at(home, contents).map(|object| self.hold(object))
    }

    pub(super) fn put(&mut self) -> Result<()> {
        let (home, contents, copy) = (self.any_seat(), self.any_contents(), self.rng.u32(..3) == 0);
        let (layout, prelude) = (self.any_layout(), self.any_prelude());
        let call =
            self.cluster.call(home, Input::None, |node, ticket| node.put(ticket, contents, layout, prelude, copy))?;
        if !copy {
            self.shared.retain(|shared| shared.0 != home);
            self.shared.push((home, call.id, contents));
        }
        self.hold(Object { call: call.id, source: Source::Nested(call.result), contents, home });
        Ok(())
    }

    pub(super) fn check(&mut self) -> Result<()> {
        let (object, seat) = (self.any_object()?, self.any_seat());
        self.check_at(seat, &object)
    }

    pub(super) fn receive(&mut self) -> Result<()> {
        let (object, seat) = (self.any_object()?, self.any_seat());
        self.receive_at(seat, &object)
    }

    pub(super) fn relay(&mut self) -> Result<()> {
        let Object { call, source: Source::Direct(tensor), contents, .. } = self.any_object()? else {
            return self.hand_on();
        };
        let home = self.any_seat();
        let call =
            self.cluster.call(home, Input::Argument(call), |node, ticket| node.relay(ticket, contents, tensor))?;
        self.hold(Object { call: call.id, source: Source::Direct(call.result), contents, home });
        Ok(())
    }

    pub(super) fn hand_on(&mut self) -> Result<()> {
        let (object, seat) = (self.any_object()?, self.any_seat());
        let call =
            self.cluster.call(seat, Input::Ref(object.call), |node, ticket| node.hand_on(ticket, &object.source))?;
        self.hold(Object { call: call.id, source: Source::Nested(call.result), ..object });
        Ok(())
    }

    pub(super) fn forward(&mut self) -> Result<()> {
        let Object { call, source, contents, .. } = self.any_object()?;
        let seats = [self.any_seat(), self.any_seat()];
        self.cluster.nested_call(seats, Input::Ref(call), |node, ticket, to| node.forward(ticket, contents, source, to))
    }

    pub(super) fn send_behind_gate(&mut self) -> Result<()> {
        let (from, contents, hold) = (self.any_seat(), self.any_contents(), self.any_time());
        let seats = [from, self.other_seat(from)];
        self.cluster.nested_call(seats, Input::None, |node, ticket, to| node.send(ticket, contents, hold, to))
    }

    /// Transfers of one size between one pair: two in one direction, asked for out of order, and one in the other.
    pub(super) fn cross(&mut self) -> Result<()> {
        let (a, first) = (self.any_seat(), self.any_contents());
        let (b, second, third) = (self.other_seat(a), self.contents_of(first.width), self.contents_of(first.width));
        let (x, y, z) = (self.make_at(a, first)?, self.make_at(a, second)?, self.make_at(b, third)?);
        self.check_at(b, &y)?;
        self.check_at(a, &z)?;
        self.check_at(b, &x)
    }

    /// Has every actor fetch one new object as soon as it exists, so that some may pass it on to others.
    pub(super) fn broadcast(&mut self) -> Result<()> {
        self.cluster.settle(0)?;
        let (home, contents) = (self.any_seat(), self.any_contents());
        let object = self.make_at(home, contents)?;
        for seat in (0..self.cluster.size()).filter(|&seat| seat != home) {
            if self.rng.u32(..4) > 0 { self.check_at(seat, &object) } else { self.receive_at(seat, &object) }?;
        }
        if self.rng.u32(..4) == 0 {
            rdt::sleep(micros(self.any_time()))?;
            self.lose_worker()?;
        }
        Ok(())
    }

    /// Drops or frees an object that an actor is about to fetch, and has its maker fill a tensor of the same size.
    pub(super) fn release_under_fetch(&mut self) -> Result<()> {
        let object = self.any_object()?;
        let reader = self.other_seat(object.home);
        if self.rng.bool() { self.check_at(reader, &object) } else { self.receive_at(reader, &object) }?;
        let free = self.rng.bool();
        if free {
            self.cluster.model.free(object.call);
            match &object.source {
                Source::Direct(tensor) => tensor.free(),
                Source::Nested(envelope) => envelope.free(),
            }
        }
        // Now and then a ref outlives its free, for later steps to stumble on.
        if !free || self.rng.u32(..3) > 0 {
            self.objects.retain(|held| held.call != object.call);
            self.cluster.forget(object.call);
        }
        let (home, contents) = (object.home, self.contents_of(object.contents.width));
        drop(object);
        self.make_at(home, contents).map(|object| self.hold(object))
    }

    /// Frees an object at about the time that it is made, while a reader gives up its ref and gets it again, nested.
    pub(super) fn free_between_grants(&mut self) -> Result<()> {
        let (home, contents, time) = (self.any_seat(), self.any_contents(), self.any_time());
        let (reader, slow) = (self.other_seat(home), Prelude::Compute(2 * time));
        let made =
            self.cluster.call(home, Input::None, |node, ticket| node.make(ticket, contents, Layout::Plain, slow))?;
        let (source, briefly) = (Source::Direct(made.result.clone()), Way(Target::Fresh, 0, Ending::AbortAndReplace));
        self.cluster
            .call(reader, Input::Ref(made.id), |node, ticket| node.receive(ticket, contents, &source, briefly))?;
        self.cluster.call(home, Input::None, |node, ticket| node.nap(ticket, time))?;
        let envelope = self.cluster.call(home, Input::Ref(made.id), |node, ticket| node.hand_on(ticket, &source))?;
        let nested = Object { call: envelope.id, source: Source::Nested(envelope.result), contents, home };
        self.receive_at(reader, &nested)?;
        rdt::sleep(micros(time))?;
        self.cluster.model.free(made.id);
        made.result.free();
        Ok(())
    }

    pub(super) fn reclaim(&mut self) -> Result<()> {
        let Some((home, call, contents)) = self.shared.pop() else { return self.put() };
        let patience = 4 * self.any_time();
        self.cluster.model.free(call);
        self.cluster.call(home, Input::None, |node, ticket| node.reclaim(ticket, contents, patience)).map(drop)
    }

    /// Has one actor read another's page speculatively, at about the time that its owner takes it back.
    pub(super) fn lend(&mut self) -> Result<()> {
        if self.rng.bool() {
            // Or else the borrower would seldom come in time.
            self.cluster.settle(0)?;
        }
        let (owner, width) = (self.any_seat(), self.any_contents().width.min(self.widest / 2));
        let (borrower, contents) = (self.other_seat(owner), self.contents_of(width));
        let [term, patience] = [4 * self.any_time(), 4 * self.any_time()];
        let revoked = self.cluster.call(borrower, Input::None, |node, ticket| node.make_signal(ticket))?;
        let input = Input::Argument(revoked.id);
        let offer =
            self.cluster.call(owner, input, |node, ticket| node.lend(ticket, contents, &revoked.result, term))?;
        self.cluster.call(borrower, Input::Argument(offer.id), |node, ticket| node.read_page(ticket, &offer.result))?;
        self.cluster.call(owner, Input::None, |node, ticket| node.recall(ticket, patience)).map(drop)
    }

    pub(super) fn make_at(&mut self, home: Seat, contents: Contents) -> Result<Object> {
        let (layout, prelude) = (self.any_layout(), self.any_prelude());
        let call = self.cluster.call(home, Input::None, |node, ticket| node.make(ticket, contents, layout, prelude))?;
        Ok(Object { call: call.id, source: Source::Direct(call.result), contents, home })
    }

    /// Passes the object as a fetched argument, unless the driver has only an envelope with its ref.
    fn check_at(&mut self, seat: Seat, object: &Object) -> Result<()> {
        let Source::Direct(tensor) = &object.source else { return self.receive_at(seat, object) };
        let input = Input::Argument(object.call);
        self.cluster.call(seat, input, |node, ticket| node.check(ticket, object.contents, tensor)).map(drop)
    }

    fn receive_at(&mut self, seat: Seat, object: &Object) -> Result<()> {
        let (Object { call, source, contents, .. }, way) = (object, self.any_way());
        self.cluster.call(seat, Input::Ref(*call), |node, ticket| node.receive(ticket, contents, source, way)).map(drop)
    }
}
