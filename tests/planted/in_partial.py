"""Faults in the iterations for a few pairs."""

from planted.fault import Fault

FAULTS = {
    # A start of exact eigenvectors passes, though a lower one is missing.
    "small-residuals-end-the-iteration": Fault(
        "jaxmg/_algorithms/subspace/convergence.py",
        " & (self.lack_of_guard == 0)",
        "",
        "routines/test_eigsh.py::test_no_start_hides_a_pair",
    ),
    "a-random-block-passes-a-loose-tolerance": Fault(
        "jaxmg/_algorithms/subspace/convergence.py",
        "limits.target * guard.least_share(size, sizes.block)",
        "limits.target",
        "routines/test_eigsh.py::test_a_loose_tolerance_hides_no_pair",
    ),
    "any-slow-residual-is-rounding": Fault(
        "jaxmg/_algorithms/subspace/convergence.py",
        "seen.last_gains > _CLEAR_GAIN",
        "True",
        "routines/test_eigsh.py::test_slow_progress_is_not_taken_for_rounding",
    ),
    "a-stall-is-not-answered": Fault(
        "jaxmg/_drivers/partial/fallback.py",
        "(status == Status.NO_CONVERGENCE) |",
        "False |",
        "routines/test_eigsh.py::test_the_dense_routine_answers_after_a_stall",
    ),
    "a-gradient-stops-at-the-users-tolerance": Fault(
        "jaxmg/_drivers/partial/eigsh.py",
        "jnp.zeros((), jnp.finfo(a.dtype).dtype)",
        "jnp.full((), 1e-3, jnp.finfo(a.dtype).dtype)",
        "routines/test_eigsh.py::test_the_gradient_at_clusters_and_at_a_cut",
    ),
    "a-loss-may-depend-on-the-bases": Fault(
        "jaxmg/_drivers/partial/gauge.py",
        "given[1] + _turning(terms, s).conj()",
        "given[1]",
        "routines/test_svds.py::test_the_gradient_of_a_truncation",
    ),
}
