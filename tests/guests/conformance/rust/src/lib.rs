//! Calls every function of the WIT. `../README.md` says what a port must keep.

mod tasks;

use std::time::Duration;

use rdt::faults::{self, Gate};
use rdt::manual::{self, Region, Signal, Stream};
use rdt::{
    Actor, Dtype, Error, Group, Input, Model, Output, PutOptions, Ref, Result, SpawnOptions, Tensor, WorkerOptions,
    result,
};

const MOMENT: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

fn kind<T>(outcome: Result<T>) -> String {
    outcome.map_or_else(|error| error.kind().into(), |_| "none".into())
}

fn rank_in(group: Group) -> Result<u32> {
    group.rank().ok_or_else(|| Error::failed("this actor is not a member"))
}

struct Node {
    seed: u64,
    exposed: Option<Tensor>,
}

impl Node {
    fn matrix(&self) -> Result<Tensor> {
        let matrix = Tensor::zeros(Dtype::I32, &[4, 6])?;
        matrix.fill(self.seed, 8)?;
        Ok(matrix)
    }
}

#[rdt::actor]
impl Node {
    pub fn new(seed: u64) -> Self {
        Self { seed, exposed: None }
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    pub fn context(&self) -> Result<()> {
        println!("the seed is {}", rdt::seed());
        result("context.name", &rdt::actor_name())?;
        result("context.cancelled", &rdt::cancelled())?;
        result("context.device", &(rdt::device() == rdt::worker_device(1)))?;
        result("context.devices", &(rdt::device_count() >= rdt::node_count()))?;
        result("context.nodes", &rdt::node_count())?;
        result("context.node", &[rdt::node(), rdt::worker_node(0), rdt::worker_node(1)])?;
        result("context.transport", &rdt::worker_transports(1).contains(&rdt::transport_between(0, 1)))
    }

    pub fn tensors(&self) -> Result<()> {
        let matrix = self.matrix()?;
        result("tensors.matches", &[matrix.matches(self.seed, 8)?, matrix.matches(self.seed, 0)?])?;
        result("tensors.pool", &(96..=rdt::memory_limit()).contains(&rdt::memory_used()))?;
        let view = matrix.reinterpret(Dtype::U8)?.reshape(&[4, 3, 8])?.permute(&[0, 2, 1])?;
        let view = view.slice_step(1, 1..8, 3)?.take(&[3, 0])?;
        result("tensors.dtype", &view.dtype())?;
        result("tensors.shape", &view.shape())?;
        result("tensors.bytes", &view.byte_size())?;
        let copy = Tensor::zeros_in(Dtype::U8, &[2, 3, 3], "host")?;
        copy.copy_from(&view)?;
        copy.slice(0, 1..2)?.write_bytes(b"rewritten")?;
        result("tensors.memory", &copy.memory())?;
        result("tensors.read", &copy.read_bytes()?)?;
        result("tensors.error", &kind(matrix.slice(2, 0..1)))
    }

    pub fn ops(&self) -> Result<()> {
        let start = rdt::now();
        let (long, short) = (rdt::after(HOUR)?, rdt::after(MOMENT)?);
        result("ops.ended", &rdt::wait([&long, &short], 1, None)?)?;
        result("ops.time", &(rdt::now() - start >= MOMENT))?;
        result("ops.timeout", &kind(long.wait_timeout(MOMENT)))?;
        result("ops.pending", &kind(long.status()))?;
        long.abort();
        long.quiet()?.wait()?;
        result("ops.aborted", &kind(long.status()))?;

        let gate = Gate::close()?;
        rdt::compute(MOMENT)?;
        let drained = rdt::record()?;
        let early = drained.done();
        gate.open();
        drained.wait()?;
        result("ops.gate", &[early, drained.done()])
    }

    pub fn sharing(&self) -> Result<()> {
        let matrix = self.matrix()?;
        let object = rdt::put(&matrix)?;
        let twin = object.duplicate();
        result("sharing.id", &(twin.id() == object.id()))?;
        result("sharing.write", &kind(matrix.fill(1, 0)))?;
        object.free();
        matrix.freed()?.wait()?;
        result("sharing.rewrite", &kind(matrix.fill(1, 0)))?;
        result("sharing.get", &kind(twin.get()))
    }

    pub fn make(&self) -> Result<(Tensor, Ref<Tensor>, Option<Actor>)> {
        let matrix = self.matrix()?;
        let snapshot = rdt::put_with(&matrix, PutOptions::new().copy(true).transport("host"))?;
        matrix.fill(1, 0)?;
        Ok((matrix, snapshot, rdt::this_actor()))
    }

    pub fn take(&self, made: (Tensor, Ref<Tensor>, Option<Actor>)) -> Result<()> {
        let (matrix, snapshot, maker) = made;
        result("objects.fetched", &matrix.checksum()?)?;
        result("objects.maker", &maker.map(|maker| maker.name()))?;
        let rows = snapshot.meta()?.get()?.slice(0, 1..3)?;
        let target = Tensor::zeros(Dtype::I32, &[2, 6])?;
        snapshot.fetch_part_into(&rows, &target)?.wait()?;
        result("objects.part", &target.checksum()?)
    }

    pub fn files(&self) -> Result<()> {
        let folder = Input::open("data")?.ok_or_else(|| Error::usage("give --input data=PATH"))?;
        result("files.input", &folder.path().ends_with("input"))?;
        result("files.entries", &folder.entries()?)?;
        let digits = folder.child("digits.txt")?;
        result("files.folders", &[folder.is_folder(), digits.is_folder()])?;
        result("files.size", &digits.size())?;
        result("files.read", &digits.read(7, 100)?)?;
        let four = Tensor::zeros(Dtype::U8, &[4])?;
        digits.load(2, &four)?;

        let model = Model::open(&folder.child("model.safetensors")?)?;
        let entry = &model.entries()?[1];
        let tensor = Tensor::zeros(entry.dtype, &entry.shape)?;
        model.load(&entry.name, 0, &tensor)?;
        result("files.tensor", &tensor.checksum()?)?;
        let whole = model.load_all()?;

        // `explore` gives no outputs.
        let Some(output) = Output::open("out")? else { return Ok(()) };
        result("files.output", &output.path().ends_with("out"))?;
        let file = output.create_child("digits.txt")?;
        file.save(5, &four)?;
        file.write(0, b"head ")?;
        file.finish()?;
        let saved = [(&entry.name, &whole[&entry.name])];
        rdt::save_safetensors(output.create_child("model.safetensors")?, saved, &model.metadata())
    }

    pub fn batches(&self) -> Result<()> {
        let flat = Tensor::zeros(Dtype::U8, &[64])?;
        flat.fill(60, 0)?;
        let parts = flat.unflatten([(Dtype::U8, vec![4, 4], 0), (Dtype::F32, vec![2, 2], 16)])?;
        let slices = rdt::slice_each([(&parts[0], 0, 1..3), (&parts[1], 0, 0..1)])?;
        let sums = [slices[0].checksum()?, slices[1].checksum()?];
        result("batches", &([slices[0].shape(), slices[1].shape()], rdt::checksum_each(&slices)? == sums))
    }

    pub fn plan(&self, group: Group) -> Result<(u32, u32, bool)> {
        let rank = rank_in(group)?;
        let other = 1 - rank;
        let out = Tensor::zeros(Dtype::U8, &[64])?;
        let inbox = Tensor::zeros(Dtype::U8, &[64])?;
        let kept = Tensor::zeros(Dtype::U8, &[64])?;
        out.fill(40 + u64::from(rank), 0)?;
        let plan = group.plan()?;
        plan.send(&out, other)?;
        plan.recv(&inbox, other)?;
        plan.copy(&kept, &inbox)?;
        plan.commit()?;
        plan.launch()?.wait()?;
        plan.run()?;
        Ok((rank, group.size(), kept.matches(40 + u64::from(other), 0)?))
    }

    pub fn collectives(&self, group: Group) -> Result<Vec<i32>> {
        let x = Tensor::from_slice(&[rank_in(group)? as i32 + 1])?;
        let out = Tensor::zeros(Dtype::I32, &[2])?;
        group.all_reduce(&x, rdt::Reduction::Sum)?.wait()?;
        let plan = group.plan()?;
        plan.all_gather(&out, &x)?;
        plan.commit()?;
        plan.run()?;
        out.read()
    }

    pub fn casts(&self, group: Group) -> Result<bool> {
        let other = 1 - rank_in(group)?;
        let first = Tensor::from_slice(&[448f32, 2.0])?.reshape(&[1, 2])?;
        let scales = Tensor::zeros(Dtype::F32, &[1, 1])?;
        let row = |dtype| Tensor::zeros(dtype, &[1, 2]);
        let [quantized, restored, copied] = [row(Dtype::F8E4M3)?, row(Dtype::F32)?, row(Dtype::BF16)?];
        let [fetched, received, last] = [row(Dtype::F16)?, row(Dtype::F64)?, row(Dtype::F32)?];
        quantized.quantize_from(&first, &scales, [128, 128])?;
        restored.dequantize_from(&quantized, &scales, [128, 128])?;
        copied.cast_from(&restored)?;
        rdt::put(&copied)?.get_cast(&fetched)?;
        let plan = group.plan()?;
        plan.send(&fetched, other)?;
        plan.recv_cast(&received, other)?;
        plan.cast(&last, &received)?;
        plan.commit()?;
        plan.run()?;
        Ok(last.checksum()? == first.checksum()?)
    }

    pub fn shards(&self, group: Group) -> Result<[bool; 2]> {
        let rank = u64::from(rank_in(group)?);
        let (row, column) = (Tensor::zeros(Dtype::F32, &[1, 2])?, Tensor::zeros(Dtype::F32, &[2, 1])?);
        row.fill_shard(5, &[2, 2], &[rank, 0])?;
        let plan = group.plan()?;
        plan.send_shard("w", &row, &[rank, 0])?;
        plan.recv_shard("w", &column, &[0, rank])?;
        plan.recv_shard_cast("w", &Tensor::zeros(Dtype::F64, &[2, 2])?, &[0, 0])?;
        plan.commit()?;
        plan.run()?;
        Ok([column.matches_shard(5, &[2, 2], &[0, rank])?, column.matches_shard(5, &[2, 2], &[0, 1 - rank])?])
    }

    pub fn plan_mismatch(&self, group: Group) -> Result<String> {
        let plan = group.plan()?;
        if group.rank() == Some(0) {
            plan.send(&Tensor::zeros(Dtype::U8, &[64])?, 1)?;
        }
        Ok(kind(plan.commit()))
    }

    pub fn plan_manual(&self, group: Group) -> Result<bool> {
        let rank = rank_in(group)?;
        let other = 1 - rank;
        let stream = Stream::new()?;
        let out = manual::allocate(Dtype::U8, &[64])?;
        let inbox = manual::allocate(Dtype::U8, &[64])?;
        stream.fill(&out, 50 + u64::from(rank), 0)?;
        let plan = group.plan()?;
        plan.send(&out, other)?;
        plan.recv(&inbox, other)?;
        plan.commit()?;
        stream.launch(&plan)?;
        stream.matches(&inbox, 50 + u64::from(other), 0)
    }

    pub fn expose(&mut self) -> Result<Region> {
        let (stream, memory) = (Stream::new()?, manual::allocate(Dtype::U8, &[16])?);
        stream.fill(&memory, self.seed, 0)?;
        result("manual.matches", &stream.matches(&memory, self.seed, 0)?)?;
        manual::expose(self.exposed.insert(memory))
    }

    pub fn visit(&self, region: Region) -> Result<()> {
        let (first, second) = (Stream::new()?, Stream::new()?);
        let (x, y) = (manual::allocate(Dtype::U8, &[8])?, manual::allocate(Dtype::U8, &[8])?);
        let gate = first.gate()?;
        first.compute(MOMENT)?;
        first.read_remote(&x, &region, 8)?;
        second.wait(&first.record()?)?;
        second.copy_from(&y, &x)?;
        second.write_bytes(&x, b"one side")?;
        second.write_remote_notify(&x, &region, 0, b"hi")?;
        second.send(&y, &region.owner)?;
        gate.open();
        second.synchronize()
    }

    pub fn receive(&mut self) -> Result<()> {
        let note = manual::notification()?.get()?;
        result("manual.sender", &note.sender.name())?;
        result("manual.note", &note.bytes)?;
        let memory = self.exposed.take().ok_or_else(|| Error::failed("nothing is exposed"))?;
        let (stream, y) = (Stream::new()?, manual::allocate(Dtype::U8, &[8])?);
        stream.recv(&y, &note.sender)?;
        result("manual.received", &stream.read_bytes(&y)?)?;
        result("manual.exposed", &stream.checksum(&memory)?)?;
        manual::free_now(&memory)
    }

    pub fn lend(&self, reader: NodeHandle) -> Result<()> {
        let (stream, page, done) = (Stream::new()?, manual::allocate(Dtype::U8, &[16])?, Signal::new()?);
        stream.fill(&page, 60, 0)?;
        stream.synchronize()?;
        let peeked = reader.peek(manual::expose(&page)?, &done)?;
        stream.fill(&page.slice(0, 8..16)?, 61, 0)?;
        stream.wait(&done.reached(5)?)?;
        stream.fill(&page, 62, 0)?;
        stream.synchronize()?;
        let value = done.poll()?;
        done.free()?;
        result("manual.signal", &(value, kind(done.poll())))?;
        result("manual.peeked", &peeked.get()?)
    }

    pub fn peek(&self, page: Region, done: Signal) -> Result<bool> {
        let (stream, copy) = (Stream::new()?, manual::allocate(Dtype::U8, &[16])?);
        stream.read_remote_speculative(&copy, &page, 0)?;
        stream.set_signal(&done, 2)?;
        stream.add_to_signal(&done, 3)?;
        stream.matches(&copy.slice(0, 0..8)?, 60, 0)
    }

    pub fn hang(&self) -> Result<()> {
        rdt::sleep(HOUR)
    }

    pub fn fail(&self) -> Result<()> {
        Err(Error::new("custom", "on purpose"))
    }

    pub fn relay(&self, failure: Ref<()>) -> Result<()> {
        failure.get()
    }

    pub fn crash(&self) {
        panic!("last words");
    }
}

#[rdt::main]
fn main() -> Result<()> {
    result("workers", &rdt::start_workers_with(2, WorkerOptions::new().slots(2))?)?;
    let a = Node::spawn_with(SpawnOptions::new().worker(0).name("a"), 7)?;
    let b = Node::spawn_with(SpawnOptions::new().node(1).worker(1).name("b").slots(2), 8)?;
    rdt::ready([&a, &b])?;
    if rdt::arguments().get(1).is_some_and(|word| word == "fail") {
        return b.relay(a.fail()?)?.get();
    }
    let found = Node::named("b")?.ok_or_else(|| Error::failed("b was not found"))?.duplicate();
    result("actors.id", &[NodeHandle::try_from(found.clone())? == b, found == *a])?;
    result("actors.name", &found.name())?;
    result("actors.class", &found.class())?;
    result("actors.worker", &found.worker())?;

    rdt::get_all(&[b.context()?, a.tensors()?, b.ops()?, a.sharing()?, b.files()?, a.batches()?])?;
    b.take(a.returning(PutOptions::new().copy(true)).make()?)?.get()?;
    rdt::get_all(&[b.visit(a.expose()?)?, a.receive()?])?;
    a.lend(&b)?.get()?;
    rdt::progress(1, 2);
    rdt::note("half done")?;
    rdt::sometimes("reached", true)?;

    let group = Group::new([&a, &b])?;
    result("plan-outsider", &group.rank())?;
    result("plan", &rdt::get_all(&[a.plan(group)?, b.plan(group)?])?)?;
    result("collectives", &rdt::get_all(&[a.collectives(group)?, b.collectives(group)?])?)?;
    result("shards", &rdt::get_all(&[a.shards(group)?, b.shards(group)?])?)?;
    result("casts", &rdt::get_all(&[a.casts(group)?, b.casts(group)?])?)?;
    result("plan-mismatch", &rdt::get_all(&[a.plan_mismatch(group)?, b.plan_mismatch(group)?])?)?;
    result("plan-manual", &rdt::get_all(&[a.plan_manual(group)?, b.plan_manual(group)?])?)?;
    tasks::check()?;

    let hanging = a.hang()?;
    result("errors.timeout", &kind(hanging.get_timeout(MOMENT)))?;
    hanging.cancel();
    result("errors.cancelled", &kind(hanging.get()))?;
    if let Err(error) = b.relay(a.fail()?)?.get() {
        result("errors.kind", error.kind())?;
        result("errors.origin", &error.origin())?;
        result("errors.message", &error.message().contains("on purpose"))?;
    }
    if let Err(error) = a.crash()?.get() {
        result("errors.trap", error.kind())?;
        result("errors.explained", &error.message().contains("last words"))?;
    }

    faults::freeze_worker(1)?.wait()?;
    faults::resume_worker(1)?.wait()?;
    result("faults.resumed", &b.seed()?.get()?)?;
    faults::kill_worker(1)?.wait()?;
    result("faults.lost", &kind(b.seed()?.get()))?;
    faults::restart_worker(1)?.wait()?;
    let b = Node::respawn(&b, 9)?;
    result("faults.restarted", &b.seed()?.get()?)?;
    b.kill()?.wait()?;
    result("faults.killed", &kind(b.seed()?.get()))?;
    rdt::observe("half", "things", 0.5)
}
