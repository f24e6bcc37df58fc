//! From Python values to payloads. The types that CBOR lacks go to the SDK's `take_apart`.

use alloc::vec::Vec;

use ciborium_ll::{Encoder, Header};

use crate::convert::Argument;
use crate::hooks::hooks;
use crate::python::{self, FALSE, NONE, Object, Owned, Raised, Result, TRUE};
use crate::tag;
use crate::wit::actors::{self, InvokeOptions};
use crate::wit::objects::{Actor, Ref, Value};

/// A value that `take_apart` handles takes up to four levels.
const DEEPEST: u32 = 512;

struct Writer<'a> {
    payload: Vec<u8>,
    /// Handles of tensors, refs and actors.
    sides: [Vec<Owned>; 3],
    /// The whole value, in which an error looks for the culprit.
    root: &'a Object,
}

pub fn pack(value: &Object) -> Result<Value> {
    let mut writer = Writer::new(value);
    writer.write(value, 0)?;
    writer.finish()
}

/// Gives `send` the `arguments` and the `fetch` list of a call. Refs are fetched unless their position is `unfetched`.
pub fn with_arguments<T>(arguments: &Object, unfetched: &[u32], send: impl FnOnce(&Value, &[&Ref]) -> T) -> Result<T> {
    let (writer, fetch) = write_arguments(arguments, unfetched)?;
    Ok(send(&writer.finish()?, &borrowed(&fetch)?))
}

/// Arguments that mention no handle go as a bare payload, which saves the two host calls that make and drop a value.
pub fn invoke(
    actor: &Actor,
    method: &str,
    options: Option<&InvokeOptions>,
    arguments: &Object,
    unfetched: &[u32],
) -> Result<Ref> {
    let (writer, fetch) = write_arguments(arguments, unfetched)?;
    let fetch = borrowed(&fetch)?;
    if writer.sides.iter().all(Vec::is_empty) {
        return Ok(actors::invoke_plain(actor, method, &writer.payload, &fetch, options)?);
    }
    Ok(actors::invoke(actor, method, &writer.finish()?, &fetch, options)?)
}

fn write_arguments<'a>(arguments: &'a Object, unfetched: &[u32]) -> Result<(Writer<'a>, Vec<Owned>)> {
    let (mut writer, mut fetch) = (Writer::new(arguments), Vec::new());
    let items = Vec::<&Object>::read(arguments, "arguments")?;
    writer.push(Header::Array(Some(items.len())));
    for (position, item) in (0..).zip(items) {
        if side_of(item) == Some(tag::REF) && !unfetched.contains(&position) {
            writer.push(Header::Tag(tag::FETCHED));
            writer.push(Header::Positive(fetch.len() as u64));
            fetch.push(item.attribute(&hooks().handle)?);
        } else {
            writer.write(item, 0)?;
        }
    }
    Ok((writer, fetch))
}

fn side_of(value: &Object) -> Option<u64> {
    (tag::TENSOR..).zip(&hooks().classes).find(|(_, class)| value.class().is(class)).map(|(tag, _)| tag)
}

fn borrowed<'a, T: Argument<'a>>(handles: &'a [Owned]) -> Result<Vec<T>> {
    handles.iter().map(|handle| T::read(handle, "a handle")).collect()
}

impl<'a> Writer<'a> {
    fn new(root: &'a Object) -> Self {
        Self { payload: Vec::with_capacity(64), sides: Default::default(), root }
    }

    fn finish(self) -> Result<Value> {
        let [tensors, refs, actors] = &self.sides;
        Ok(Value::pack(&self.payload, &borrowed(tensors)?, &borrowed(refs)?, &borrowed(actors)?)?)
    }

    fn push(&mut self, header: Header) {
        let Ok(()) = Encoder::from(&mut self.payload).push(header);
    }

    fn write(&mut self, value: &Object, depth: u32) -> Result<()> {
        let class = value.class();
        if depth > DEEPEST {
            let message = "a value cannot be sent: it contains itself, or is nested too deeply";
            return Err(python::raise_new(python::TYPE_ERROR, message));
        } else if let Some(simple) = [&FALSE, &TRUE, &NONE].iter().position(|constant| value.is(constant)) {
            self.push(Header::Simple(ciborium_ll::simple::FALSE + simple as u8));
        } else if let Some(number) = class.is(&python::INT).then(|| value.integer()).flatten() {
            self.push(if number < 0 { Header::Negative(!number as u64) } else { Header::Positive(number as u64) });
        } else if let Some(number) = class.is(&python::FLOAT).then(|| value.float()).flatten() {
            self.push(Header::Float(number));
        } else if class.is(&python::STR) {
            let text = value.text()?;
            self.push(Header::Text(Some(text.len())));
            self.payload.extend_from_slice(text.as_bytes());
        } else if class.is(&python::BYTES) {
            let bytes = value.bytes()?;
            self.push(Header::Bytes(Some(bytes.len())));
            self.payload.extend_from_slice(bytes);
        } else if let Some(tag) = side_of(value) {
            let side = &mut self.sides[(tag - tag::TENSOR) as usize];
            let index = side.len() as u64;
            side.push(value.attribute(&hooks().handle)?);
            self.push(Header::Tag(tag));
            self.push(Header::Positive(index));
        } else {
            self.write_container(value, depth + 1)?;
        }
        Ok(())
    }

    /// `take_apart` runs the user's code, which could change a list or a dict, so each is copied first.
    fn write_container(&mut self, value: &Object, depth: u32) -> Result<()> {
        if value.class().is(&python::LIST) {
            self.write_array(&*python::PyList_AsTuple(value).ok_or(Raised)?, depth)
        } else if value.class().is(&python::TUPLE) {
            self.push(Header::Tag(tag::TUPLE));
            self.write_array(value, depth)
        } else if value.class().is(&python::DICT) {
            let pairs = python::PyDict_Items(value).ok_or(Raised)?;
            let pairs = pairs.items().expect("a dict's items are a list");
            self.push(Header::Map(Some(pairs.len())));
            pairs.filter_map(Object::items).flatten().try_for_each(|item| self.write(item, depth))
        } else {
            let parts = hooks().take_apart.call(&[value, self.root])?;
            let (tag, contents) = <(Option<u64>, &Object)>::read(&parts, "parts")?;
            if let Some(tag) = tag {
                self.push(Header::Tag(tag));
            }
            self.write(contents, depth)
        }
    }

    fn write_array(&mut self, tuple: &Object, depth: u32) -> Result<()> {
        let mut items = tuple.items().expect("it is a tuple");
        self.push(Header::Array(Some(items.len())));
        items.try_for_each(|item| self.write(item, depth))
    }
}
