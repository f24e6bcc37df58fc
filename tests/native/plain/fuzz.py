"""Requests that the SDK would never make. Each ends at most its own actor.

An actor first makes well-typed calls with odd arguments, of every function that lets it go on. It then calls the other
functions too, and at last sends bytes of the wrong types.
"""

import functools
import random

import rdt
import signatures
from rdt_native import FUNCTIONS, channel, codec

ACTORS = 8
ROUNDS = 5
# These end or stop a worker by design.
SPARED = {f"faults.{verb}-worker" for verb in ("kill", "freeze", "resume", "restart")}
# These may wait for good, or end their call or their actor. Some only make a later call do so.
LAST = {
    *(f"native.{name}" for name in ("get", "end-of-call", "return", "return-parts", "export", "open")),
    *(f"objects.[method]{name}" for name in ("op.wait", "ref.get", "actor.kill", "ref.cancel")),
    *(f"manual.[method]stream.{name}" for name in ("matches", "checksum", "read", "synchronize")),
    *(f"actors.[method]call.{name}" for name in ("kind", "name", "arguments", "fetched")),
    *("actors.[static]call.open", "actors.[drop]call", "actors.restart", "plans.[method]plan.run", "ranks.driver"),
    *("concurrency.defer", "faults.[static]gate.close", "errors.explain-trap"),
}
NUMBERS = [0] * 8 + [1] * 4 + [2, 2, 3, 4, 4, 4, 8, 63, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
DTYPES = ["F32", "F32", "U8", "BF16", "F8_E4M3", "F4"]
WORDS = ["", "w", "w", "host", "cuda", "tcp", "1", "\0\n\x1b", "é" * 3000, *DTYPES]
# What a parameter of this name mostly is, so that calls get past their first checks.
USUAL = {
    "dtype": DTYPES,
    "kind": ["all_reduce", "broadcast", "all_gather", "all_to_all", "barrier"],
    "reduction": ["sum", "avg"],
    "name": ["w"],
    "method": ["lives"],
    "shape": [[4], [4], [4, 4], [0], []],
    "at": [0],
}
# Calls whose results are the `key` or the `on` of others.
ISSUERS = {"manual.expose": "key", "manual.create-signal": "key", "plans.create-group": "on"}

read_signatures = functools.cache(signatures.read)


class Lacking(Exception):
    """The actor holds no handle of some kind."""


def array(items):
    return codec.head(codec.ARRAY, len(items)) + b"".join(items)


def encoded(value):
    if isinstance(value, list):
        return array([encoded(item) for item in value])
    return codec.text(value, "") if isinstance(value, str) else codec.u64(value, "")


def untyped(draw, depth=0):
    kind = draw.choice("nnnnnnsl0b" if depth < 2 else "ns")
    if kind == "l":
        return array([untyped(draw, depth + 1) for _ in range(draw.randrange(3))])
    if kind in "ns":
        return encoded(draw.choice(NUMBERS if kind == "n" else WORDS))
    return codec.NULL if kind == "0" else codec.TRUE


class Caller:
    """Makes calls past the SDK, and keeps the handles that they give."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.held = {name.split("[drop]")[1]: [] for name in read_signatures() if "[drop]" in name}
        self.usual = {**USUAL, "key": [0], "on": [0]}
        self.taken = []

    def argument(self, kind, name=""):
        draw = self.draw
        if name in ("nanoseconds", "timeout"):
            return encoded(draw.choice([0, 1, 100_000]))
        if name in self.usual and (name, kind) != ("key", "string") and draw.randrange(8):
            return encoded(draw.choice(self.usual[name][-6:]))
        match kind:
            case "u32" | "u64":
                return encoded(draw.choice(NUMBERS) % 2 ** int(kind[1:]))
            case "f64":
                return codec.double(draw.choice([0.0, 1.0, -1e308, float("nan")]))
            case "bool":
                return draw.choice([codec.TRUE, codec.FALSE])
            case "string":
                return encoded(draw.choice(WORDS))
            case ("list", "u8"):
                return codec.octets(draw.randbytes(draw.choice([0, 1, 4, 16, 64])), "")
            case ("list", item):
                return array([self.argument(item) for _ in range(draw.choice([0, 1, 1, 1, 2, 3]))])
            case ("option", item):
                return self.argument(item) if draw.randrange(2) else codec.NULL
            case ("tuple", *items):
                return array([self.argument(item) for item in items])
            case ("result", good, bad):
                is_good = bool(draw.randrange(4))
                return array([codec.flag(is_good, ""), self.argument(good if is_good else bad)])
            case ("borrow", resource):
                return encoded(self.pick(resource))
        self.taken.append((kind, self.pick(kind)))
        return encoded(self.taken[-1][1])

    def pick(self, resource):
        if not self.held[resource]:
            raise Lacking
        return self.draw.choice(self.held[resource][self.draw.choice([0, -3]) :])

    def keep(self, kind, value):
        match kind:
            case ("list", "u8") | ("option", _) if value is None or isinstance(value, bytes):
                pass
            case ("list", item):
                for each in value:
                    self.keep(item, each)
            case ("option", item):
                self.keep(item, value)
            case ("tuple", *items):
                for item, each in zip(items, value, strict=True):
                    self.keep(item, each)
            case ("result", good, bad):
                self.keep(good if value[0] else bad, value[1])
            case _ if kind in self.held:
                self.held[kind].append(value)

    def send(self, name, arguments):
        if "[drop]" in name:
            return channel.unsent.append(channel.frame(channel.number_of(name), arguments[0]))
        for answer in channel.ask(channel.number_of(name), array(arguments)):
            self.keep(read_signatures()[name][1], answer)
            if name in ISSUERS and answer[0]:
                self.usual[ISSUERS[name]].append(answer[1])

    def call(self, name):
        """Returns whether it had the handles for the call."""
        self.taken = []
        try:
            arguments = [self.argument(kind, key) for key, kind in read_signatures()[name][0].items()]
        except Lacking:
            return False
        for kind, handle in self.taken:
            self.held[kind].remove(handle)
        self.send(name, arguments)
        return True

    def prepare(self):
        """Gets the handles that odd arguments seldom lead to."""
        self.send("context.this-actor", [])
        self.send("plans.create-group", [encoded(self.held["actor"][-1:])])
        self.send("plans.[static]plan.create", [encoded(self.usual["on"][-1])])
        self.send("tensors.allocate", [encoded("F32"), encoded([4]), codec.NULL])
        self.send("files.[static]input.open", [encoded("w")])
        self.send("safetensors.[static]model.open", [encoded(self.held["input"][-1])])
        self.send("files.[static]output.open", [encoded("w")])
        self.send("files.[method]output.create", [encoded(self.held["output"][-1]), encoded(str(self.draw.random()))])

    def call_each(self, peer):
        """Gives the names of the functions that it has called."""
        # The SDK knows nothing of the handles that the news would be about.
        channel.on_news.clear()
        self.send("objects.[method]actor.duplicate", [peer._handle.code])
        names = sorted(read_signatures().keys() - SPARED - LAST)
        reached = set()
        for _ in range(ROUNDS):
            self.prepare()
            self.draw.shuffle(names)
            reached.update(name for name in names if self.call(name))
        return sorted(reached)


@rdt.actor
class Hostile:
    def misuse(self, seed, peer):
        self.caller = Caller(seed)
        return self.caller.call_each(peer)

    def go_too_far(self):
        caller, draw = self.caller, self.caller.draw
        names = sorted(read_signatures().keys() - SPARED)
        for _ in range(300):
            caller.call(draw.choice(draw.choice([names, names, sorted(LAST)])))
        numbers = [*map(channel.number_of, names), 9999]
        while True:
            arguments = array([untyped(draw) for _ in range(draw.choice([1, 1, 2, 2, 3, 4]))])
            channel.ask(draw.choice(numbers), draw.choice([arguments] * 8 + [draw.randbytes(5), b"\x00"]))

    def use_the_driver(self, name):
        caller = Caller(0)
        for _ in range(20):
            caller.prepare()
            for source in ("manual.[static]stream.create", "objects.[static]value.pack"):
                caller.call(source)
            caller.held["actor"].clear()
            caller.call("ranks.driver")
            caller.call(name)
            caller.held["actor"].clear()

    def hoard(self):
        while True:
            channel.ask(channel.number_of("ranks.driver"), array([]))

    def lives(self):
        return True


def check():
    assert {channel.number_of(name) for name in read_signatures()} == set(FUNCTIONS.values())
    witness, peer, *actors = [Hostile.remote() for _ in range(2 + ACTORS)]
    misuses = [actor.misuse.remote(ACTORS * rdt.seed() + number, peer) for number, actor in enumerate(actors)]
    reached = set().union(*rdt.get(misuses))
    # Any end will do, and so will none.
    rdt.wait([actor.go_too_far.remote() for actor in actors], num_returns=ACTORS, timeout=1)
    for actor in actors:
        rdt.kill(actor)
    assert rdt.get(witness.lives.remote())
    # The driver takes calls once it has asked for its own handle, as that of ranks does.
    channel.ask(channel.number_of("ranks.driver"), array([]))
    Caller(rdt.seed()).call_each(witness)
    # Misuse has findings, which would hide an assertion that failed here.
    rdt.result("unreached", sorted(read_signatures().keys() - SPARED - LAST - reached))


def death_of(call):
    try:
        rdt.get(call)
    except rdt.TrapError as error:
        return error.message
    return "it lives"


def check_refusals():
    for name, (parameters, _) in read_signatures().items():
        if "'actor')" in str(parameters) and not name.startswith("actors.invoke"):
            assert "the driver's handle" in death_of(Hostile.remote().use_the_driver.remote(name)), name
    assert "--limit handles" in death_of(Hostile.remote().hoard.remote())
