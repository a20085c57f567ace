"""The memory per device that XLA allots to a compiled call, beyond its input. Nothing is run."""

import argparse
import functools
from collections.abc import Callable

import jax
import numpy as np

import jaxmg
from partial_problems import few_dense_pairs, few_pairs, few_triplets
from problems import (
    PROBLEMS,
    RECTANGULAR,
    by_rows,
    lowest_tenth,
    on_itself,
    shards_beyond_input,
    use_cpu_devices,
)

DEVICES = 8
MEMBERS, MEMBER_SIZE = 16, 8192


def gradient_of(routine: Callable) -> Callable:
    """That of a loss of all its results."""

    def gradient(a: jax.Array, **options: object) -> jax.Array:
        def loss(a: jax.Array) -> jax.Array:
            return sum((x**3).real.sum() for x in jax.tree.leaves(routine(a, **options)))

        return jax.grad(loss)(a)

    return gradient


EIGSH_ALONE = functools.partial(few_pairs, fallback=False)
SVDS_ALONE = functools.partial(few_triplets, fallback=False)
LIMITS = {"eigsh": 0.5, "svds": 0.5}  # for a hundredth of the spectrum, without the fallback
CASES = [  # title, N, T_A, routine
    ("syevd", 4096, None, jaxmg.syevd),
    ("syevd", 16384, 128, jaxmg.syevd),
    ("syevd, padded", 16392, 128, jaxmg.syevd),
    ("syevd, values only", 16384, 128, PROBLEMS["values"].ours),
    ("syevd, a tenth", 16384, 128, lowest_tenth),
    ("eigsh", 4096, None, EIGSH_ALONE),
    ("eigsh", 16384, None, EIGSH_ALONE),
    ("eigsh with fallback", 16384, None, few_pairs),
    ("syevd, eigsh's subset", 16384, None, few_dense_pairs),
    ("sygvd", 16384, 128, on_itself(jaxmg.sygvd)),
    ("sygvd, a tenth", 16384, 128, on_itself(jaxmg.sygvd, subset_by_index=(0, 1638))),
    ("sygvd, cutoff", 16384, 128, on_itself(jaxmg.sygvd, cutoff=1e-8)),
    ("funm", 16384, 128, functools.partial(jaxmg.funm, f=jax.numpy.exp)),
    ("funm, complex f", 16384, 128, functools.partial(jaxmg.funm, f=lambda w: w + 1j)),
    ("potrs, one column", 16384, 128, PROBLEMS["potrs"].ours),
    ("gesv, one column", 16384, 128, PROBLEMS["gesv"].ours),
    ("gesv, padded", 16392, 128, PROBLEMS["gesv"].ours),
    ("potrf, input donated", 16384, 128, jaxmg.potrf),
    ("potri", 16384, 128, jaxmg.potri),
    ("gels, square", 16384, None, RECTANGULAR["gels"].ours),
    ("polar", 16384, None, jaxmg.polar),
    ("gesvd", 16384, None, jaxmg.gesvd),
    ("gesvd, values only", 16384, None, functools.partial(jaxmg.gesvd, compute_uv=False)),
    ("svds", 4096, None, SVDS_ALONE),
    ("svds", 16384, None, SVDS_ALONE),
    ("svds with fallback", 16384, None, few_triplets),
    *(
        (name, 16384, None, getattr(jaxmg, name))
        for name in ("hessenberg", "schur", "geev", "expm")
    ),
    ("geev, values only", 16384, None, functools.partial(jaxmg.geev, return_eigenvectors=False)),
    ("geev, both sides", 16384, None, functools.partial(jaxmg.geev, left=True)),
    ("solve_sylvester", 16384, None, lambda a, **how: jaxmg.solve_sylvester(a, a, a, **how)),
    ("syevd, 2 x 4", 16384, 128, functools.partial(jaxmg.syevd, grid=(2, 4))),
    ("potrs, 2 x 4", 16384, 128, functools.partial(PROBLEMS["potrs"].ours, grid=(2, 4))),
    ("gesv, 2 x 4", 16384, 128, functools.partial(PROBLEMS["gesv"].ours, grid=(2, 4))),
    ("matmul", 16384, None, on_itself(jaxmg.matmul)),
    ("matmul, A^T B^T", 16384, None, on_itself(jaxmg.matmul, trans_a="T", trans_b="T")),
    ("gradient of syevd", 16384, 128, gradient_of(jaxmg.syevd)),
    ("gradient of potrs", 16384, 128, gradient_of(PROBLEMS["potrs"].ours)),
    ("gradient of potri", 16384, 128, gradient_of(jaxmg.potri)),
    ("gradient of gesvd", 16384, None, gradient_of(jaxmg.gesvd)),
    ("gradient of eigsh", 16384, None, gradient_of(EIGSH_ALONE)),
    ("  eigsh with fallback", 16384, None, gradient_of(few_pairs)),
    ("gradient of svds", 16384, None, gradient_of(SVDS_ALONE)),
    ("  svds with fallback", 16384, None, gradient_of(few_triplets)),
    ("gradient of geev", 16384, None, gradient_of(jaxmg.geev)),
    ("gradient of expm", 16384, None, gradient_of(jaxmg.expm)),
]


def shards(call: Callable, size: int, donated: bool = False) -> float:
    a = jax.ShapeDtypeStruct((size, size), "float64", sharding=by_rows())
    return shards_beyond_input(jax.jit(call, donate_argnums=(0,) * donated).lower(a).compile(), a)


def verdict(title: str, found: float) -> str:
    limit = LIMITS.get(title)
    return f"  limit {limit}: {'met' if found <= limit else 'MISSED'}" if limit else ""


def temporaries_of_a_batch(call: Callable) -> float:
    """In shards of one matrix."""
    rows = jax.NamedSharding(by_rows().mesh, jax.P(None, "x"))
    a = jax.ShapeDtypeStruct((MEMBERS, MEMBER_SIZE, MEMBER_SIZE), "float64", sharding=rows)
    memory = jax.jit(call).lower(a).compile().memory_analysis()
    return memory.temp_size_in_bytes / (8 * MEMBER_SIZE**2 / DEVICES)


def print_batches() -> None:
    print(f"\nTemporary shards for {MEMBERS} matrices of N = {MEMBER_SIZE}, each split by rows")
    print(f"{'':24}{'stack':>8}{'vmap':>8}{'lax.map':>8}")
    b = np.ones(MEMBER_SIZE)
    for title, call in {
        "potrs": functools.partial(jaxmg.potrs, b=b),
        "gesv": functools.partial(jaxmg.gesv, b=b),
        "potri": jaxmg.potri,
        "syevd": jaxmg.syevd,
    }.items():
        ways = call, jax.vmap(call), functools.partial(jax.lax.map, call)
        print(f"{title:24}", *(f"{temporaries_of_a_batch(way):8.2f}" for way in ways), sep="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words, of which a case's title must have one")
    only = parser.parse_args().only
    use_cpu_devices(DEVICES)
    print(f"Shards per device beyond the input; float64, {DEVICES} devices")
    print(f"{'':24}{'N':>6}{'T_A':>6}{'native':>8}{'lax':>8}")
    for title, size, tile, routine in CASES:
        if only and not any(word in title for word in only):
            continue
        call = functools.partial(routine, T_A=tile, backend="xla")
        native = shards(call, size, "donated" in title)
        with jaxmg.kernel_form("lax"):
            in_lax = shards(call, size, "donated" in title)
        print(f"{title:24}{size:6}{tile or '-':>6}{native:8.2f}{in_lax:8.2f}", end="")
        print(verdict(title, max(native, in_lax)), flush=True)
    if only:
        return
    print(f"{'jnp.linalg.eigh':24}{16384:6}{'':6}{shards(PROBLEMS['syevd'].in_jax, 16384):8.2f}")
    print_batches()


if __name__ == "__main__":
    main()
