//! What a run says to the person who started it.

use std::collections::BTreeMap;

use rdt::__private::{ArgumentWriter, invoke};
use rdt::{Error, Result, SpawnOptions, Tensor};

use crate::expect::patterned_bytes;
use crate::peer::Role::A;

#[derive(Default)]
struct Speaker;

#[rdt::actor]
impl Speaker {
    pub fn speak(&self) {
        print!("one line ");
        println!("in two pieces\nand a second");
        eprintln!("on the error stream");
        println!("before\x1b[2J\r\x07\u{9b}after");
        print!("with no newline");
    }

    pub fn make(&self) -> Result<Tensor> {
        patterned_bytes(1, 4096)
    }

    pub fn take(&self, _tensor: Tensor) {}

    pub fn report(&self) -> Result<()> {
        rdt::result("nested", &BTreeMap::from([("\u{fb33}", 1.0), ("\u{1f600}", 1e21), ("a\n", 0.5)]))?;
        (1..=100).try_for_each(|amount| rdt::observe("depth", "m", f64::from(amount)))
    }
}

pub fn print() -> Result<()> {
    println!("from the driver");
    Speaker::spawn_with(A.options())?.speak()?.get()
}

pub fn report() -> Result<()> {
    rdt::result("workers", &rdt::start_workers(2)?)?;
    rdt::result("seed", &rdt::seed())?;
    rdt::result("arguments", &rdt::arguments()[1..])?;
    Speaker::spawn()?.report()?.get()
}

/// Gives its second argument to the host as every kind of name and message.
pub fn say_everywhere() -> Result<()> {
    let text = &rdt::arguments()[2];
    rdt::start_workers(2)?;
    let maker = Speaker::spawn_with(SpawnOptions::new().name(text).worker(0))?;
    Speaker::spawn_with(SpawnOptions::new().worker(1))?.take(maker.make()?)?.get()?;
    rdt::result(text, text)?;
    rdt::observe(text, text, 1.0)?;
    assert!(Speaker::spawn_with(SpawnOptions::new().name(text))?.ready()?.wait().is_err());
    let unknown = invoke::<()>(maker.as_ref(), text, ArgumentWriter::new(0))?;
    assert!(unknown.get().is_err());
    Err(Error::new("said", text))
}

/// More actors, results and metrics than a page shows, with long names.
pub fn crowd() -> Result<()> {
    rdt::start_workers(1)?;
    for number in 0..300 {
        let name = format!("{number:03}{}", "x".repeat(4000));
        Speaker::spawn_with(SpawnOptions::new().name(&name))?.ready()?.wait()?;
        rdt::result(&name, &name.repeat(10))?;
        rdt::observe(&name, "m", f64::from(number))?;
    }
    Ok(())
}

/// Prints for ever, on the stream that the second argument names.
pub fn talk() -> Result<()> {
    let on_stderr = rdt::arguments().get(2).is_some_and(|stream| stream == "stderr");
    Speaker::spawn()?.ready()?.wait()?;
    eprintln!("checkpoint talking");
    loop {
        if on_stderr { eprintln!("and so on") } else { println!("and so on") }
    }
}
