"""The steps of a level, each in one native call, and one call for all the steps of a batch. On a small table,
the Python between kernels would take as long as they do, and no thread can share it.

A step gets a `State` with the workspace's own as `work`, the thread pool's `leader`, and its jobs' addresses.
"""

from __future__ import annotations

from ..runtime.compiling import State, inlined, serial_kernel
from ..runtime.thread_pool import run_job, run_serial
from . import nodes, search


@inlined
def _next_window(w: State, size: int) -> None:
    """A level's first window, too, starts where the last one ended."""
    w.window_start = w.window_end
    w.window_end = min(w.window_start + size, w.level_end)
    w.n_families = (w.window_end - w.window_start) // (2 if w.depth else 1)


@serial_kernel
def open_window(s: State) -> int:
    _next_window(s.work, s.nodes_at_once)
    return 0


@serial_kernel
def schedule_window(s: State) -> int:
    """Opens it too. Returns how many parts of nodes the threads are to share."""
    w = s.work
    _next_window(w, s.nodes_at_once)
    w.n_parts = search.schedule(w)
    return w.n_parts


@serial_kernel
def find_splits(s: State) -> int:
    w = s.work
    w.n_tasks = min(w.n_families * w.table.n_tiles, 128 * w.threads)
    for again in range(2):
        w.looking_again = again
        run_job(s.leader, s.search, w.n_tasks, False)
        if not nodes.choose(w):
            break
    w.looking_again = 0
    return 0


@serial_kernel
def expand(s: State) -> int:
    """Returns the new level's width."""
    w = s.work
    w.pool_size = nodes.expand(w)
    return w.pool_size - w.level_end


@serial_kernel
def route(s: State) -> int:
    w = s.work
    run_job(s.leader, s.partition, w.n_trees * w.n_chunks, w.n_trees * w.table.n_rows < s.small_job)
    w.level_start, w.level_end, w.routed = w.level_end, w.pool_size, w.pool_size
    w.depth += 1
    return 0


@serial_kernel
def grow(s: State) -> int:
    """`start` and the grower's loop. Returns 1 if the pool needs room, and then goes on at the next call.

    It calls the other kernels by their addresses, so their code is compiled only once.
    """
    w, leader = s.work, s.leader
    if not w.pool_size:
        w.pool_size = w.routed = w.level_end = w.n_trees
        w.level_start = w.window_end = w.depth = 0
        tasks, alone, unsettled = w.n_trees * w.n_chunks, w.n_trees * w.table.n_rows < s.small_job, 1
        while unsettled:
            run_job(leader, s.widen, tasks, alone)
            unsettled = run_serial(s.settle_scales)
        run_job(leader, s.narrow, tasks, alone)
        run_serial(s.init_roots)
    while w.depth < w.params.max_depth:
        if len(w.nodes) < w.pool_size + 2 * (w.level_end - w.level_start):
            return 1
        while w.window_end < w.level_end:
            if run_serial(s.schedule_window):
                run_job(leader, s.build_shared, w.n_parts * w.table.n_tiles, w.threads < 2)
            run_serial(s.find_splits)
        if w.params.max_leaves:
            run_serial(s.pick_winners)
        if not run_serial(s.expand) or w.depth + 1 == w.params.max_depth:
            break
        run_serial(s.route)
    return run_serial(s.finish)
