//! Steps that start, call and end actors, and that report.

use super::objects::put_options;
use super::odd;
use super::stock::{Stock, pick, some};
use crate::Result;
use crate::bindings::actors::{self, Call, InvokeOptions, SpawnOptions};
use crate::bindings::{concurrency, context, report};

const NAMES: &[&str] = &["a", "b", "c"];

pub fn call(stock: &mut Stock, depth: usize) -> Result<()> {
    let (arguments, options) = (stock.pack()?, InvokeOptions::new());
    let random = &mut stock.random;
    options.returns(&put_options(random));
    let (actor, method) = (pick(random, &stock.actors)?, odd::name(random, &[&depth.to_string()]));
    let most = *odd::among(random, &[0, 1], &[4]);
    let fetched = some(random, &stock.refs, most);
    random.bool().then(|| options.max_retries(random.u32(..3)));
    let (returns, options) = (*odd::among(random, &[1, 1, 2], &[0, u32::MAX]), Some(&options));
    let worker = random.bool().then(|| odd::edge(random) as u32);
    let objects = match random.u8(..6) {
        0 => actors::submit(&method, &arguments, &fetched, returns, worker, options)?,
        1 => actors::invoke_many(actor, &method, &arguments, &fetched, returns, options)?,
        2 => vec![actors::invoke_plain(actor, &method, &arguments.payload(), &fetched, options)?],
        _ => vec![actors::invoke(actor, &method, &arguments, &fetched, options)?],
    };
    stock.refs.extend(objects);
    Ok(())
}

/// Takes further calls, and answers them in any order and with anything. The caller answers the one that it deferred.
pub fn overlap(stock: &mut Stock) -> Result<()> {
    let mut open = Vec::new();
    match stock.random.u8(..4) {
        0 => stock.ops.push(concurrency::next_event()?),
        1 => drop(concurrency::take_cancelled()),
        2 => concurrency::answer(odd::edge(&mut stock.random), stock.pack())?,
        _ => open.extend(std::iter::from_fn(|| concurrency::accept().ok().flatten())),
    }
    stock.random.shuffle(&mut open);
    for (number, call) in open {
        assert!(concurrency::num_returns(Some(number)) > 0 && concurrency::max_concurrency() > 0);
        stock.judge(Call::open(call).map(drop));
        concurrency::answer(number, stock.pack_returned())?;
    }
    Ok(())
}

pub fn manage(stock: &mut Stock) -> Result<()> {
    let arguments = stock.pack()?;
    let random = &mut stock.random;
    let fetched = some(random, &stock.refs, 1);
    match random.u8(..20) {
        0..10 => {
            let options = SpawnOptions::new();
            let setters: [&dyn Fn(u32); 3] =
                [&|it| options.worker(it), &|it| options.node(it), &|it| options.slots(it)];
            for set in setters {
                (random.u8(..3) == 0).then(|| set(odd::up_to(random, 2) as u32));
            }
            options.max_restarts(random.u32(..3));
            options.max_task_retries(random.u32(..3));
            options.max_concurrency(*odd::among(random, &[1, 3], &[0, u32::MAX]));
            random.bool().then(|| options.name(&odd::name(random, NAMES)));
            let class = odd::name(random, &["fuzzer"]);
            stock.actors.push(actors::spawn(&class, &arguments, &fetched, Some(&options))?);
        }
        10 => stock.actors.push(actors::restart(pick(random, &stock.actors)?, &arguments, &fetched)?),
        11 => stock.ops.push(pick(random, &stock.actors)?.kill()?),
        12..15 => stock.ops.push(pick(random, &stock.actors)?.ready()?),
        15..18 => stock.actors.extend(actors::lookup(&odd::name(random, NAMES))?),
        18 => stock.actors.extend(context::this_actor()),
        _ => drop(actors::start_workers(odd::edge(random) as u32, None)?),
    }
    Ok(())
}

/// Results of every odd kind, which follow from the seed alone. The host may refuse any of them.
pub fn set_odd_results(random: &mut fastrand::Rng) {
    for _ in 0..8 {
        let nested = "[".repeat(random.usize(..200));
        let nested = nested.clone() + &nested.replace('[', "]");
        let texts = [&nested, "-0", "1e-400", "{\"a\":1,\"a\":2}", &odd::edge(random).to_string()];
        let _ = report::set_result(&odd::name(random, NAMES), texts[random.usize(..texts.len())]);
    }
}

pub fn report(stock: &mut Stock) -> Result<()> {
    let random = &mut stock.random;
    let [first, second] = [(); 2].map(|()| odd::edge(random));
    match random.u8(..8) {
        // One that was taken would conflict with another actor's, or depend on the schedule.
        0 => return report::set_result(&odd::name(random, NAMES), ["1e999", "\"\\ud800\"", ""][random.usize(..3)]),
        1 | 2 => {
            let amounts =
                [0.0, -0.0, f64::MAX, f64::MIN, f64::MIN_POSITIVE, 5e-324, f64::NAN, f64::INFINITY, -1.0, 1e19];
            // Each is its own unit, since two units for one metric would fail the run.
            let metric = odd::name(random, &["metric"]);
            return report::observe(&metric, &metric, amounts[random.usize(..amounts.len())]);
        }
        3 => report::progress(first, second),
        4 => return report::note(&odd::name(random, NAMES)),
        5 => return report::sometimes(&odd::name(random, NAMES), context::restart_count() > 0),
        6 => return context::check_transport(&odd::name(random, &["shm", "nccl"])),
        _ => {
            let (first, second) = (first as u32, second as u32);
            assert!(context::worker_node(first) < context::node_count() && !context::worker_device(first).is_empty());
            assert!(context::worker_transports(first).contains(&context::transport_between(first, second)));
        }
    }
    Ok(())
}
