import pytest

from leaksim.estimate.bounds import Scheme, attack_traces, tolerable_information

# Table 4 of Mainka and Papagiannopoulos, as printed, for c = 32, n = 5 and a million traces.
TABLE_4 = {3: (0.0752, 0.1125, 0.376, 0.7521), 1: (0.0057, 0.0126, 0.0283, 0.0566)}


@pytest.mark.parametrize("order", TABLE_4)
def test_table_4(order):
    for scheme, printed in zip(Scheme, TABLE_4[order], strict=True):
        information = tolerable_information(scheme, order + 1, 32, 5, 10**6)
        assert round(information, len(str(printed)) - 2) == printed
        assert attack_traces(scheme, [information] * (order + 1), 32, 5) == pytest.approx(10**6)


@pytest.mark.parametrize(
    ("scheme", "information", "equation", "traces"),
    [
        (Scheme.UNSHUFFLED, [0.5, 0.1], 1, 8 / 0.05),
        (Scheme.TUPLES, [0.5], 2, 8 * 3 / 0.5),
        (Scheme.TUPLES, [0.5, 0.1], 3, 8 * 3 / 0.05),
        (Scheme.SHARES, [0.5, 0.1], 4, 8 * 9 / 0.05),
        (Scheme.LIGHT, [0.5, 0.1], 5, 8 * 36 / 0.05),
    ],
)
def test_each_equation_with_unequal_shares(scheme, information, equation, traces):
    assert scheme.equation(len(information)) == equation
    assert attack_traces(scheme, information, 8, 3) == pytest.approx(traces)


def test_extremes_stay_finite_and_meaningful():
    assert attack_traces(Scheme.UNSHUFFLED, [0.5, 0], 32, 5) is None
    assert attack_traces(Scheme.UNSHUFFLED, [20, 20], 32, 5) == 1
    assert 1e300 < attack_traces(Scheme.LIGHT, [1e-12] * 64, 32, 1 << 20) < float("inf")
