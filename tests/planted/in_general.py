"""Faults in the routines for general matrices."""

from planted.fault import Fault

FAULTS = {
    # Z is not unitary if a window has entries near underflow.
    "deflation-flushes-subnormal-numbers": Fault(
        "csrc/cpu/schur_handlers.cc",
        "const GradualUnderflow as_lapack_expects;",
        "",
        "routines/test_schur.py::test_several_chains_of_bulges",
    ),
    # A matrix that is nearly triangular fails verification.
    "spoilt-vectors-are-not-found-again": Fault(
        "jaxmg/_drivers/general/geev.py",
        "(pmax(jnp.int32(is_spoilt), plan.axes) > 0)",
        "False",
        "routines/test_schur.py::test_scaling_that_would_spoil_the_vectors_is_left_out",
    ),
    # The squarings of a stiff matrix lose its slow modes.
    "ones-are-added-before-the-squarings": Fault(
        "jaxmg/_drivers/general/expm.py",
        "(left > 0) & (jnp.abs(entries) > 1 / 2)",
        "(left > 0) & (jnp.abs(entries) > 2)",
        "routines/test_general_functions.py::test_a_stiff_exponential_keeps_its_slow_modes",
    ),
}
