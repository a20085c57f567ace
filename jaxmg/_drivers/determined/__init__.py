"""Makes a derivative through eigenvectors or singular vectors NaN, unless it is determined.

The rules divide M = V^H dA V by the gaps between the values. Within a cluster there is no quotient,
and they take 0. Close to a cluster, the quotient amplifies rounding. Whether either matters depends
on what the caller does, so `checked` sits between M and the division, and looks at what passes.

- Forwards, a vector's tangent is NaN if M couples it to one whose value is too close.
- Backwards, the cotangent C = V^H Vbar arrives. The gradient is V K V^H, with the values' cotangent
  on the diagonal of K and (C - C^H)_ij / (2 gap_ij) off it. On a cluster in a generic basis, the
  rule is right just if the former is constant and C is Hermitian. We estimate the error of each
  entry of K, its *doubt*, and make the gradient NaN if their norm is not small beside that of K.

A second derivative differentiates one rule by another, which we call *nested*. `rules` says how the
checks then combine.
"""
