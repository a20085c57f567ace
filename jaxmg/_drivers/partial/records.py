"""A call is planned as for the dense routine that may have to answer it."""

import dataclasses

from jaxmg._drivers.eigen.syevd import SYEVD
from jaxmg._drivers.eigen.sygvd import SYGVD
from jaxmg._drivers.singular.gesvd import GESVD
from jaxmg._planning import Routine

_ADVICE = "Pass B by name, as b=."
EIGSH, GENERALISED_EIGSH = (
    dataclasses.replace(dense, name="eigsh", tile_place="third", if_given_b=_ADVICE)
    for dense in (SYEVD, SYGVD)
)
SVDS = dataclasses.replace(GESVD, name="svds", tile_place="third")


def svds_for(share: float) -> Routine:
    """For a call that wants this share of the triplets, on which alone its derivative works."""
    return dataclasses.replace(SVDS, gradient_shards=1 + 10 * share)
