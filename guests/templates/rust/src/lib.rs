use rdt::{Checksum, Dtype, Result, SpawnOptions, Tensor};

#[derive(Default)]
struct Node;

#[rdt::actor]
impl Node {
    pub fn make(&self, seed: u64) -> Result<Tensor> {
        let tensor = Tensor::zeros(Dtype::U8, &[1 << 20])?;
        tensor.fill(seed, 0)?;
        Ok(tensor)
    }

    pub fn check(&self, tensor: Tensor) -> Result<Checksum> {
        tensor.checksum()
    }
}

#[rdt::main]
fn main() -> Result<()> {
    rdt::start_workers(2)?;
    let sender = Node::spawn_with(SpawnOptions::new().worker(0).name("sender"))?;
    let receiver = Node::spawn_with(SpawnOptions::new().worker(1).name("receiver"))?;

    // The driver holds only a ref. Passing it moves the tensor from one worker to the other.
    let tensor = sender.make(7)?;
    let checksum = receiver.check(&tensor)?.get()?;
    rdt::result("checksum", &checksum)
}
