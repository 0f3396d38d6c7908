"""Runs under ChipWhisperer's Python, with a pseudo-terminal where the USB hardware would be.

`client PORT` sends commands through its SimpleSerial2 class. `host PORT LOG SCRIPT` runs leaksim's back end
on the real package, of which only the scope and the act of programming are made up.
"""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import chipwhisperer
import numpy as np
import serial
from chipwhisperer.capture.scopes._OpenADCInterface import GainSettings, TriggerSettings
from chipwhisperer.capture.scopes.OpenADC import OpenADC

TRIGGER_SAMPLES = 30_000


class Usart:
    _usb = SimpleNamespace(check_feature=lambda name: True)

    def __init__(self, port):
        self._port = serial.Serial(port, timeout=20)

    def init(self, baud=None, *args, **kwargs):
        self._port.baudrate = baud

    def write(self, data):
        self._port.write(bytes(data))

    def read(self, count, timeout=0):
        return self._port.read(count)

    def inWaiting(self):
        return self._port.in_waiting


def like(real, **values):
    """Only with attributes that the real class has."""
    assert all(hasattr(real, name) for name in values), values
    return SimpleNamespace(**values)


class Scope:
    """Sample n of every trace is n, and every fifth capture times out."""

    def __init__(self, port):
        self._usart, self._captures = Usart(port), 0
        self.adc = like(TriggerSettings, offset=0, samples=5000, trig_count=TRIGGER_SAMPLES, presamples=0)
        self.gain, self.io = like(GainSettings, db=25), SimpleNamespace(nrst=None)

    def _get_usart(self):
        return self._usart

    def _getNAEUSB(self):
        return Usart._usb

    def _getCWType(self):
        return "cwlite"

    def default_setup(self):
        print("the package chatters on standard output")  # noqa: T201

    def arm(self):
        assert self.adc.samples <= 24_400

    def capture(self):
        self._captures += 1
        return self._captures % 5 == 0

    def get_last_trace(self, as_int):
        assert as_int
        return np.arange(self.adc.offset, self.adc.offset + self.adc.samples) * (self._captures % 5 != 0)

    def dis(self):
        pass


def client(port):
    target = chipwhisperer.target(Scope(port), chipwhisperer.targets.SimpleSerial2)
    answers = {"commands": b"".join(entry["cmd"] for entry in target.get_simpleserial_commands()).decode()}
    for command, data in json.load(sys.stdin):
        target.simpleserial_write(command, bytearray.fromhex(data))
        answer = target.simpleserial_read_witherrors("r", None)
        answers[command] = [answer["valid"], bytes(answer["payload"]).hex(), answer["rv"][0]]
    json.dump(answers, sys.stdout)


def host(port, log, script):
    assert all(hasattr(OpenADC, name) for name in vars(Scope) if not name.startswith("__"))
    chipwhisperer.scope = lambda sn: Scope(port)
    chipwhisperer.program_target = lambda scope, kind, path: Path(log).write_text(f"{kind.__name__} {path}")
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    {"client": client, "host": host}[sys.argv[1]](*sys.argv[2:])
