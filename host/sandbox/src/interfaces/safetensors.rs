//! `rdt:host/safetensors`: loading and saving models.

use rdt_core::worker::Worker;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::wit::files::HostOutputFile;
use crate::bindings::wit::safetensors::{Host, HostModel};
use crate::bindings::wit::tensors::Tensor;
use crate::state::{Answer, State, handle};
use rdt_guest::storage::{Input, Model, OutputFile, plan_safetensors};

impl Host for State {
    async fn save(
        &mut self,
        file: Resource<OutputFile>,
        names: Vec<String>,
        tensors: Vec<Resource<Tensor>>,
        metadata: Vec<(String, String)>,
    ) -> Answer<()> {
        let layouts: Vec<_> =
            tensors.iter().map(|it| self.core().tensor(self.actor, handle(it)).layout.clone()).collect();
        let written = plan_safetensors(&names, &layouts, metadata);
        let written = written.and_then(|(header, offsets)| {
            self.table.get(&file).expect("the guest lent this file").write(0, &header).map(|()| offsets)
        });
        let offsets = match self.answer(written)? {
            Ok(offsets) => offsets,
            Err(error) => return Ok(Err(error)),
        };
        for (tensor, offset) in tensors.into_iter().zip(offsets) {
            if let Err(error) = HostOutputFile::save(self, Resource::new_borrow(file.rep()), offset, tensor).await? {
                return Ok(Err(error));
            }
        }
        HostOutputFile::finish(self, file)
    }
}

impl HostModel for State {
    fn open(&mut self, source: Resource<Input>) -> Answer<Resource<Model>> {
        self.answer_new(Model::open(self.table.get(&source)?))
    }

    fn entries(&mut self, model: Resource<Model>) -> Result<Vec<(String, String, Vec<u64>)>> {
        let entries = self.table.get(&model)?.layouts();
        let entries =
            entries.map(|(name, layout)| (name.into(), layout.dtype().name().into(), layout.shape().to_vec()));
        Ok(entries.collect())
    }

    fn metadata(&mut self, model: Resource<Model>) -> Result<Vec<(String, String)>> {
        Ok(self.table.get(&model)?.metadata.clone().into_iter().collect())
    }

    async fn load(&mut self, model: Resource<Model>, name: String, offset: u64, view: Resource<Tensor>) -> Answer<()> {
        let span = self.table.get(&model)?.span(&name, offset, &self.core().tensor(self.actor, handle(&view)).layout);
        self.load_span(span, &view).await
    }

    async fn load_each(&mut self, model: Resource<Model>, loads: Vec<(String, u64, Resource<Tensor>)>) -> Answer<()> {
        let model = self.table.get(&model)?;
        let begin = |worker: &mut Worker, actor, loads: &[(String, u64, _)]| {
            let mut spans = Vec::with_capacity(loads.len());
            for (name, offset, view) in loads {
                spans.push((handle(view), model.span(name, *offset, &worker.tensor(actor, handle(view)).layout)?));
            }
            worker.load_each(actor, spans)
        };
        let loaded = self.host.complete_each(self.actor, &loads, |(.., view)| handle(view), begin).await;
        self.answer(loaded.map(drop))
    }

    fn drop(&mut self, model: Resource<Model>) -> Result<()> {
        self.drop_own(model)
    }
}
