//! Runs the cases that `tests/numerics/cases.py` has drawn, and saves what they leave to be judged.
//!
//! The input `cases` is a safetensors file. Its metadata map each case's name to words of the form `key=value`, and its
//! tensors are named `CASE.RANK.ROLE`. Each member saves its own under the same names in the output `results`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;

use rdt::{Error, Group, Input, Model, ModelEntry, Output, Reduction, Ref, Result, SpawnOptions, Tensor};
use serde::{Deserialize, Serialize};

use crate::placement::{Placement, device_memory};
use crate::ring::rank;

const MEMBERS: u32 = 5;

#[derive(Clone, Serialize, Deserialize)]
struct Case {
    name: String,
    words: String,
}

impl Case {
    fn word(&self, key: &str) -> &str {
        let value = self.words.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("case {} has no {key}", self.name))
    }

    fn list<T: FromStr<Err: Debug>>(&self, key: &str) -> Vec<T> {
        self.word(key).split_terminator(',').map(|number| number.parse().unwrap()).collect()
    }

    fn reduction(&self) -> Reduction {
        match self.word("op") {
            "sum" => Reduction::Sum,
            "prod" => Reduction::Prod,
            "min" => Reduction::Min,
            "max" => Reduction::Max,
            "avg" => Reduction::Avg,
            other => panic!("there is no reduction {other}"),
        }
    }
}

fn open_cases() -> Result<Model> {
    Model::open(&Input::open("cases")?.ok_or_else(|| Error::usage("this program needs --input cases=PATH"))?)
}

pub fn run() -> Result<()> {
    rdt::start_workers(MEMBERS)?;
    let members = (0..MEMBERS).map(|worker| Calculator::spawn_with(SpawnOptions::new().worker(worker)));
    let members = members.collect::<Result<Vec<_>>>()?;
    for (name, words) in open_cases()?.metadata() {
        let case = Case { name, words };
        let chosen = Vec::from_iter(case.list::<usize>("members").into_iter().map(|number| &members[number]));
        if case.word("kind") == "fetch" {
            chosen[1].fetch(&case, chosen[0].offer(&case)?)?.get()?;
        } else {
            let group = Group::new(chosen.iter().copied())?;
            rdt::get_all(&chosen.iter().map(|member| member.play(&case, group)).collect::<Result<Vec<_>>>()?)?;
        }
    }
    for (number, member) in members.iter().enumerate() {
        member.save(number)?.get()?;
    }
    Ok(())
}

/// Adds the case's collective to a plan, or calls it on a group.
macro_rules! collective {
    ($on:expr, $case:expr, $rank:expr, $out:expr, $x:expr) => {{
        let root = $case.word("root").parse()?;
        let splits = |side: &str| $case.list(&format!("{side}_splits_{}", $rank));
        match ($case.word("kind"), $out, $x) {
            ("all_reduce", _, Some(x)) => $on.all_reduce(x, $case.reduction()),
            ("broadcast", _, Some(x)) => $on.broadcast(x, root),
            ("reduce", _, Some(x)) => $on.reduce(x, root, $case.reduction()),
            ("all_gather", Some(out), Some(x)) => $on.all_gather(out, x),
            ("reduce_scatter", Some(out), Some(x)) => $on.reduce_scatter(out, x, $case.reduction()),
            ("all_to_all", Some(out), Some(x)) => $on.all_to_all_split(out, x, &splits("out"), &splits("in")),
            ("gather", out, Some(x)) => $on.gather(out, x, root),
            ("scatter", Some(out), x) => $on.scatter(out, x, root),
            ("barrier", ..) => $on.barrier(),
            (kind, ..) => panic!("case {} has the wrong tensors for a {kind}", $case.name),
        }
    }};
}

struct Calculator {
    cases: Model,
    entries: BTreeMap<String, ModelEntry>,
    tensors: BTreeMap<String, Tensor>,
}

impl Calculator {
    /// One of the case's tensors, if it has it.
    fn load(&mut self, case: &Case, rank: u32, role: &str) -> Result<Option<Tensor>> {
        let name = format!("{}.{rank}.{role}", case.name);
        let Some(entry) = self.entries.get(&name) else { return Ok(None) };
        let placement = Placement::nth(case.word(&format!("placement_{rank}_{role}")).parse()?);
        let tensor = placement.zeros(entry.dtype, &entry.shape, device_memory())?;
        self.cases.load(&name, 0, &tensor)?;
        self.tensors.insert(name, tensor.clone());
        Ok(Some(tensor))
    }
}

#[rdt::actor]
impl Calculator {
    pub fn new() -> Result<Self> {
        let cases = open_cases()?;
        let entries = cases.entries()?.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
        Ok(Self { cases, entries, tensors: BTreeMap::new() })
    }

    pub fn offer(&mut self, case: Case) -> Result<Tensor> {
        Ok(self.load(&case, 0, "x")?.expect("a fetch has a source"))
    }

    pub fn fetch(&mut self, case: Case, object: Ref<Tensor>) -> Result<()> {
        object.get_cast(&self.load(&case, 1, "out")?.expect("a fetch has a target")).map(drop)
    }

    pub fn play(&mut self, case: Case, group: Group) -> Result<()> {
        let rank = rank(group);
        let out = self.load(&case, rank, "out")?;
        let x = self.load(&case, rank, "x")?;
        let scales = self.load(&case, rank, "scales")?;
        let block = || case.list("block").try_into().expect("a block has two sides");
        let plan = group.plan()?;
        match (case.word("kind"), &out, &x, &scales) {
            ("cast", Some(out), Some(x), _) => return out.cast_from(x),
            ("quantize", Some(out), Some(x), Some(scales)) => return out.quantize_from(x, scales, block()),
            ("dequantize", Some(out), Some(x), Some(scales)) => return out.dequantize_from(x, scales, block()),
            ("recv", None, Some(x), _) => plan.send(x, 1)?,
            ("recv", Some(out), None, _) => plan.recv_cast(out, 0)?,
            _ if case.word("planned") == "1" => collective!(plan, case, rank, out.as_ref(), x.as_ref())?,
            _ => return collective!(group, case, rank, out.as_ref(), x.as_ref())?.wait(),
        }
        plan.commit()?;
        plan.run()
    }

    pub fn save(&self, number: usize) -> Result<()> {
        let output =
            Output::open("results")?.ok_or_else(|| Error::usage("this program needs --output results=PATH"))?;
        rdt::result(&format!("member-{number}"), &rdt::checksum_each(self.tensors.values())?)?;
        rdt::save_safetensors(output.create_child(&format!("{number}.safetensors"))?, &self.tensors, &BTreeMap::new())
    }
}
