"""A job that is too large is refused at once, in a process whose memory and CPU time are capped."""

import pytest
from limits import assert_refused

_SMALL = "data = {name: rng.normal(size=60) for name in ['y', *(f'x{j}' for j in range(20))]}"
_LEVELS = "rows = np.arange(100_000); data = {'y': rows * 1.0, 'id': rows % 9000, 'g': rows % 50}"


@pytest.mark.parametrize(
    ("call", "message", "setup"),
    [
        ("jaxols.fit('y ~ x0', data, cov=jaxols.HAC(10**5))", "the longest fit has 60 rows", _SMALL),
        ("jaxols.fama_macbeth('y ~ 1', data, 'g', lags=10**7)", "lags", _LEVELS),
        ("jaxols.fit('y ~ ' + ' * '.join(list(data)[1:]), data)", "over 10,000 terms", _SMALL),
        ("jaxols.fit('y ~ (.) ** 10', data)", "over 10,000 terms", _SMALL),
        ("jaxols.fit('y ~ poly(x0, 10**6)', data)", "limit is 10,000", _SMALL),
        ("jaxols.fit('y ~ bs(x0, df=10**6)', data)", "limit is 10,000", _SMALL),
        ("jaxols.rolling('y ~ x0', data, halflife=1e308)", "halflife must be", _SMALL),
        ("jaxols.fit('y ~ C(id)', data)", "GB of memory", _LEVELS),
        ("jaxols.fit('y ~ C(id % 2000)', data, by='g')", "GB of memory", _LEVELS),
        ("jaxols.rolling('y ~ C(id)', data, window=20_000)", "GB of memory", _LEVELS),
    ],
)
def test_cases_70_and_71(call, message, setup):
    assert_refused(call, message, setup)
