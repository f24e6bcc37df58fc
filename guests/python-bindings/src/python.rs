//! The part of CPython's stable ABI that this module uses, behind safe types.
//!
//! A guest has one thread, which holds the interpreter's lock whenever this module runs. So a function that takes only
//! live objects and plain values is declared safe: a wrong type is an exception.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::{slice, str};

/// An exception is set.
pub struct Raised;

pub type Result<T> = core::result::Result<T, Raised>;

/// The header of any object.
#[repr(C)]
pub struct Object {
    count: Cell<isize>,
    class: Cell<*const Object>,
}

// SAFETY: there is one thread.
unsafe impl Sync for Object {}

/// A counted reference.
#[repr(transparent)]
pub struct Owned(NonNull<Object>);

pub type Function = extern "C" fn(&Object, *const &Object, usize) -> Option<Owned>;

/// A `PyMethodDef` with the fast calling convention.
#[repr(C)]
pub struct Method(*const c_char, Option<Function>, c_int, *const c_char);

#[repr(C)]
struct Slot(c_int, *const c_void);

#[repr(C)]
struct ClassSpec(*const c_char, c_int, c_int, u32, *const Slot);

unsafe extern "C" {
    #[link_name = "_Py_NoneStruct"]
    pub safe static NONE: Object;
    #[link_name = "_Py_TrueStruct"]
    pub safe static TRUE: Object;
    #[link_name = "_Py_FalseStruct"]
    pub safe static FALSE: Object;
    #[link_name = "PyLong_Type"]
    pub safe static INT: Object;
    #[link_name = "PyFloat_Type"]
    pub safe static FLOAT: Object;
    #[link_name = "PyUnicode_Type"]
    pub safe static STR: Object;
    #[link_name = "PyBytes_Type"]
    pub safe static BYTES: Object;
    #[link_name = "PyList_Type"]
    pub safe static LIST: Object;
    #[link_name = "PyTuple_Type"]
    pub safe static TUPLE: Object;
    #[link_name = "PyDict_Type"]
    pub safe static DICT: Object;
    #[link_name = "PyExc_TypeError"]
    pub safe static TYPE_ERROR: &'static Object;
    #[link_name = "PyExc_ValueError"]
    pub safe static VALUE_ERROR: &'static Object;

    safe fn Py_IncRef(object: &Object);
    fn Py_DecRef(object: &Object);
    pub safe fn PyGILState_Ensure() -> c_int;
    pub safe fn PyErr_Print();
    pub safe fn PyErr_Clear();
    safe fn PyErr_Occurred() -> *const Object;
    safe fn PyErr_SetObject(class: &Object, value: &Object);
    safe fn PyObject_GetAttr(object: &Object, name: &Object) -> Option<Owned>;
    safe fn PyObject_SetAttr(object: &Object, name: &Object, value: &Object) -> c_int;
    safe fn PyObject_SetItem(object: &Object, key: &Object, value: &Object) -> c_int;
    fn PyObject_Vectorcall(function: &Object, items: *const &Object, count: usize, names: usize) -> Option<Owned>;
    pub safe fn PyLong_FromLongLong(number: i64) -> Option<Owned>;
    pub safe fn PyLong_FromUnsignedLongLong(number: u64) -> Option<Owned>;
    safe fn PyLong_AsLongLongAndOverflow(object: &Object, overflow: &mut c_int) -> i64;
    safe fn PyLong_AsUnsignedLongLong(object: &Object) -> u64;
    pub safe fn PyFloat_FromDouble(number: f64) -> Option<Owned>;
    safe fn PyFloat_AsDouble(object: &Object) -> f64;
    fn PyUnicode_FromStringAndSize(start: *const u8, length: usize) -> Option<Owned>;
    safe fn PyUnicode_AsUTF8AndSize(object: &Object, length: &mut usize) -> *const u8;
    fn PyBytes_FromStringAndSize(start: *const u8, length: usize) -> Option<Owned>;
    safe fn PyBytes_AsStringAndSize(object: &Object, start: &mut *const u8, length: &mut usize) -> c_int;
    fn PyList_New(length: usize) -> Option<Owned>;
    fn PyList_SetItem(list: &Object, index: usize, item: Owned) -> c_int;
    pub safe fn PyList_AsTuple(list: &Object) -> Option<Owned>;
    safe fn PyList_Size(list: &Object) -> isize;
    safe fn PyList_GetItem(list: &Object, index: usize) -> *const Object;
    safe fn PyTuple_Size(tuple: &Object) -> isize;
    safe fn PyTuple_GetItem(tuple: &Object, index: usize) -> *const Object;
    pub safe fn PyDict_New() -> Option<Owned>;
    pub safe fn PyDict_Items(dict: &Object) -> Option<Owned>;
    fn PyType_FromSpec(spec: &ClassSpec) -> Option<Owned>;
    pub fn PyType_GenericAlloc(class: &Object, items: usize) -> Option<Owned>;
    pub fn PyObject_Free(object: *mut c_void);
    fn PyModule_Create2(definition: *mut usize, version: c_int) -> Option<Owned>;
    fn PyModule_AddFunctions(module: &Object, methods: *const Method) -> c_int;
}

impl Object {
    pub fn is(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }

    pub fn class(&self) -> &Self {
        // SAFETY: an object keeps its class alive.
        unsafe { &*self.class.get() }
    }

    pub fn owned(&self) -> Owned {
        Py_IncRef(self);
        Owned(self.into())
    }

    pub fn attribute(&self, name: &Self) -> Result<Owned> {
        PyObject_GetAttr(self, name).ok_or(Raised)
    }

    pub fn set_attribute(&self, name: &str, value: &Self) -> Result<()> {
        succeeded(PyObject_SetAttr(self, &*text(name.as_bytes())?, value))
    }

    pub fn set_item(&self, key: &Self, value: &Self) -> Result<()> {
        succeeded(PyObject_SetItem(self, key, value))
    }

    pub fn call(&self, arguments: &[&Self]) -> Result<Owned> {
        // SAFETY: a slice of objects, and no names.
        unsafe { PyObject_Vectorcall(self, arguments.as_ptr(), arguments.len(), 0) }.ok_or(Raised)
    }

    /// An int from `i64::MIN` to `u64::MAX`. Anything else sets no exception.
    pub fn integer(&self) -> Option<i128> {
        let mut overflow = 0;
        let number = match PyLong_AsLongLongAndOverflow(self, &mut overflow) {
            number if overflow == 0 && number != -1 => return Some(number.into()),
            number if overflow == 0 => number.into(),
            _ => PyLong_AsUnsignedLongLong(self).into(),
        };
        unless_raised(number)
    }

    /// Anything else sets no exception.
    pub fn float(&self) -> Option<f64> {
        unless_raised(PyFloat_AsDouble(self))
    }

    pub fn text(&self) -> Result<&str> {
        let mut length = 0;
        let start = NonNull::new(PyUnicode_AsUTF8AndSize(self, &mut length).cast_mut()).ok_or(Raised)?;
        // SAFETY: the string keeps its UTF-8 for as long as it lives.
        Ok(unsafe { str::from_utf8_unchecked(slice::from_raw_parts(start.as_ptr(), length)) })
    }

    pub fn bytes(&self) -> Result<&[u8]> {
        let (mut start, mut length) = (ptr::null(), 0);
        succeeded(PyBytes_AsStringAndSize(self, &mut start, &mut length))?;
        // SAFETY: bytes never change.
        Ok(unsafe { slice::from_raw_parts(start, length) })
    }

    /// The items of a tuple or a list. A list lends them, so no Python code that can reach it may run meanwhile.
    pub fn items(&self) -> Option<impl ExactSizeIterator<Item = &Self>> {
        let (length, item): (_, extern "C" fn(&Self, usize) -> _) = match self.class() {
            class if class.is(&TUPLE) => (PyTuple_Size(self), PyTuple_GetItem),
            class if class.is(&LIST) => (PyList_Size(self), PyList_GetItem),
            _ => return None,
        };
        // SAFETY: the index is in range, and the container holds the item.
        Some((0..length as usize).map(move |index| unsafe { &*item(self, index) }))
    }
}

impl Owned {
    /// Keeps the object for the life of the instance.
    pub fn leak(self) -> &'static Object {
        // SAFETY: its count is never given back.
        unsafe { core::mem::ManuallyDrop::new(self).0.as_ref() }
    }

    pub fn as_ptr(&self) -> *mut Object {
        self.0.as_ptr()
    }
}

impl Deref for Owned {
    type Target = Object;

    fn deref(&self) -> &Object {
        // SAFETY: it is counted.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this gives back its own count.
        unsafe { Py_DecRef(self) }
    }
}

/// A static that Python sets while the workload is being built.
pub struct Global<T>(pub Cell<T>);

// SAFETY: there is one thread.
unsafe impl<T> Sync for Global<T> {}

fn succeeded(status: c_int) -> Result<()> {
    if status < 0 { Err(Raised) } else { Ok(()) }
}

fn unless_raised<T>(value: T) -> Option<T> {
    if PyErr_Occurred().is_null() {
        return Some(value);
    }
    PyErr_Clear();
    None
}

pub fn raise(exception: &Object) -> Raised {
    PyErr_SetObject(exception.class(), exception);
    Raised
}

pub fn raise_new(class: &Object, message: &str) -> Raised {
    if let Ok(message) = text(message.as_bytes()) {
        PyErr_SetObject(class, &message);
    }
    Raised
}

pub fn text(utf8: &[u8]) -> Result<Owned> {
    // SAFETY: a slice, which Python checks and copies.
    unsafe { PyUnicode_FromStringAndSize(utf8.as_ptr(), utf8.len()) }.ok_or(Raised)
}

pub fn bytes(bytes: &[u8]) -> Result<Owned> {
    // SAFETY: a slice, which Python copies.
    unsafe { PyBytes_FromStringAndSize(bytes.as_ptr(), bytes.len()) }.ok_or(Raised)
}

/// Making an item may run Python code, which must not meet a list with holes, so all are made first.
pub fn list(items: impl Iterator<Item = Result<Owned>>) -> Result<Owned> {
    let items = items.collect::<Result<Vec<_>>>()?;
    // SAFETY: each hole is filled below.
    let list = unsafe { PyList_New(items.len()) }.ok_or(Raised)?;
    for (index, item) in items.into_iter().enumerate() {
        // SAFETY: the index is in range, and the list takes the item's count.
        unsafe { PyList_SetItem(&list, index, item) };
    }
    Ok(list)
}

impl Method {
    const FAST_CALL: c_int = 0x80;
    const OF_CLASS: c_int = 0x10;

    /// `name` ends in a zero byte.
    pub fn new(name: &'static str, function: Function, is_static: bool) -> Self {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("a name has one zero byte");
        let flags = if is_static { Self::FAST_CALL | Self::OF_CLASS } else { Self::FAST_CALL };
        Self(name.as_ptr(), Some(function), flags, ptr::null())
    }

    fn table(mut methods: Vec<Self>) -> *const Self {
        methods.push(Self(ptr::null(), None, 0, ptr::null()));
        methods.leak().as_ptr()
    }
}

/// A class that Python code can neither instantiate, change nor subclass.
pub fn class(
    name: &'static CStr,
    size: usize,
    destructor: unsafe extern "C" fn(*mut Object),
    methods: Vec<Method>,
) -> Result<Owned> {
    const DEALLOC: c_int = 52;
    const METHODS: c_int = 64;
    const CLOSED: u32 = 1 << 7 | 1 << 8;
    let slots = [Slot(DEALLOC, destructor as _), Slot(METHODS, Method::table(methods).cast()), Slot(0, ptr::null())];
    // SAFETY: the name and the methods live for ever, and Python copies the slots.
    unsafe { PyType_FromSpec(&ClassSpec(name.as_ptr(), size as c_int, 0, CLOSED, slots.as_ptr())) }.ok_or(Raised)
}

pub fn module(name: &'static CStr, functions: Vec<Method>) -> Result<Owned> {
    const STABLE_ABI: c_int = 3;
    // A `PyModuleDef`: a header of five words with a count of 1, the name, no text, and -1 for state in statics.
    let definition = Box::new([1, 0, 0, 0, 0, name.as_ptr() as usize, 0, usize::MAX, 0, 0, 0, 0, 0]);
    // SAFETY: the definition lives for ever.
    let module = unsafe { PyModule_Create2(Box::leak(definition).as_mut_ptr(), STABLE_ABI) }.ok_or(Raised)?;
    // SAFETY: so does the table, which has its end mark.
    succeeded(unsafe { PyModule_AddFunctions(&module, Method::table(functions)) })?;
    Ok(module)
}

/// The arguments of a [`Function`], whose pointer may be null if there are none.
///
/// # Safety
/// They are those that Python passed, and the call has not returned.
pub unsafe fn arguments(start: *const &Object, count: usize) -> &[&Object] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

/// Gives back the count that an instance held on its class.
///
/// # Safety
/// The instance has just been freed.
pub unsafe fn release_class(class: &Object) {
    drop(Owned(class.into()));
}
