"""Faults in the routines and the mirrors: conjugation, pivots, scaling, derivatives and checks."""

from planted.fault import Fault

FAULTS = {
    # The inverse of a complex matrix that is split by columns comes out conjugated.
    "potri-by-columns-not-conjugated": Fault(
        "jaxmg/_drivers/cholesky.py",
        "x = x.H if factor.given.has_whole_rows else x",
        "x = x.H if factor.given.has_whole_rows else x.conj()",
        "api/test_factors.py::test_matrix_results_are_sharded_as_in_specs_says",
    ),
    # sygvd reduces the conjugate of a complex A that is split by columns.
    "sygvd-by-columns-conjugated": Fault(
        "jaxmg/_drivers/factor.py",
        "has_whole_rows else hermitian\n",
        "has_whole_rows else hermitian.conj()\n",
        "routines/test_spectral_transformations.py::test_derivatives",
    ),
    # The polar decomposition of a wide complex matrix gives the conjugate of H.
    "wide-polar-not-conjugated": Fault(
        "jaxmg/_drivers/singular/gesvd.py",
        "Polar(u.T, h.T, status)",
        "Polar(u.T, h, status)",
        "routines/test_svd.py::test_a_short_side_that_each_device_can_hold",
    ),
    # linalg.matmul of a vector and a complex matrix conjugates the matrix.
    "vector-times-matrix-conjugated": Fault(
        "jaxmg/linalg.py",
        '_matmul(b, a, mesh=mesh, trans_a="T")',
        '_matmul(b, a, mesh=mesh, trans_a="C")',
        "api/test_mirrors.py::test_values",
    ),
    # A transposed solve fails if growth made LU shuffle the columns.
    "transposed-solve-inverts-the-shuffle": Fault(
        "jaxmg/_drivers/lu.py",
        "columns.apply(b), _ADJOINTS",
        "columns.undo(b), _ADJOINTS",
        "routines/test_extremes.py::test_growth_under_partial_pivoting_is_mended",
    ),
    # A solve fails if growth made LU shuffle the columns.
    "solve-ignores-the-shuffle": Fault(
        "jaxmg/_drivers/lu.py",
        "columns.undo(plan.backend.getrs(factor.packed, rows, b))",
        "plan.backend.getrs(factor.packed, rows, b)",
        "routines/test_extremes.py::test_growth_under_partial_pivoting_is_mended",
    ),
    # The determinant has the wrong sign if LU shuffled the columns by an odd permutation.
    "determinant-ignores-column-swaps": Fault(
        "jaxmg/_drivers/lu.py",
        "(rows.signs * columns.signs)",
        "rows.signs",
        "routines/test_extremes.py::test_growth_under_partial_pivoting_is_mended",
    ),
    # SciPy's lu_factor gives NaN for a matrix whose entries grow, such as Wilkinson's.
    "lu-factor-shuffles-columns": Fault(
        "jaxmg/_drivers/mirrors.py",
        "may_shuffle=False, verify=False",
        "verify=False",
        "api/test_mirrors.py::test_lu_factor_keeps_lapacks_pivots_though_the_entries_grow",
    ),
    # The inverse of a huge matrix with one ordinary pivot underflows.
    "inverse-scaled-by-the-least-pivot-only": Fault(
        "jaxmg/_core/scaling.py",
        "jnp.minimum(self.largest_entry - roomy, self.smallest_pivot + roomy)",
        "self.smallest_pivot - roomy",
        "routines/test_extremes.py::test_the_inverse_of_a_huge_block_beside_an_ordinary_one",
    ),
    # A solve with the Cholesky triangle of a tiny matrix is off by a power of two.
    "triangle-scaled-like-its-matrix": Fault(
        "jaxmg/_drivers/solve.py",
        "factor.scaling.of_root if solver.is_root else factor.scaling",
        "factor.scaling",
        "routines/test_extremes.py::test_the_inverse_and_the_factor_at_both_ends_of_the_range",
    ),
    # from_lower gives a useless factor if L L^H lies beyond the range.
    "from-lower-scale-leaves-the-range": Fault(
        "jaxmg/_drivers/plain_factors.py",
        "held = jnp.clip(largest, limits.minexp, -limits.minexp)",
        "held = largest",
        "api/test_plain_factors.py::test_a_factor_whose_matrix_lies_beyond_the_range",
    ),
    # gels underflows or overflows for a wide matrix near either end of the range.
    "least-norm-ignores-the-scale-of-a": Fault(
        "jaxmg/_drivers/qr.py",
        "powers_for_columns(c, qr.powers)",
        "powers_for_columns(c)",
        "routines/test_qr.py::test_the_solution_and_its_gradient_at_any_scale",
    ),
    # SciPy's lu_solve takes a batch of vectors for one matrix.
    "lu-solve-misreads-a-batch-of-vectors": Fault(
        "jaxmg/scipy/linalg.py",
        "_for_vectors_too(lambda b: factor.solve(b, _trans(trans)), lu, given)",
        "factor.solve(given, _trans(trans))",
        "api/test_mirrors.py::test_scipys_solves_take_a_batch_of_vectors",
    ),
    # The derivative of a complex Cholesky factor takes a transpose for an adjoint.
    "tangent-of-lower-not-conjugated": Fault(
        "jaxmg/_drivers/cholesky.py",
        "factor, half.H, L)",
        "factor, half.T, L)",
        "routines/test_derivatives.py::test_forward_and_reverse",
    ),
    # Reverse mode is wrong for complex least squares by QR, though forward mode is right.
    "gels-gradient-not-conjugated": Fault(
        "jaxmg/_drivers/qr.py",
        "return jax.tree.map(jnp.conj, invert(_, jax.tree.map(jnp.conj, given)))",
        "return invert(_, given)",
        "routines/test_qr.py::test_derivatives",
    ),
    # The derivative of gels is wrong if rcond drops a singular value.
    "truncated-solve-tangent-omits-dropped-values": Fault(
        "jaxmg/_drivers/singular/functions.py",
        "across - g_i * g_j if inverts",
        "-g_i * g_j if inverts",
        "routines/test_svd.py::test_the_derivative_of_a_truncated_solve",
    ),
    # The derivative of funm takes a transpose for an adjoint.
    "funm-tangent-not-conjugated": Fault(
        "jaxmg/_drivers/functions/funm.py",
        "vh.H @ total(terms)",
        "vh.T @ total(terms)",
        "routines/test_spectral_transformations.py::test_derivatives",
    ),
    # The derivative of sygvd's vectors is wrong if the cutoff drops a direction of B.
    "cutoff-tangent-omits-the-projector": Fault(
        "jaxmg/_drivers/eigen/pairs.py",
        "dp and dp @ v",
        "None",
        "routines/test_sygvd.py::test_the_derivative_with_a_cutoff_follows_the_kept_directions",
    ),
    # Reverse mode is wrong for a tridiagonal system that is split along its length.
    "transposed-tridiagonal-cut-between-devices": Fault(
        "jaxmg/_drivers/tridiagonal.py",
        "neighbours(du, 1, -1, axes)",
        "neighbours(du, 1, -1, ())",
        "routines/test_tridiagonal.py::test_derivatives_and_vmap",
    ),
    # The derivative of a complex slogdet raises under strict promotion.
    "slogdet-rule-needs-implicit-promotion": Fault(
        "jaxmg/_drivers/driver.py",
        "        @standard_promotion()\n",
        "",
        "routines/test_derivatives.py::test_the_jacobian_of_a_complex_determinant_needs_no_implicit_promotion",
    ),
    # syevd with donate=True and no vectors has no result that can take the donated matrix.
    "eigenvalues-leave-no-room-for-a-donation": Fault(
        "jaxmg/_drivers/eigen/pairs.py",
        "self.vectors or self.spare",
        "self.vectors",
        "launch/test_placement.py::test_donation",
    ),
    # rcond of a matrix that is split by columns mixes up the sums of different columns.
    "one-norm-by-columns-summed": Fault(
        "jaxmg/_checks/fingerprint.py",
        "a.columns.placed(sums[None])",
        "sums",
        "routines/test_condition.py::test_families",
    ),
    # A missing triangle passes beside a huge diagonal entry.
    "penalty-hides-a-missing-triangle": Fault(
        "jaxmg/_checks/screen.py",
        "((unexplained > 0) | has_gross_row) & ~is_gross",
        "(unexplained > 0) & ~is_gross",
        "routines/test_screen.py::test_a_large_diagonal_does_not_hide_a_missing_triangle",
    ),
    # With factor_dtype, one huge entry lets a 32-bit answer pass.
    "refinement-judged-by-the-norm-only": Fault(
        "jaxmg/_algorithms/refinement.py",
        "residuals.excess_of(largest_part(r), in_rows)",
        "0",
        "routines/test_mixed_precision.py::test_one_huge_entry_does_not_end_the_refinement",
    ),
    # Inside shard_map, the local backend gives status 0 for a b that differs between the devices.
    "local-backend-trusts-b-inside-shard-map": Fault(
        "jaxmg/_drivers/solve.py",
        "if not plan.placement.manual or b.grid.axes:",
        "if not (plan.placement.manual and plan.axes) or b.grid.axes:",
        "launch/test_shard_map.py::test_columns_of_b_that_pass_for_the_whole",
    ),
    # The local backend fails verification for a subset of eigenvectors that does not start at 0.
    "local-subset-starts-at-zero": Fault(
        "jaxmg/_backends/local.py",
        "v[:, wanted.start : wanted.stop]",
        "v[:, : len(wanted)]",
        "routines/test_spectral_transformations.py::test_vmap",
    ),
    # gels refuses a matrix with a few heavy rows.
    "heavy-rows-count-as-lack-of-rank": Fault(
        "jaxmg/_drivers/qr_steps.py",
        "is_above_rounding | gives_probes",
        "is_above_rounding",
        "routines/test_qr.py::test_rank_is_judged_whatever_the_scales",
    ),
    # jaxmg check passes a wrong result.
    "check-passes-any-error": Fault(
        "jaxmg/_tools/check.py",
        "outcome.error / unit < _LARGEST_ERROR",
        "True",
        "tools/test_command.py::test_check_reports_each_failure_and_says_why_a_backend_is_missing",
    ),
    # The mirrors halve a matrix near underflow to zero.
    "symmetrising-loses-the-smallest-entries": Fault(
        "jaxmg/_drivers/mirrors.py",
        "jnp.where(x == y, x, x / 2 + y / 2)",
        "x / 2 + y / 2",
        "api/test_mirrors.py::test_symmetrising_keeps_both_ends_of_the_range",
    ),
    # funm's derivative is wrong across a narrow threshold.
    "accurate-quotient-is-discarded": Fault(
        "jaxmg/_drivers/functions/neighbours.py",
        "serves |= is_doubtful & ~is_accurate",
        "serves |= is_doubtful",
        "routines/test_divided_differences.py::test_an_accurate_quotient_is_kept",
    ),
    # A damped Hamiltonian in complex64 counts as Hermitian.
    "damping-passes-for-rounding": Fault(
        "jaxmg/_checks/screen.py",
        "stands_out | diagonal.has_trace(norm)",
        "diagonal.has_trace(norm)",
        "routines/test_screen.py::test_a_small_part_that_is_not_hermitian_is_refused",
    ),
    # A gradient through the vectors of a repeated eigenvalue is finite and wrong.
    "cluster-keeps-its-basis": Fault(
        "jaxmg/_drivers/determined/clusters.py",
        "fresh[:, None] & v.for_columns(has_company)",
        "fresh[:, None] & False",
        "routines/test_repeated_values.py::test_a_matrix_function_by_way_of_the_vectors",
    ),
    # funm's derivative through a bisection is finite and wrong.
    "bisection-keeps-its-derivative": Fault(
        "jaxmg/_drivers/functions/searches.py",
        "jnp.where(fails, jnp.nan,",
        "jnp.where(fails, 0,",
        "routines/test_divided_differences.py::test_a_bisection_gives_nan",
    ),
    # The derivative of a density matrix in the overlap leaves out that the vectors stay normalised.
    "density-tangent-omits-the-normalisation": Fault(
        "jaxmg/_drivers/functions/funm.py",
        "n and -times_means(n, values)",
        "None",
        "routines/test_density.py::test_derivatives_at_repeated_eigenvalues",
    ),
    # An eigenvalue that equals a bound of subset_by_value falls on the wrong side of it.
    "interval-has-its-lower-bound": Fault(
        "jaxmg/_drivers/eigen/interval.py",
        "values <= self.bounds",
        "values < self.bounds",
        "routines/test_subsets.py::test_an_interval_has_only_its_upper_bound_and_may_be_traced",
    ),
}
