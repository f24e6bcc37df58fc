//! Raw inputs and outputs. The tests make, and check, the files that these expect.

use rdt::{Dtype, Input, Output, Result, Tensor};

use super::checkpoint::checkpoint;
use crate::expect::fails;

fn input() -> Result<Input> {
    Ok(Input::open("data")?.expect("the test gives the input"))
}

fn output() -> Result<Output> {
    Ok(Output::open("data")?.expect("the test gives the output"))
}

#[derive(Default)]
struct FileUser;

#[rdt::actor]
impl FileUser {
    pub fn load(&self) -> Result<()> {
        let (file, matrix) = (input()?, Tensor::zeros(Dtype::U8, &[2, 3])?);
        file.load(3, &matrix.permute(&[1, 0])?)?;
        assert_eq!(matrix.read_bytes()?, b"357468");
        fails("out-of-bounds", file.load(5, &matrix));
        fails("out-of-bounds", file.load(u64::MAX, &matrix));
        let _object = rdt::put(&matrix)?;
        fails("shared", file.load(0, &matrix));
        Ok(())
    }

    pub fn write_file(&self) -> Result<()> {
        let file = output()?.create()?;
        file.save(5, &Tensor::from_slice(b"ace-bdf-")?.reshape(&[2, 4])?.slice(1, 0..3)?.permute(&[1, 0])?)?;
        file.write(0, b"head ")?;
        file.finish()
    }

    pub fn write_child(&self, name: &str) -> Result<()> {
        let file = output()?.create_child(name)?;
        file.write(0, name.as_bytes())?;
        file.finish()
    }

    pub fn leave_unfinished(&self) -> Result<()> {
        let (dropped, still_open) = (output()?.create_child("dropped")?, output()?.create_child("still-open")?);
        dropped.write(0, b"half")?;
        still_open.write(0, b"half")?;
        std::mem::forget(still_open);
        Ok(())
    }
}

pub fn read_file() -> Result<()> {
    assert!(Input::open("other")?.is_none());
    let file = input()?;
    assert_eq!((file.is_folder(), file.size()), (false, 10));
    assert_eq!(file.read(2, 3)?, b"234");
    assert_eq!(file.read(7, 1000)?, b"789");
    assert_eq!(file.read(10, 1)?, b"");
    assert!(std::fs::read(file.path()).is_err(), "WASI reaches the file system");
    FileUser::spawn()?.load()?.get()?;
    rdt::result("path", &file.path())
}

pub fn read_folder() -> Result<()> {
    let folder = input()?;
    assert_eq!((folder.is_folder(), folder.size()), (true, 0));
    assert_eq!(folder.entries()?, ["inner", "link", "plain"]);
    assert_eq!(folder.child("inner")?.entries()?, ["deep"]);
    for (name, text) in [("plain", "plain"), ("inner/deep", "deep"), ("link", "outside")] {
        assert_eq!(folder.child(name)?.read(0, 100)?, text.as_bytes());
    }
    fails("bad-input", folder.child("absent"));
    for name in ["../outside", "inner/../../outside", &format!("{}/plain", folder.path())] {
        fails("invalid", folder.child(name));
    }
    Ok(())
}

pub fn write_file() -> Result<()> {
    assert!(Output::open("other")?.is_none());
    FileUser::spawn()?.write_file()?.get()?;
    checkpoint("written")?;
    super::ending()
}

pub fn write_folder() -> Result<()> {
    rdt::start_workers(2)?;
    let (first, second) = (FileUser::spawn()?, FileUser::spawn()?);
    rdt::get_all(&[first.write_child("one")?, second.write_child("inner/two")?, second.leave_unfinished()?])?;
    for name in ["../escaped", "inner/../../escaped", &format!("{}-escaped", output()?.path())] {
        fails("invalid", first.write_child(name)?.get());
    }
    super::ending()
}
