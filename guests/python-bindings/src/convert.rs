//! Between Python's objects and the WIT's types.

use alloc::string::String;
use alloc::vec::Vec;

use crate::handle::{self, Resource};
use crate::hooks::{self, hooks};
use crate::python::{self, FALSE, NONE, Object, Owned, Raised, Result, TRUE};
use crate::wit::errors;

pub trait Argument<'a>: Sized {
    /// `name` is the parameter's, for the exception.
    fn read(object: &'a Object, name: &str) -> Result<Self>;
}

#[cold]
#[inline(never)]
fn wrong(object: &Object, name: &str, wanted: &str) -> Raised {
    match (python::text(name.as_bytes()), python::text(wanted.as_bytes())) {
        (Ok(name), Ok(wanted)) => hooks::raise(&hooks().error_of_argument, &[&name, &wanted, object]),
        _ => Raised,
    }
}

impl<'a> Argument<'a> for &'a Object {
    fn read(object: &'a Object, _: &str) -> Result<Self> {
        Ok(object)
    }
}

impl Argument<'_> for bool {
    fn read(object: &Object, name: &str) -> Result<Self> {
        if object.is(&TRUE) || object.is(&FALSE) { Ok(object.is(&TRUE)) } else { Err(wrong(object, name, "a bool")) }
    }
}

impl Argument<'_> for u32 {
    #[inline(never)]
    fn read(object: &Object, name: &str) -> Result<Self> {
        let number = object.integer().and_then(|number| number.try_into().ok());
        number.ok_or_else(|| wrong(object, name, "an int from 0 to 2**32 - 1"))
    }
}

impl Argument<'_> for u64 {
    #[inline(never)]
    fn read(object: &Object, name: &str) -> Result<Self> {
        let number = object.integer().and_then(|number| number.try_into().ok());
        number.ok_or_else(|| wrong(object, name, "an int from 0 to 2**64 - 1"))
    }
}

impl Argument<'_> for f64 {
    fn read(object: &Object, name: &str) -> Result<Self> {
        object.float().ok_or_else(|| wrong(object, name, "a number"))
    }
}

impl<'a> Argument<'a> for &'a str {
    #[inline(never)]
    fn read(object: &'a Object, name: &str) -> Result<Self> {
        object.text().map_err(|Raised| {
            python::PyErr_Clear();
            wrong(object, name, "a str that UTF-8 can encode")
        })
    }
}

impl Argument<'_> for String {
    fn read(object: &Object, name: &str) -> Result<Self> {
        <&str>::read(object, name).map(Self::from)
    }
}

impl<'a> Argument<'a> for &'a [u8] {
    fn read(object: &'a Object, _: &str) -> Result<Self> {
        object.bytes()
    }
}

impl<'a, R: Resource> Argument<'a> for &'a R {
    fn read(object: &'a Object, name: &str) -> Result<Self> {
        handle::borrow(object).ok_or_else(|| wrong(object, name, "a live handle of its kind"))
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    fn read(object: &'a Object, name: &str) -> Result<Self> {
        if object.is(&NONE) { Ok(None) } else { T::read(object, name).map(Some) }
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Vec<T> {
    #[inline(never)]
    fn read(object: &'a Object, name: &str) -> Result<Self> {
        object.items().ok_or_else(|| wrong(object, name, "a list"))?.map(|item| T::read(item, name)).collect()
    }
}

impl<'a, A: Argument<'a>, B: Argument<'a>> Argument<'a> for (A, B) {
    fn read(object: &'a Object, name: &str) -> Result<Self> {
        match Vec::<&Object>::read(object, name)?[..] {
            [first, second] => Ok((A::read(first, name)?, B::read(second, name)?)),
            _ => Err(wrong(object, name, "a pair")),
        }
    }
}

pub trait Returned {
    fn into_python(self) -> Result<Owned>;
}

macro_rules! returned {
    ($($type:ty => |$value:pat_param| $body:expr,)*) => {$(
        impl Returned for $type {
            fn into_python(self) -> Result<Owned> {
                let $value = self;
                $body
            }
        }
    )*};
}

/// A `list<u8>`, which is `bytes` and not a list.
pub struct Bytes(pub Vec<u8>);

returned! {
    Owned => |object| Ok(object),
    () => |()| Ok(NONE.owned()),
    bool => |truth| Ok(if truth { TRUE.owned() } else { FALSE.owned() }),
    u32 => |number| u64::from(number).into_python(),
    u64 => |number| python::PyLong_FromUnsignedLongLong(number).ok_or(Raised),
    String => |text| python::text(text.as_bytes()),
    Bytes => |Bytes(bytes)| python::bytes(&bytes),
    (String, String) => |(key, value)| alloc::vec![key, value].into_python(),
    (String, String, Vec<u64>) => |(name, dtype, shape)| {
        python::list([name.into_python(), dtype.into_python(), shape.into_python()].into_iter())
    },
}

impl<R: Resource> Returned for R {
    #[inline(never)]
    fn into_python(self) -> Result<Owned> {
        handle::wrap(self)
    }
}

impl<T: Returned> Returned for Option<T> {
    fn into_python(self) -> Result<Owned> {
        self.map_or_else(|| Ok(NONE.owned()), T::into_python)
    }
}

impl<T: Returned> Returned for Vec<T> {
    #[inline(never)]
    fn into_python(self) -> Result<Owned> {
        python::list(self.into_iter().map(T::into_python))
    }
}

impl From<errors::Error> for Raised {
    #[cold]
    #[inline(never)]
    fn from(error: errors::Error) -> Self {
        handle::wrap(error).map_or(Raised, |error| hooks::raise(&hooks().error_of_host, &[&error]))
    }
}
