//! `rdt:host/report`: results, metrics, progress, notes and rare cases.

use rdt_core::limits::{Limit, Limits};
use rdt_core::report::Notice;
use rdt_core::{Kind, refuse};
use serde_json::Value;

use crate::bindings::wit::report::Host;
use crate::state::{Answer, State};

impl Host for State {
    fn set_result(&mut self, key: String, json: String) -> Answer<()> {
        let json = normalized(&json, self.core().limits());
        let json = json.map_err(|error| error.about(format_args!("result {:?}", &key[..key.floor_char_boundary(100)])));
        self.ask(|worker, actor| worker.set_result(actor, key, json?))
    }

    fn observe(&mut self, metric: String, unit: String, amount: f64) -> Answer<()> {
        self.ask(|worker, actor| worker.observe(actor, metric, unit, amount))
    }

    fn progress(&mut self, done: u64, total: u64) -> wasmtime::Result<()> {
        self.core().notice(Notice::Progress { done, total });
        Ok(())
    }

    fn note(&mut self, text: String) -> Answer<()> {
        self.ask(|worker, actor| worker.note(actor, text))
    }

    fn sometimes(&mut self, name: String, condition: bool) -> Answer<()> {
        self.ask(|worker, _| worker.sometimes(name, condition))
    }
}

fn normalized(json: &str, limits: &Limits) -> rdt_core::Result<String> {
    limits.check(Limit::ResultBytes, "bytes of result", json.len())?;
    let value = serde_json::from_str(json).or_else(|error| {
        // The parser has a bound of its own, above the most that ours can be.
        if error.to_string().starts_with("recursion limit") {
            limits.check(Limit::Nesting, "or more levels of nesting", Limit::Nesting.most() + 1)?;
        }
        Err(Kind::Invalid.error(format!("not one JSON value: {error}")))
    })?;
    check(&value, 0, limits).map(|()| value.to_string())
}

fn check(value: &Value, depth: usize, limits: &Limits) -> rdt_core::Result<()> {
    if value.is_array() || value.is_object() {
        limits.check(Limit::Nesting, "levels of nesting", depth + 1)?;
    }
    match value {
        // The digest reads every number as a double, so larger integers that differ could give the same one.
        Value::Number(number) if number.as_i128().is_some_and(|integer| integer.abs() > 1 << 53) => {
            refuse!(Invalid, "{number} is too large for a JSON number to keep; give it as a string")
        }
        Value::Array(items) => items.iter().try_for_each(|item| check(item, depth + 1, limits)),
        Value::Object(members) => members.values().try_for_each(|member| check(member, depth + 1, limits)),
        _ => Ok(()),
    }
}
