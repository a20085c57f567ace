"""Faults in the algorithms and the layers below them, with the lax kernels."""

from planted.fault import Fault

FAULTS = {
    # The inverse is wrong on a grid of one row if the last tile is ragged.
    "inverse-misreads-a-ragged-tile": Fault(
        "jaxmg/_matrix/panels.py",
        "take_columns(a.local, a.rows.to_local(start) + indices(a.rows.tile))",
        "window(a.local, (0, a.rows.to_local(start)), (len(a.local), a.rows.tile)).T",
        "routines/test_solve_accuracy.py::test_cholesky_families",
    ),
    # On CPUs, the inverse and wide solves with U are wrong if a tile has over 2^15 local entries.
    "upper-tile-in-pieces-lacks-its-diagonal-block": Fault(
        "jaxmg/_matrix/panels.py",
        "a.rows.span(None, start + width)",
        "a.rows.span(None, start)",
        "blas/test_blas.py::test_triangular_solves",
    ),
    # With the constants of GPUs, the inverse and backward solves for many vectors are wrong.
    "backward-solve-sends-the-wrong-tile-ahead": Fault(
        "jaxmg/_matrix/panels.py",
        "return pieces_of(a, start_of(k))(",
        "return pieces_of(a, (k > 0) * start_of(k))(",
        "blas/test_blas.py::test_triangular_solves",
    ),
    # Where tiles are sent ahead, a large LU on a grid of several rows is wrong.
    "shorter-message-lacks-rows-on-a-grid": Fault(
        "jaxmg/_algorithms/elimination.py",
        "first // (tile * a.grid.rows) * tile",
        "ceil_div(first, tile * a.grid.rows) * tile",
        "algorithms/test_overlap.py::test_lu",
    ),
    # Where tiles are sent ahead, L lacks the swaps of the last tile.
    "last-swaps-that-were-put-off-are-dropped": Fault(
        "jaxmg/_algorithms/lu.py",
        "return finish_swaps(a, ",
        "return finish_swaps(done.a, ",
        "algorithms/test_overlap.py::test_lu",
    ),
    # Several GPUs of one process may deadlock the driver.
    "lazy-loading-overlaps-too": Fault(
        "jaxmg/_kernels/choice.py",
        'form == "cuda" and readiness.all_load_eagerly(mesh, platform)',
        'form == "cuda"',
        "algorithms/test_overlap.py::test_gpus_of_one_process_overlap_only_with_eager_loading",
    ),
    # With over 8 devices and few tiles each, rows are garbled if the last strip is ragged.
    "relay-moves-the-overlap-twice": Fault(
        "jaxmg/_matrix/dealing.py",
        "jnp.where(fresh, moved, strip)",
        "moved",
        "matrix/test_many_devices.py::test_rows_arrive_whole_in_about_two_shards_of_traffic",
    ),
    # An LU that starts again after growth is wrong if the last strip is ragged.
    "shuffle-moves-the-overlap-twice": Fault(
        "jaxmg/_matrix/redistribute.py",
        "[:, None] & fresh[None]",
        "[:, None]",
        "routines/test_extremes.py::test_growth_under_partial_pivoting_is_mended",
    ),
    # A complex product is wrong if the factor that stays in place is transposed but not conjugated.
    "transposed-factor-that-stays-is-conjugated": Fault(
        "jaxmg/_blas/gemm.py",
        "a.is_conjugated != is_transposed",
        "a.is_conjugated and not is_transposed",
        "blas/test_blas.py::test_gemm",
    ),
    # A product that needs scaling is wrong if its sides are so unequal that A or B stays in place.
    "product-of-unequal-sides-is-not-scaled": Fault(
        "jaxmg/_blas/gemm.py",
        "own_terms(a, _scaled(panel, power),",
        "own_terms(a, panel,",
        "blas/test_blas.py::test_gemm",
    ),
    # Complex eigenproblems are wrong on a grid of several rows.
    "two-sided-update-on-a-grid-lacks-a-conjugate": Fault(
        "jaxmg/_blas/reflectors.py",
        "project(Window(v), z), adjoint(t))",
        "project(Window(v), z), t.T)",
        "routines/test_grids.py::test_eigenproblem_families",
    ),
    # With the delayed update of GPUs, eigenproblems are wrong on a grid of several rows.
    "delayed-panels-on-a-grid-have-the-wrong-sign": Fault(
        "jaxmg/_blas/reflectors.py",
        "overlap, sign=-1)",
        "overlap, sign=1)",
        "routines/test_grids.py::test_eigenproblem_families",
    ),
    # On a grid of several rows, LU is wrong if a row is swapped twice within one tile.
    "row-that-is-swapped-twice-is-lost": Fault(
        "jaxmg/_blas/swaps.py",
        "start + sources[sources[:tile]]",
        "start + indices(tile)",
        "blas/test_blas.py::test_swaps_reach_every_column_outside_their_tile",
    ),
    # If several tiles have a zero pivot, the status names the last of those tiles.
    "later-zero-pivot-replaces-the-first": Fault(
        "jaxmg/_algorithms/lu.py",
        "first_failure(state.info, flag(info > 0, start + info))",
        "first_failure(flag(info > 0, start + info), state.info)",
        "routines/test_solve_accuracy.py::test_a_bad_pivot_is_reported_by_its_position",
    ),
    # On a grid of several rows, a singular matrix gets the wrong position of its zero pivot.
    "every-grid-row-reports-the-zero-pivot": Fault(
        "jaxmg/_algorithms/lu.py",
        "reports * info",
        "info",
        "routines/test_grids.py::test_a_bad_pivot_is_reported_by_its_position",
    ),
    # The polar decomposition and the SVD of a matrix of zeros fail.
    "zero-matrix-gets-no-noise": Fault(
        "jaxmg/_algorithms/randomize.py",
        "jnp.where(norm > 0, norm * jnp.finfo(norm.dtype).eps / size, 1)",
        "norm * jnp.finfo(norm.dtype).eps / size",
        "routines/test_svd.py::test_families",
    ),
    # The SVD of about one singular matrix in 200 fails.
    "qdwh-stops-after-six-steps": Fault(
        "jaxmg/_algorithms/polar.py",
        "_MOST_ROUNDS = 7",
        "_MOST_ROUNDS = 1",
        "routines/test_svd.py::test_a_singular_value_that_rounding_leaves_far_below_its_estimate",
    ),
    "stretched-singular-values": Fault(
        "jaxmg/_algorithms/svd.py",
        "cummin(s / lengths)",
        "cummin(s)",
        "routines/test_svd.py::test_any_condition_number",
    ),
    "qdwh-stops-early-at-any-condition": Fault(
        "jaxmg/_algorithms/polar.py",
        "jnp.minimum(low * _SLACK_OVER_LEAST, _MOST_SLACK)",
        "_MOST_SLACK",
        "routines/test_svd.py::test_any_condition_number",
    ),
    "slack-hides-a-lagging-singular-value": Fault(
        "jaxmg/_algorithms/polar.py",
        "(state[0] < _POWER_STEPS) & wanted",
        "(state[0] < (_POWER_STEPS if wanted is True else 1)) & wanted",
        "routines/test_svd.py::test_a_small_singular_value_that_the_probes_miss",
    ),
    # On several devices, the SVD of a rank-deficient matrix loses digits.
    "identity-of-qdwh-shares-a-leaf": Fault(
        "jaxmg/_algorithms/qr.py",
        "(rest, depth, stop)",
        "(rest, stop)",
        "routines/test_svd.py::test_a_mixed_column_that_is_zero_below_the_diagonal",
    ),
    # The SVD is wrong if it takes a step with QR.
    "thin-q-lacks-the-last-rows-of-a-panel": Fault(
        "jaxmg/_algorithms/qr.py",
        "start : start + tile + depth]",
        "start : start + depth]",
        "routines/test_svd.py::test_families",
    ),
    # The singular values alone of a complex matrix are wrong.
    "panel-of-rows-lacks-a-conjugate": Fault(
        "jaxmg/_algorithms/to_upper_band.py",
        "a.columns.among)).conj()",
        "a.columns.among))",
        "routines/test_svd.py::test_families_of_values_alone",
    ),
    "band-of-the-singular-values-is-not-verified": Fault(
        "jaxmg/_algorithms/svdvals.py",
        "first_failure(status, of_band, ",
        "first_failure(status, ",
        "routines/test_svd.py::test_wrong_values_that_have_the_right_norm_are_caught",
    ),
    # With the delayed update of GPUs, complex eigenproblems are wrong.
    "delayed-correction-of-a-panel-lacks-a-conjugate": Fault(
        "jaxmg/_algorithms/eigh/to_band.py",
        "fetch_rows(state.right, first, b, rows)",
        "fetch_rows(state.right.conj(), first, b, rows)",
        "algorithms/test_reductions.py::test_dense_to_band",
    ),
    # In the CUDA form, eigenvectors are wrong if the groups of sweeps are over 8 and no multiple of
    # 8.
    "last-groups-of-sweeps-are-dropped": Fault(
        "jaxmg/_algorithms/eigh/back_transform.py",
        "count = ceil_div(groups, at_once)",
        "count = groups // at_once",
        "algorithms/test_cuda_forms.py::test_a_delay_of_many_panels_with_several_levels_of_merges",
    ),
    # Eigenvectors are wrong if a device has very many: on CPUs, over 768 in float64.
    "wide-strips-of-eigenvectors-start-too-late": Fault(
        "jaxmg/_algorithms/eigh/back_transform.py",
        "z.fetch(first * lanes,",
        "z.fetch(first * at_once * lanes,",
        "algorithms/test_cuda_forms.py::test_a_delay_of_many_panels_with_several_levels_of_merges",
    ),
    # The last eigenvectors of a device are wrong if they fill only a part of the lanes.
    "ragged-lanes-of-eigenvectors-repeat-the-first": Fault(
        "jaxmg/_algorithms/eigh/back_transform.py",
        "x[-1, :size, :rest]",
        "x[0, :size, :rest]",
        "algorithms/test_cuda_forms.py::test_a_delay_of_many_panels_with_several_levels_of_merges",
    ),
    # On GPUs, a subset that leaves out the lowest eigenvalue gets the wrong vectors.
    "deferred-merge-ignores-where-a-subset-starts": Fault(
        "jaxmg/_algorithms/eigh/divide_conquer.py",
        "-1), order[wanted.start : wanted.stop]",
        "-1), order[: len(wanted)]",
        "algorithms/test_divide_conquer.py::test_hard_tridiagonal_matrices",
    ),
    # In the lax form, a recurrence that grows only on later devices is wrong.
    "chunks-are-judged-by-their-own-growth": Fault(
        "jaxmg/_algorithms/chains/steps.py",
        "psum(_growth(a), axes)",
        "_growth(a)",
        "routines/test_recurrence.py::test_a_chain_that_grows_only_on_later_devices",
    ),
    # A recurrence that grows from a subnormal error is wrong.
    "flushed-gap-passes-for-none": Fault(
        "jaxmg/_algorithms/chains/steps.py",
        "jnp.where(is_flushed, jnp.finfo(gaps.dtype).tiny, gaps)",
        "gaps",
        "routines/test_recurrence.py::test_a_chain_that_grows_from_a_subnormal_error",
    ),
    # In the lax form, a tridiagonal solution near underflow is lost.
    "tiny-tridiagonal-solution-is-not-lifted": Fault(
        "jaxmg/_algorithms/chains/tridiagonal.py",
        "jnp.maximum(scaling.power_for_vectors(of_b + power, b.dtype), 0)",
        "jnp.zeros_like(of_b)",
        "routines/test_tridiagonal.py::test_a_solution_near_underflow",
    ),
    # In the lax form, complex solves with the adjoint of a triangle are wrong.
    "lax-adjoint-solve-lacks-a-conjugate": Fault(
        "jaxmg/_kernels/factorize.py",
        "numerics.adjoint(r.read(row, 0, height, width))",
        "r.read(row, 0, height, width).T",
        "kernels/test_factorize.py::test_substitute",
    ),
    # In the lax form and complex128, the rows of a ragged last strip are not swapped.
    "lax-swaps-in-complex128-skip-a-ragged-strip": Fault(
        "jaxmg/_kernels/factorize.py",
        "over_blocks(a.cols, width, permute, a.array)",
        "over_blocks(a.cols // width * width, width, permute, a.array)",
        "kernels/test_factorize.py::test_swap_rows",
    ),
    # In the lax form, a reflector is not unitary if the squares of its column underflow.
    "lax-reflector-is-not-scaled": Fault(
        "jaxmg/_kernels/householder.py",
        "normalizer(jnp.abs(x).max(-1))",
        "jnp.ones_like(jnp.abs(x).max(-1))",
        "kernels/test_bulge.py::test_chase_with_tiny_columns",
    ),
    # QDWH is unstable for zero and graded columns.
    "mixing-has-one-round": Fault(
        "jaxmg/_algorithms/randomize.py",
        "_ROUNDS = 2",
        "_ROUNDS = 1",
        "routines/test_svd.py::test_no_block_of_the_mixing_is_nearly_singular",
    ),
    # QDWH is unstable where a block of the first mixing is nearly singular.
    "mixing-is-never-redrawn": Fault(
        "jaxmg/_algorithms/polar.py",
        "_MOST_GROWTH, _MOST_SEEDS = 4, 4",
        "_MOST_GROWTH, _MOST_SEEDS = 4, 1",
        "routines/test_svd.py::test_a_gap_at_which_the_first_transform_has_a_nearly_singular_block",
    ),
}
