"""The type of each function that a native actor can call. A type is a name, or a tuple of a name and its parameters."""

import re
from pathlib import Path

WIT = Path(__file__).resolve().parents[3] / "wit"

# What `host/sandbox/src/native` links besides the WIT.
NATIVE = """
interface native {
  type wanted = tuple<string, list<u64>, option<string>>;
  type views = option<list<borrow<tensor>>>;
  type parts = tuple<list<u8>, list<tuple<tensor, _, _, _>>, list<ref>, list<actor>>;
  type listed = list<result<borrow<tensor>, u32>>;
  type small = list<tuple<wanted, list<u8>>>;
  open: func(it: call) -> result<tuple<_, _, parts, list<parts>>, error>;
  end-of-call: func();
  return: func(outcome: result<value, error>);
  return-parts: func(a: list<u8>, b: listed, c: list<borrow<ref>>, d: list<borrow<actor>>, e: small, f: bool);
  pack: func(a: list<u8>, b: listed, c: list<borrow<ref>>, d: list<borrow<actor>>, e: small, f: bool)
    -> result<value, error>;
  get: func(it: borrow<ref>) -> result<parts, error>;
  fetch: func(it: borrow<ref>, part: views, targets: views, casts: bool, via: option<string>, memory: option<string>)
    -> result<op, error>;
  follow: func(it: borrow<op>, token: u64);
  unfollow: func(it: borrow<op>);
  op-value: func(it: borrow<op>) -> result<parts, error>;
  allocate-blank: func(wanted: list<wanted>) -> result<list<tuple<tensor, _, _>>, error>;
  locate: func(view: borrow<tensor>) -> result<_, error>;
  strided: func(base: borrow<tensor>, dtype: string, shape: list<u64>, strides: list<u64>, offset: u64)
    -> result<tensor, error>;
  slab: func(view: borrow<tensor>, offset: u64) -> result<_, error>;
  export: func(view: borrow<tensor>, name: string, has-version: bool, has-uncounted-writes: bool);
  wrote-held: func(view: borrow<tensor>);
  wrote: func(view: borrow<tensor>);
  date: func();
  sleep: func(nanoseconds: u64);
}
interface ranks {
  driver: func() -> actor;
  describe: func(ranks: u32, backends: list<string>, follows-nccl: bool);
  warn: func(kind: string, message: string);
  is-traced: func();
  now: func();
  collective: func(a: u64, b: string, c: u64, d: u32, e: string, f: string, g: u64, h: u64, i: u64);
  waiting: func(a: u64, b: string, c: u64, d: u32, e: string, f: string, g: u64, h: u64, i: u64);
  finding: func(kind: string, message: string, actors: list<string>, operations: list<string>);
}
"""


def parsed(text, aliases):
    def take():
        name = words.pop(0)
        if name in aliases:
            return parsed(aliases[name], aliases)
        if not words or words[0] != "<":
            return name
        inner = []
        while words.pop(0) != ">":
            inner.append(take())
        return (name, *inner)

    words = re.findall(r"[\w-]+|[<>,]", text)
    return take()


def read():
    """Gives the named parameters and the result of each function, by the name that `channel.number_of` takes."""
    text = "".join(path.read_text() for path in sorted(WIT.glob("*.wit"))) + NATIVE
    text = re.sub(r"//.*|@since.*|%", "", text)
    aliases = dict(re.findall(r"\btype ([\w-]+) = ([^;]+);", text))
    functions = {}
    interface = resource = None
    for statement, end in re.findall(r"\s*([^;{}]*?)\s*([;{}])", text):
        if statement.startswith("interface "):
            interface = statement.split()[1]
        elif statement.startswith("resource "):
            resource = statement.split()[1]
            functions[f"{interface}.[drop]{resource}"] = {"self": resource}, "_"
        elif end == "}":
            resource = None
        elif found := re.fullmatch(r"(?:constructor|([\w-]+): (static )?func)\((.*)\)(?:\s*-> (.*))?", statement, re.S):
            name, is_static, listed, result = found.groups()
            parameters = {key: parsed(it, aliases) for key, it in re.findall(r"([\w-]+): ([^:]+)(?:,|$)", listed)}
            if name is None:
                name, result = f"[constructor]{resource}", resource
            elif is_static:
                name = f"[static]{resource}.{name}"
            elif resource:
                name, parameters = f"[method]{resource}.{name}", {"self": ("borrow", resource), **parameters}
            functions[f"{interface}.{name}"] = parameters, parsed(result or "_", aliases)
    del functions["guest.run"]
    return functions
