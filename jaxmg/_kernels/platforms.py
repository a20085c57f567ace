"""The constants that suit each platform. The algorithms are the same on all."""

from typing import NamedTuple


class Platform(NamedTuple):
    # The eigensolver.
    band_widths: tuple[int, ...]  # those that the native kernels take, widest first
    delayed_columns: int  # that are reduced to a band before the rest of the matrix is updated
    keeps_both_triangles: bool  # in the reduction to a band, if each device has whole columns
    largest_leaf: int  # of divide and conquer
    skips_deflated: bool  # whether a merge leaves out the blocks that deflation has emptied
    lanes: tuple[int, int, int]  # vectors that `apply_groups` interleaves, of 4, 8 and 16 bytes
    groups_at_once: int  # of sweeps, in the back-transformation
    reflectors_at_once: int  # of the panels, in the back-transformation
    # The Schur form.
    deflation_window: float  # its order, over the square root of that of the matrix
    longest_chain: int  # in bulges
    # Factoring a panel takes as long as updating this many times its own entries.
    cholesky_panel_cost: float
    lu_panel_cost: float
    # Communication.
    panel_pieces: int  # the messages of a full panel; more leave out more of what is finished
    splits_finished_tiles: bool  # into pieces too, if a solve needs only one triangle of them
    smallest_message: int  # entries; below it, latency outweighs the bytes saved
    exchange_strips: int  # in which a shard is redistributed
    sends_ahead: bool  # whether a panel travels while the one before it is in use
    panel_heights: int  # how many heights a factorisation's messages may have; a loop for each


CPU = Platform(
    band_widths=(48, 32, 16, 8, 4),  # 48 rows are whole tiles of our own product
    delayed_columns=0,  # a panel's own rank of 96 is enough for a CPU's BLAS
    keeps_both_triangles=False,
    largest_leaf=2**14,  # its workspace must be countable in LAPACK's 32-bit integers
    skips_deflated=True,
    lanes=(48, 24, 12),  # three registers of AVX-512
    groups_at_once=1,
    reflectors_at_once=192,
    deflation_window=3.7,
    longest_chain=32,
    cholesky_panel_cost=1.1,
    lu_panel_cost=1.5,
    panel_pieces=16,
    splits_finished_tiles=True,
    smallest_message=2**15,
    exchange_strips=128,  # a strip is copied several times on its way, and should stay in the cache
    sends_ahead=False,  # sending takes a core too, and the second buffer costs 3%
    panel_heights=1,
)

# These follow from the kernels' design and published figures; none is measured.
CUDA = Platform(
    band_widths=(32,),  # a warp
    delayed_columns=512,
    keeps_both_triangles=True,  # A V is then one product, and not one for each step of a staircase
    largest_leaf=1024,  # cuSOLVER can only solve a leaf as a dense matrix
    skips_deflated=False,
    lanes=(32, 32, 32),
    groups_at_once=8,  # the warps of a block
    reflectors_at_once=512,
    deflation_window=1.4,  # all GPUs wait while one core of the host works in it
    longest_chain=128,  # all its bulges move in the same few launches
    cholesky_panel_cost=2,
    lu_panel_cost=6,
    panel_pieces=4,  # each costs a wait of the host
    splits_finished_tiles=False,  # nothing can run beside a collective in a loop of its own
    smallest_message=2**20,
    exchange_strips=32,
    sends_ahead=True,  # collectives have a stream of their own; but see `choice.py`
    panel_heights=16,
)

# For the lax forms on GPUs and TPUs, whose launches grow as the square of the number of panels.
LAX = CUDA._replace(
    band_widths=(64, 32, 16, 8, 4), keeps_both_triangles=False, groups_at_once=1, panel_heights=1
)
