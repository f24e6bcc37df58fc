//! The actor that holds a share of the model, and sends it.

use rdt::Result;

use crate::arguments::Args;
use crate::layout;
use crate::model::Model;
use crate::shards::Shards;
use crate::strategy::{Membership, Program};

pub const OUTPUT: &str = "trainer-shards";

pub struct Trainer {
    model: Model,
    shards: Shards,
    program: Program,
}

#[rdt::actor]
impl Trainer {
    pub fn new(args: Args, rank: u16) -> Result<Self> {
        let model = Model::open(args)?;
        if rank == 0 {
            model.require_ties()?;
        }
        let shards = Shards::allocate(&model, &layout::of_trainer(&model, rank)?)?;
        model.load(&shards.shards)?;
        // Otherwise the first round would be charged for the queued fills.
        rdt::synchronize()?;
        Ok(Self { model, shards, program: Program::default() })
    }

    pub fn ping(&self) {}

    pub fn connect(&mut self, membership: Membership) -> Result<()> {
        self.program.connect_trainer(&self.model, &self.shards, &membership)
    }

    pub fn sync(&mut self) -> Result<()> {
        self.program.run()
    }

    pub fn save(&self) -> Result<()> {
        self.shards.save(&self.model, OUTPUT)
    }
}
