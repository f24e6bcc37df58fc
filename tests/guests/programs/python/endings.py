"""Programs whose messages and exit codes are the point. The tests find a line by its comment."""

import logging
import sys

import rdt

logging.basicConfig(format="logged %(message)s")


def mean(numbers: list[int]) -> float:
    return sum(numbers) / len(numbers)  # divides


@rdt.actor
class Culprit:
    def average(self) -> float:
        try:
            return mean([])
        except ZeroDivisionError as error:
            raise RuntimeError("nothing to average") from error

    def misfit(self) -> None:
        rdt.zeros(2).copy_from(rdt.zeros(3))  # copies

    def race(self) -> None:
        first, second, memory = rdt.manual.Stream(), rdt.manual.Stream(), rdt.manual.allocate(8, "U8")
        first.fill(memory, 1)  # writes first
        second.fill(memory, 2)  # writes second

    def load(self) -> None:
        rdt.load_safetensors("model")

    def talk(self) -> None:
        print("naïve", 1)
        logging.warning("a warning")
        print("no newline", end="")


def culprit() -> "rdt.Actor[Culprit]":
    return Culprit.options(name="culprit").remote()


def raises() -> None:
    rdt.get(culprit().average.remote())  # waits


def misuses() -> None:
    rdt.get(culprit().misfit.remote())


def races() -> None:
    rdt.get(culprit().race.remote())


def needs_input() -> None:
    rdt.get(culprit().load.remote())


def prints() -> None:
    rdt.get(culprit().talk.remote())


def exits(code: int) -> None:
    sys.exit(code)
