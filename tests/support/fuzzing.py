"""How long a property test runs: briefly and always the same, unless SHADERLM_FUZZ multiplies it."""

import os

from hypothesis import HealthCheck, settings

_FACTOR = int(os.environ.get("SHADERLM_FUZZ", "1"))


def examples(count):
    return settings(
        max_examples=count * _FACTOR,
        derandomize=_FACTOR == 1,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
