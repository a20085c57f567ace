"""Faults in the CPU kernels."""

from planted.fault import Fault

FAULTS = {
    # Our own real product is wrong from column 2048 or so on.
    "own-product-repeats-its-first-block-of-columns": Fault(
        "csrc/cpu/own_product.h",
        "r.Rows(j, end).Cols(p, last)",
        "r.Rows(0, end - j).Cols(p, last)",
        "kernels/test_own_products.py::test_products",
    ),
    # Our own product of a staircase is wrong in float32 if it has over 48 columns.
    "own-staircase-repeats-its-first-short-sum": Fault(
        "csrc/cpu/own_staircase.h",
        "{x_turned.At(j, p)}",
        "{x_turned.At(j)}",
        "kernels/test_own_products.py::test_products_of_staircases",
    ),
    # A Cholesky panel that is complex, or left to BLAS, is wrong with over 200 rows below its
    # diagonal block.
    "solve-on-the-right-overwrites-its-first-rows": Fault(
        "csrc/cpu/provider.h",
        "Copy(cached.Rows(0, rows.rows), rows);",
        "Copy(cached.Rows(0, rows.rows), b.Rows(0, rows.rows));",
        "kernels/test_own_products.py::test_solves_on_the_right",
    ),
    # An indefinite matrix whose factor overflows to a NaN pivot does not get that pivot's position.
    "nan-pivot-passes-in-cholesky": Fault(
        "csrc/cpu/provider.h",
        "!(std::real(a(j, j)) > 0)",
        "std::real(a(j, j)) <= 0",
        "kernels/test_factorize.py::test_cholesky_panel_reports_the_first_minor_that_fails",
    ),
    # A complex tridiagonal system near overflow gets zeros and no status.
    "complex-division-overflows-to-zero": Fault(
        "csrc/cpu/gtsv.h",
        "std::isinf(sum) ? sum - sum : sum",
        "sum",
        "routines/test_tridiagonal.py::test_a_complex_division_that_overflows_gives_no_zero",
    ),
    # In a batch of four or more on one device, an early zero pivot may be reported as overflow.
    "zero-pivot-is-sought-in-the-first-of-four-systems": Fault(
        "csrc/cpu/gtsv.h",
        "upper(0, l * n + i) == T(0)",
        "upper(0, i) == T(0)",
        "kernels/test_chains.py::test_solve_whole",
    ),
    # The gradient of a complex recurrence is wrong.
    "transposed-recurrence-is-conjugated": Fault(
        "csrc/cpu/recurrence.h",
        "transposed ? Times(a, x) : x",
        "transposed ? Times(T(Conj(a)), x) : x",
        "kernels/test_chains.py::test_run_steps",
    ),
    # If T is padded, an eigenvalue near its Gershgorin bound may be replaced by one of the padding.
    "padding-lies-within-the-spectrum": Fault(
        "csrc/cpu/deflation.h",
        "kPaddingValue = 4;",
        "kPaddingValue = 1.5;",
        "kernels/test_divide_conquer.py::test_tear",
    ),
    # In real types, a transposition leaves an entry in the padding if a run of four ends just past
    # the last row.
    "run-of-four-reaches-into-the-padding": Fault(
        "csrc/cpu/reorder.h",
        "row + 4 <= a.rows",
        "row + 3 <= a.rows",
        "kernels/test_passes.py::test_take_columns",
    ),
}
