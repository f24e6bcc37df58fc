//! `rdt:host/files`: inputs and outputs.

use rdt_core::limits::Limit;
use rdt_core::work::FileSpan;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::bindings::wit::files::{Host, HostInput, HostOutput, HostOutputFile};
use crate::bindings::wit::tensors::Tensor;
use crate::state::{Answer, State, handle};
use rdt_guest::storage::{Input, Output, OutputFile};

impl State {
    pub(super) fn view_bytes(&self, view: &Resource<Tensor>) -> u64 {
        self.core().tensor(self.actor, handle(view)).layout.bytes()
    }

    pub(super) async fn load_span(&mut self, span: rdt_core::Result<FileSpan>, view: &Resource<Tensor>) -> Answer<()> {
        let view = handle(view);
        let loaded = self.host.finish(self.actor, |worker, actor| worker.load(actor, view, span?)).await;
        self.answer(loaded)
    }
}

impl Host for State {}

impl HostInput for State {
    fn open(&mut self, name: String) -> Answer<Option<Resource<Input>>> {
        let input = self.host.environment.inputs.get(&name).cloned();
        let checked = self.core().limits().check(Limit::NameBytes, "bytes of name", name.len());
        if checked.is_ok() {
            self.core().note_opened(format!("--input {name}"));
        }
        let input = input.map(|input| self.table.push(input)).transpose()?;
        self.answer(Ok(input))
    }

    fn path(&mut self, input: Resource<Input>) -> Result<String> {
        Ok(self.table.get(&input)?.shown())
    }

    fn is_folder(&mut self, input: Resource<Input>) -> Result<bool> {
        Ok(self.table.get(&input)?.size().is_none())
    }

    fn size(&mut self, input: Resource<Input>) -> Result<u64> {
        Ok(self.table.get(&input)?.size().unwrap_or(0))
    }

    fn entries(&mut self, input: Resource<Input>) -> Answer<Vec<String>> {
        self.answer(self.table.get(&input)?.entries())
    }

    fn child(&mut self, input: Resource<Input>, name: String) -> Answer<Resource<Input>> {
        self.answer_new(self.table.get(&input)?.child(&name))
    }

    fn read(&mut self, input: Resource<Input>, offset: u64, length: u64) -> Answer<Vec<u8>> {
        let input = self.table.get(&input)?;
        let limits = *self.core().limits();
        let length = length.min(input.size().unwrap_or(0).saturating_sub(offset));
        self.answer(
            limits.check(Limit::PayloadBytes, "bytes in one read", length).and_then(|()| input.read(offset, length)),
        )
    }

    async fn load(&mut self, input: Resource<Input>, offset: u64, view: Resource<Tensor>) -> Answer<()> {
        self.load_span(self.table.get(&input)?.span(offset, self.view_bytes(&view)), &view).await
    }

    fn drop(&mut self, input: Resource<Input>) -> Result<()> {
        self.drop_own(input)
    }
}

impl HostOutput for State {
    fn open(&mut self, name: String) -> Answer<Option<Resource<Output>>> {
        let output = self.host.environment.outputs.get(&name).cloned();
        if output.is_some() {
            self.core().note_opened(format!("--output {name}"));
        }
        let output = output.map(|output| self.table.push(output)).transpose()?;
        self.answer(Ok(output))
    }

    fn path(&mut self, output: Resource<Output>) -> Result<String> {
        Ok(self.table.get(&output)?.shown())
    }

    fn create(&mut self, output: Resource<Output>, name: Option<String>) -> Answer<Resource<OutputFile>> {
        self.answer_new(self.table.get(&output)?.create(name.as_deref()))
    }

    fn drop(&mut self, output: Resource<Output>) -> Result<()> {
        self.drop_own(output)
    }
}

impl HostOutputFile for State {
    fn write(&mut self, file: Resource<OutputFile>, offset: u64, bytes: Vec<u8>) -> Answer<()> {
        let allowed = self.core().limits().check(Limit::PayloadBytes, "bytes in one write", bytes.len());
        let file = self.table.get(&file)?;
        self.answer(allowed.and_then(|()| file.write(offset, &bytes)))
    }

    async fn save(&mut self, file: Resource<OutputFile>, offset: u64, view: Resource<Tensor>) -> Answer<()> {
        let span = self.table.get(&file)?.span(offset, self.view_bytes(&view));
        let view = handle(&view);
        let saved = self.host.finish_shielded(self.actor, |worker, actor| worker.save(actor, view, span?)).await;
        self.answer(saved)
    }

    fn finish(&mut self, file: Resource<OutputFile>) -> Answer<()> {
        let finished = self.table.get_mut(&file)?.finish();
        self.answer(finished)
    }

    fn drop(&mut self, file: Resource<OutputFile>) -> Result<()> {
        self.drop_own(file)
    }
}
