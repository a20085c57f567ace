// Defines Run(kernel) for each struct of kernels.h.
#pragma once

#include "cuda/device/apply_bundles.cuh"
#include "cuda/device/apply_groups.cuh"
#include "cuda/device/chase_bulges.cuh"
#include "cuda/device/couple_bundles.cuh"
#include "cuda/device/entrywise.cuh"
#include "cuda/device/factor_panel.cuh"
#include "cuda/device/mirror_lower.cuh"
#include "cuda/device/secular_roots.cuh"
#include "cuda/device/solve_triangle.cuh"
#include "cuda/device/swap_rows.cuh"
