"""Faults in placement, batches, donation and jobs of several processes."""

from planted.fault import Fault

FAULTS = {
    # An eager call keeps the backend that "auto" picked under another form of the kernels.
    "plan-kept-across-kernel-forms": Fault(
        "jaxmg/_planning/memo.py",
        "jax.enable_x64.value, switch.value, as_on_gpus.value",
        "jax.enable_x64.value, as_on_gpus.value",
        "backends/test_choice.py::test_a_kept_plan_follows_the_form_of_the_kernels",
    ),
    # On one GPU, the SVD of the xla backend is cuSOLVER's.
    "svd-on-one-gpu-left-to-cusolver": Fault(
        "jaxmg/_drivers/singular/decompose.py",
        'if is_alone and platform == "cpu":',
        "if is_alone:",
        "backends/test_choice.py::test_on_one_gpu_only_a_small_r_is_left_to_cusolver",
    ),
    # A result loses its subnormals if half the devices lack its split axis.
    "short-axis-gathered-by-a-sum": Fault(
        "jaxmg/_launch/boundary.py",
        "if is_short and jnp.issubdtype(array.dtype, jnp.inexact):",
        "if False:",
        "routines/test_qr.py::test_other_shapes_and_one_device",
    ),
    # On a distributed backend, two leading axes of matrices give their results in the wrong order.
    "two-batch-axes-in-column-major-order": Fault(
        "jaxmg/_drivers/batching.py",
        "jnp.unravel_index(flat_index, stack)",
        "jnp.unravel_index(flat_index, stack[::-1])[::-1]",
        "properties/test_values.py::test_error_is_near_lapacks",
    ),
    # On a distributed backend, the batch axes are swapped if only b has the outer one and a has the
    # inner.
    "outer-batch-axis-of-b-moved-inside": Fault(
        "jaxmg/_drivers/batching.py",
        "jnp.moveaxis(x.reshape(stack + x.shape[1:]), range(len(looped)), looped)",
        "x.reshape(stack + x.shape[1:])",
        "launch/test_batches.py::test_leading_axes_broadcast",
    ),
    # A split batch of factors that jit made is gathered by an eager method.
    "batch-of-factors-from-jit-gathered": Fault(
        "jaxmg/_launch/call.py",
        "return sharding is not None and any(sharding.spec[: len(batch)])",
        "return False",
        "launch/test_batches.py::test_a_batch_of_factors_from_jit_stays_split",
    ),
    # from_lower, from_packed and SciPy's lu_solve delete the user's factor if it needs no padding.
    "plain-factor-donated-unasked": Fault(
        "jaxmg/_api/factor.py",
        "donate: bool = False,",
        "donate: bool = True,",
        "api/test_mirrors.py::test_values",
    ),
    # A solve with donate=True gives away a matrix that is also its right-hand side.
    "matrix-donated-though-it-is-b": Fault(
        "jaxmg/_api/factor.py",
        "bool(donate) and b is not a",
        "bool(donate)",
        "api/test_factors.py::test_a_matrix_that_is_also_b_is_not_donated",
    ),
    # gesvd raises with donate=True and compute_uv=False, for a tall or square matrix.
    "singular-values-donate-to-a-missing-u": Fault(
        "jaxmg/_api/svd.py",
        "donate and vectors,",
        "donate,",
        "routines/test_svd.py::test_values_alone_take_a_donation",
    ),
    # Under jit, a large column hides that the processes differ in a small one.
    "processes-compared-at-one-scale": Fault(
        "jaxmg/_launch/agreement.py",
        "largest_part(x).max(-2, keepdims=True,",
        "largest_part(x).max((-2, -1), keepdims=True,",
        "processes/test_processes.py::test_different_arrays_fail_in_every_process",
    ),
    # Equal NumPy arrays are refused if one process has -0.0 where another has 0.0.
    "processes-differ-by-the-sign-of-zero": Fault(
        "jaxmg/_launch/agreement.py",
        "                values += 0\n",
        "",
        "processes/test_processes.py::test_different_arrays_fail_in_every_process",
    ),
    # Under jit, an integer or boolean b that differs between processes gives zeros and not NaN.
    "different-integers-give-no-nan": Fault(
        "jaxmg/_launch/agreement.py",
        "is_nan_already=spreads_nan",
        "is_nan_already=True",
        "processes/test_processes.py::test_different_arrays_fail_in_every_process",
    ),
    # Under jit, a process cannot read the statuses of a batch that several processes share out.
    "statuses-of-a-shared-batch-stay-split": Fault(
        "jaxmg/_launch/program.py",
        "if not self.shares_batch or self.plan.placement.single_process:",
        "if True:",
        "processes/test_processes.py::test_results_are_right_and_the_same_everywhere",
    ),
    # A wide b that is split both ways, over the matrix's axes in the other order, has its rows
    # mixed up.
    "grid-of-b-ignores-the-order-of-axes": Fault(
        "jaxmg/_planning/plan.py",
        "self.grid.reshaped(*counts[::-1]).T",
        "self.grid.reshaped(*counts)",
        "api/test_factors.py::test_x_is_sharded_like_b",
    ),
    # A matrix that is split both ways is padded otherwise than the launcher pads it.
    "ragged-grid-has-other-blocks": Fault(
        "jaxmg/_matrix/distribution.py",
        "round_up(size, grid.size) // parts",
        "round_up(size, parts) // parts",
        "launch/test_placement.py::test_an_order_that_each_axis_divides_but_not_their_product",
    ),
    # A call raises if its spec names an Auto axis of a mesh that also has an Explicit one.
    "auto-axes-in-the-type-of-a-result": Fault(
        "jaxmg/_planning/meshes.py",
        "tuple(only_on(mesh.explicit_axes, spec) for spec in out_specs)",
        "tuple(out_specs)",
        "launch/test_placement.py::test_specs",
    ),
    # The gradient of a product with a lazily conjugated operand has the other one conjugated.
    "cotangent-of-a-conjugate-not-conjugated": Fault(
        "jaxmg/_backends/operators.py",
        "other.is_conjugated != own.is_conjugated",
        "other.is_conjugated",
        "backends/test_operators.py::test_the_value_and_both_derivatives",
    ),
    # An empty chain on Explicit axes cannot be fetched.
    "empty-chain-typed-as-split": Fault(
        "jaxmg/_launch/chains.py",
        "if 0 in shape:",
        "if False:",
        "routines/test_recurrence.py::test_an_empty_result_on_explicit_axes",
    ),
    # A solve cannot be transposed.
    "right-hand-side-is-not-linear": Fault(
        "jaxmg/_planning/operands.py",
        "_replace(dtype=dtype, linear=True)",
        "_replace(dtype=dtype)",
        "launch/test_transposition.py::test_a_failure_spoils_the_transpose_too",
    ),
    # A program from the persistent cache crashes on several CPU devices.
    "token-orders-nothing": Fault(
        "jaxmg/_launch/workarounds/token_chain.py",
        "stablehlo.negate(body.arguments[0])",
        "mlir.ir_constant(np.int32(0))",
        "launch/test_order.py::test_independent_steps_get_an_order",
    ),
    # A higher derivative through scan loses its rule.
    "rules-within-rules-do-not-last": Fault(
        "jaxmg/_core/workarounds/lasting_calls.py",
        "return with_lasting_calls(jaxpr), *others",
        "return jaxpr, *others",
        "launch/test_scan.py::test_a_rule_lasts_to_the_third_order",
    ),
    # Collectives join the wrong devices within use_abstract_mesh.
    "rearranged-mesh-reuses-a-trace": Fault(
        "jaxmg/_launch/workarounds/launcher.py",
        "if (rearranged := on_context_devices(mesh)) is not mesh:",
        "if False:",
        "launch/test_placement.py::test_a_mesh_that_rearranges_the_one_that_is_set",
    ),
}
