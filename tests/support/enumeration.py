"""Judges a small scenario by running every value of every share, and holds the prover to the result."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations, combinations_with_replacement

import numpy as np
from support.bundled import simulator_of
from support.masked_programs import Program, write_scenarios

from leaksim.analyse.prover.reasons import DOUBTS, LEAKS, RULES
from leaksim.analyse.prover.task import decide
from leaksim.simulate.execute.recording import ABSENT
from leaksim.target.scenario.records import Role

BUDGET = 30_000_000
MOST_COMBINATIONS = 20_000
ROUNDING = 1e-9
_HASH_KEYS = np.random.default_rng(0).integers(1 << 64, size=8, dtype=np.uint64) | 1


def _number(data):
    return int.from_bytes(bytes(data), "little")


def _spreads(statistic, axis):
    return (np.fmax.reduce(statistic, axis) - np.fmin.reduce(statistic, axis) > ROUNDING).any()


class Enumeration:
    """Arrays are [public inputs, secrets, masks], and probes are (step, event, source).

    Each input is one word, of at most 16 bits.
    """

    def __init__(self, simulator, with_bits):
        harness = simulator.harness
        self.inputs = inputs = harness.scenario.inputs
        self.given = [v for role in (Role.PUBLIC, Role.SECRET) for v in inputs if v.role is role]
        grid = np.indices([v.sharing.modulus for v in inputs for _ in range(v.shares)], np.uint16)
        columns = iter(grid.reshape(len(grid), -1, 1).view(np.uint8))
        shares = {v.name: np.stack([next(columns)[:, : v.bytes] for _ in range(v.shares)], 1) for v in inputs}
        values = harness.replay(shares).values
        order = np.lexsort([byte for v in reversed(self.given) for byte in values[v.name].T])
        batch = harness.replay({name: each[order] for name, each in shares.items()})
        publics, secrets = (
            math.prod(v.sharing.modulus for v in inputs if v.role is role)
            for role in (Role.PUBLIC, Role.SECRET)
        )
        samples = defaultdict(lambda: np.full(len(order), ABSENT, np.uint16))
        changes = defaultdict(lambda: np.zeros((4, len(order)), np.uint32))
        self.addresses = {}
        recording = simulator.once(lambda worker: worker.record(batch, values=with_bits))
        outputs = harness.decode(recording.outputs).values()
        self._outputs = [each[:, 0].reshape(publics, secrets, -1) for each in outputs]
        for run in recording.runs:
            rows = run.rows if (np.diff(run.rows) != 1).any() else slice(run.rows[0], run.rows[-1] + 1)
            for row, (step, event, source) in enumerate(run.events.tolist()):
                probe, present = (int(run.keys[step]), event, source), run.samples[row] != ABSENT
                self.addresses[probe] = address = int(run.addresses[step])
                samples[probe][rows] = run.samples[row]
                if with_bits and event == len(simulator.program.bound[address].events):
                    changes[probe][0, rows] = run.samples[row] * present
                elif with_bits:
                    changes[probe][:, rows] = (run.values[row, 0] ^ run.values[row, 1]) * present
        self.samples = {probe: each.reshape(publics, secrets, -1) for probe, each in samples.items()}
        self.changes = {probe: each.reshape(4, publics, secrets, -1) for probe, each in changes.items()}
        # Many probes are copies of another, and share its verdicts.
        firsts, seen = {}, changes if with_bits else samples
        self._like = {
            p: firsts.setdefault(hash((samples[p].tobytes(), seen[p].tobytes())), p) for p in samples
        }
        self._varies = cache(self._distribution_varies if with_bits else self._moment_varies)
        self._hashes, self._centred = cache(self._hashes), cache(self._centred)

    def varies(self, probes):
        return self._varies(*sorted(self._like[probe] for probe in probes))

    def moment(self, probes):
        """The mean of one probe, or the central moment of several, for each input that samples them."""
        factors = [self.samples[probe] for probe in probes]
        if len(probes) > 1 and all(self._centred(probe) is not None for probe in probes):
            *earlier, last = map(self._centred, probes)
            return np.einsum("psm,psm->ps", reduce(np.multiply, earlier), last) / last.shape[-1]
        present = reduce(np.logical_and, [factor != ABSENT for factor in factors])

        def mean(values):
            with np.errstate(invalid="ignore"):
                return (values * present).sum(-1, keepdims=True) / present.sum(-1, keepdims=True)

        factors = [factor - mean(factor) for factor in factors] if len(probes) > 1 else factors
        return mean(reduce(np.multiply, factors))[..., 0]

    def _centred(self, probe):
        """None unless every trace has it."""
        samples = self.samples[probe]
        return None if (samples == ABSENT).any() else samples - samples.mean(-1, keepdims=True)

    def _moment_varies(self, *probes):
        return _spreads(self.moment(probes), 1)

    def _hashes(self, probe):
        hashes = np.tensordot(_HASH_KEYS[:4], self.changes[probe], 1)
        return np.where(self.samples[probe] == ABSENT, _HASH_KEYS[4], hashes)

    def _distribution(self, probes):
        return np.sort(sum(key * self._hashes(p) for key, p in zip(_HASH_KEYS[5:], probes, strict=False)))

    def _distribution_varies(self, *probes):
        hashes = self._distribution(probes)
        return (hashes != hashes[:, :1]).any()

    def parity(self, probes, bits):
        chosen = [self.changes[probes[point]][bit // 32] >> bit % 32 & 1 for point, bit in bits]
        return np.bitwise_xor.reduce(chosen).mean(-1)

    def by_input(self, statistic):
        return statistic.reshape([v.sharing.modulus for v in self.given])

    def check_leak(self, leak):
        probes = [(step, event, source) for step, _, event, source in leak["points"]]
        statistic = self.by_input(
            self.parity(probes, leak["parity"]) if leak["parity"] else self.moment(probes)
        )
        first, second = (
            tuple(_number(values[self.inputs.index(v)]) for v in self.given) for values in leak["inputs"]
        )
        for variable, a, b in zip(self.given, first, second, strict=True):
            assert a == b or variable.role is Role.SECRET
        assert leak["difference"] > 0
        for output in self._outputs if leak["unreleased"] else ():
            values = output.reshape(*statistic.shape, -1)
            assert len({*values[first], *values[second]}) == 1, leak
        assert abs(statistic[first] - statistic[second] - leak["difference"]) < ROUNDING, leak

    def secrets_of(self, leak):
        """Those that change a probe at any visit to its code, or a combination at this visit."""
        probes = [(step, event, source) for step, _, event, source in leak["points"]]
        visits = [probes]
        if len(probes) == 1:
            code = (self.addresses[probes[0]], probes[0][1:])
            visits = [[probe] for probe, address in self.addresses.items() if (address, probe[1:]) == code]
        axes = [axis for axis, v in enumerate(self.given) if v.role is Role.SECRET]
        return {n for each in visits for n, axis in enumerate(axes) if self._changes_along(each, axis)}

    def _changes_along(self, probes, axis):
        if not self.changes:
            return _spreads(self.by_input(self.moment(probes)), axis)
        hashes = self._distribution(probes).reshape(*(v.sharing.modulus for v in self.given), -1)
        return (hashes != hashes.take([0], axis)).any()

    def unreleased(self):
        """The code whose mean differs between secrets with the same output. Nothing if that is random."""
        if not self._outputs or (self._outputs[0] != self._outputs[0][..., :1]).any():
            return set()
        output = self._outputs[0][..., 0]
        alike = output[:, :, None] == output[:, None]
        means = {probe: self.moment([probe]) for probe in self.samples}
        differing = (p for p, m in means.items() if (alike & (m[:, :, None] - m[:, None] > ROUNDING)).any())
        return {(self.addresses[probe], *probe[1:]) for probe in differing}

    def repeats(self, leak):
        places = [address for _, address, _, _ in leak["points"]]
        return any(len({p[0] for p, at in self.addresses.items() if at == place}) > 1 for place in places)


def compare(simulator, order=1, probing=False, cuts=False, budget=BUDGET):
    """Raises on a wrong verdict. Returns how many there were of each kind."""
    verdicts = decide(simulator, budget, order=order, probing=probing, **({"cut_from": 0} if cuts else {}))
    truth = Enumeration(simulator, probing)
    sources = defaultdict(list)
    for probe in truth.samples:
        sources[probe[:2]].append(probe)
    (table, names), summary = verdicts.probes(), verdicts.summary()
    statuses = {(step, event): names[status] for _, step, _, event, _, status in table.tolist()}
    assert summary["stop"] or set(sources) <= set(statuses), "a probe was left out"
    counts = Counter(cuts=summary["cuts"], paths=summary["paths"])
    if summary["stop"]:
        counts[f"unreached: {summary['stop'][0]}"] = max(len(set(sources) - set(statuses)), 1)
    counts.update({f"undecided combinations: {doubt}": count for doubt, count, _ in summary["doubts"]})
    for point, status in statuses.items():
        leaks = any(truth.varies([probe]) for probe in sources[point])
        assert not (leaks and status in RULES), f"a false proof of {point}"
        assert leaks or status != LEAKS, f"a false alarm at {point}"
        counts["proved" if status in RULES else "leaking" if status == LEAKS else f"undecided: {status}"] += 1
    for leak in verdicts.leaks():
        truth.check_leak(leak)
        changing, named = truth.secrets_of(leak), leak["secrets"]
        # The test names the secrets of the visits and paths that the prover does not count as decided.
        repeats = truth.repeats(leak)
        is_cut_short = summary["stop"] or counts["undecided combinations: Budget"]
        is_left_to_test = is_cut_short or (repeats and {*statuses.values()} & {*DOUBTS})
        # On a path where one of its points leaks, a combination is left out.
        points = [(step, event) for step, _, event, _ in leak["points"]]
        has_lower = len(points) > 1 and any(statuses[point] == LEAKS for point in points)
        assert named and (changing <= named or is_left_to_test or has_lower), (
            f"{leak} omits one of {changing}"
        )
        is_comparable = len(leak["points"]) == 1 or not repeats
        counts["leaks with a needless secret"] += is_comparable and not named <= changing
    unreleased = {tuple(leak["points"][0][1:]) for leak in verdicts.leaks() if leak["unreleased"]}
    if summary["paths"] == 1 and not any("undecided" in key or "unreached" in key for key in counts):
        counts["unreleased, and missed"] = len(truth.unreleased() - unreleased)
    counts["unreleased"] = len(unreleased)
    proved = [p for point, status in statuses.items() if status in RULES for p in sources[point]]
    # What is the same for all masks adds nothing to a combination.
    masked = [p for p in proved if (truth.samples[p] != truth.samples[p][..., :1]).any() or probing]
    for size in range(2, order + 1):
        counts += _compare_combinations(verdicts, truth, masked, size)
        unproved = [[point] * size for point, status in statuses.items() if status not in RULES]
        assert not any(verdicts.proves(np.array(unproved, np.uint64).reshape(-1, size, 2)))
    return +counts


def _compare_combinations(verdicts, truth, probes, size):
    summary, counts = verdicts.summary(), Counter()
    _, leaking, undecided = summary["higher"][size - 2]
    chosen = list(combinations_with_replacement(probes, size))
    chosen = chosen[:: 1 + len(chosen) // MOST_COMBINATIONS]
    points = np.array(chosen, np.uint64).reshape(-1, size, 3)[:, :, :2].copy()
    varying = 0
    for each, is_claimed in zip(chosen, verdicts.proves(points), strict=True):
        if truth.varies(each):
            assert not is_claimed, f"a false proof of {each}"
            varying += size == 2 or not any(map(truth.varies, combinations(each, 2)))
        else:
            counts["proved combinations"] += is_claimed
    # Where public inputs choose the path, there are only the counts.
    assert summary["stop"] or varying <= leaking + undecided, "a leaking combination counts as proved"
    counts["leaking combinations"] += sum(len(leak["points"]) == size for leak in verdicts.leaks())
    return counts


@dataclass(frozen=True)
class Kind:
    steps: int
    shares: int = 2
    order: int = 1
    probing: bool = False
    cuts: bool = False
    dense: bool = False
    """Whether it is a loop whose values are long sums of masks."""
    input_bits: int = 13
    releases: bool = False
    """Whether one sharing is a released output at the end."""


KINDS = {
    "means": Kind(10),
    "cuts": Kind(10, cuts=True),
    "dense sums": Kind(3, cuts=True, dense=True, input_bits=15),
    "probing": Kind(5, probing=True, input_bits=12),
    "probing with cuts": Kind(6, probing=True, cuts=True, input_bits=11),
    "order 2": Kind(2, 3, 2, input_bits=10),
    "order 2 on two shares": Kind(2, 2, 2, input_bits=10),
    "order 2 with cuts": Kind(3, 2, 2, cuts=True, input_bits=9),
    "probing at order 2": Kind(1, 3, 2, probing=True, input_bits=9),
    "order 3": Kind(1, 3, 3, input_bits=9),
    "releases": Kind(4, input_bits=12, releases=True),
}


def compare_random(folder, kind, core, seeds):
    programs = [Program(seed, core, kind) for seed in seeds]
    counts = Counter()
    for seed, program, path in zip(seeds, programs, write_scenarios(folder, programs), strict=True):
        try:
            counts += compare(simulator_of(path, model=None), kind.order, kind.probing, kind.cuts)
        except AssertionError as error:
            error.add_note("\n".join([f"seed {seed}, {core}, {program.model}, {kind}", *program.lines]))
            raise
    return counts
