"""Faults in the CUDA kernels and their handlers."""

from planted.fault import Fault

FAULTS = {
    "no-wait-for-the-descriptor": Fault(
        "csrc/cuda/queue.cc",
        "    Wait();\n",
        "",
        "kernels/test_products.py::test_add_product",
    ),
    "first-piece-of-the-descriptor-again": Fault(
        "csrc/cuda/queue.cc",
        "descriptor.typed_data() + first",
        "descriptor.typed_data()",
        "kernels/test_products.py::test_descriptor_longer_than_the_pinned_buffer",
    ),
    "no-workspace-for-cublas": Fault(
        "csrc/cuda/queue.cc",
        "Cuda().cublasSetWorkspace_v2(gpu_.blas(), Allocate(kWorkspaceBytes), kWorkspaceBytes);",
        "",
        "kernels/test_products.py::test_add_product",
    ),
    "no-room-to-align-scratch": Fault(
        "csrc/cuda/queue.cc",
        "Allocate(bytes + kNeeded, kPromised)",
        "Allocate(bytes, kPromised)",
        "kernels/test_householder.py::test_apply_reflectors",
    ),
    "counters-not-zeroed": Fault(
        "csrc/cuda/handlers.cc",
        "queue.Zero(counters, count);",
        "queue.Zero(counters, 1);",
        "kernels/test_bulge.py::test_chase_bulges",
    ),
    "plain-launch-of-the-panel": Fault(
        "csrc/cuda/handlers.cc",
        "queue.LaunchTogether(blocks, FactorPanel",
        "queue.Launch(blocks, FactorPanel",
        "kernels/test_householder.py::test_factor_panel",
    ),
    "too-little-scratch-for-sums": Fault(
        "csrc/cuda/handlers.cc",
        "2 * (blocks + 1)",
        "2 * blocks",
        "kernels/test_householder.py::test_factor_panel",
    ),
    "rows-as-leading-dimension": Fault(
        "csrc/cuda/provider.h",
        "Narrow(b.stride));",
        "Narrow(b.rows));",
        "kernels/test_factorize.py::test_substitute",
    ),
    "nan-pivot-passes": Fault(
        "csrc/cuda/provider.h",
        "Launch(1, FindBadPivot<T>{a, info});",
        "",
        "kernels/test_factorize.py::test_cholesky_panel_reports_the_first_minor_that_fails",
    ),
    "host-reads-device-tops": Fault(
        "csrc/kernels/products.h",
        "Clamp(tops_on_host[j] - first_row",
        "Clamp(tops[j] - first_row",
        "kernels/test_products.py::test_update_staircase",
    ),
    "split-skips-a-row": Fault(
        "csrc/kernels/products.h",
        "self(self, begin, middle, top);",
        "self(self, begin, middle, top - 1);",
        "kernels/test_products.py::test_update_of_a_staircase_that_splits",
    ),
    "later-runs-use-the-first-tops": Fault(
        "csrc/kernels/products.h",
        "a.tops + begin",
        "a.tops",
        "kernels/test_products.py::test_product_of_a_staircase_in_several_runs",
    ),
    "run-one-row-too-deep": Fault(
        "csrc/kernels/products.h",
        "top <= spare.rows",
        "top <= spare.rows + 1",
        "kernels/test_products.py::test_product_of_a_staircase_in_several_runs",
    ),
    "picks-from-an-unclipped-bound": Fault(
        "csrc/kernels/handlers.h",
        "in[0].Within(array.rows, array.cols).left",
        "in[0].left",
        "kernels/test_products.py::test_update_staircase",
    ),
    "no-adjoint-of-t": Fault(
        "csrc/kernels/householder.h",
        "p.Gemm(1, Op::kAdjoint, t,",
        "p.Gemm(1, Op::kNone, t,",
        "kernels/test_householder.py::test_delay_reflection",
    ),
    "unused-swaps-not-zeroed": Fault(
        "csrc/kernels/factorize.h",
        "p.Zero(swaps, width);",
        "p.Zero(swaps, a.cols);",
        "kernels/test_factorize.py::test_lu_panel",
    ),
    "no-conjugate-of-tau": Fault(
        "csrc/cuda/device/entrywise.cuh",
        "Conjugate(kernel.factors[j])",
        "kernel.factors[j]",
        "kernels/test_householder.py::test_apply_reflectors",
    ),
    "steps-one-row-low": Fault(
        "csrc/cuda/device/entrywise.cuh",
        "i >= kernel.tops[j]",
        "i > kernel.tops[j]",
        "kernels/test_products.py::test_multiply_staircase",
    ),
    "streaming-reuses-a-stale-column": Fault(
        "csrc/cuda/device/factor_panel.cuh",
        "if (j > 0 && !stays_in_registers) chunk.Publish(j - 1, diagonal - 1);",
        "",
        "kernels/test_householder.py::test_factor_tall_panel",
    ),
    "squares-underflow": Fault(
        "csrc/cuda/device/reflector.cuh",
        "squared_norm < kNegligible",
        "squared_norm <= 0 * kNegligible",
        "kernels/test_householder.py::test_factor_panel_with_tiny_columns",
    ),
    "partner-just-below-the-window": Fault(
        "csrc/cuda/device/swap_rows.cuh",
        "partner < a.rows",
        "partner <= a.rows",
        "kernels/test_factorize.py::test_swap_rows",
    ),
    "lane-forgets-a-repeated-pole": Fault(
        "csrc/cuda/device/secular_roots.cuh",
        "own += pole == origin ? weight : 0",
        "own = pole == origin ? weight : own",
        "kernels/test_divide_conquer.py::test_secular_roots",
    ),
    "sweep-waits-one-step-short": Fault(
        "csrc/cuda/device/chase_bulges.cuh",
        "step + 2",
        "step + 1",
        "kernels/test_bulge.py::test_chase_does_not_depend_on_the_schedule",
    ),
    "no-barrier-between-read-and-write": Fault(
        "csrc/cuda/device/swap_rows.cuh",
        "      __syncthreads();\n#pragma unroll",
        "#pragma unroll",
        "SwapRows",
    ),
    "one-set-of-sums": Fault(
        "csrc/cuda/device/factor_panel.cuh",
        "kernel.sums + j % 2 * (blocks + 1) * kBand",
        "kernel.sums",
        "FactorPanel",
    ),
}
