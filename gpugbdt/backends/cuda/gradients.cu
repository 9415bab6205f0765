// Scores to integer gradients, as formulas/quantise.py defines them.
//
// Their scales follow from all rows, but are powers of two that seldom change from one tree to the next.
// So `quantise` guesses that they have not, and `settle` checks. A second attempt has the right wide scales,
// and a third the right narrowing too. An attempt at a tree that is settled does nothing.
#include "growth.cuh"

struct Derivatives {
  double hessian, gradient[GRADIENTS];
};

__device__ __forceinline__ Derivatives derivatives_of(const Growth& g, const RowInputs& in, const Tree& tree,
                                                      i64 row) {
  double weight = in.weight ? in.weight[row] : 1.0;
  if (g.sampled)
    weight *= formulas::times_drawn(tree.row_key, in.numbers ? in.numbers[row] : row, g.subsample, g.bootstrap);
  const double shared = in.shared ? in.shared[row] : 0.0;
  Derivatives result;
#pragma unroll
  for (int d = 0; d < GRADIENTS; d++) {
    const double target = in.target(tree.target_row[d], row);
    const auto [gradient, hessian] =
        formulas::derivatives(target, in.score(tree.score_row[d], row), shared, tree.parameter[d]);
    const auto [weighted_gradient, weighted_hessian] = formulas::weighted(gradient, hessian, target, weight);
    result.gradient[d] = weighted_gradient;
    if (d == 0) result.hessian = weighted_hessian;
  }
  return result;
}

// These two take one atomic per block, since all blocks aim at one address.
__device__ __forceinline__ void add_block_total(i64* address, i64 value) {
  i64 total;
  block_sum_before(value, total);
  if (threadIdx.x == 0 && total) atomic_add(address, total);
}

__device__ __forceinline__ void raise_peaks(double* peaks, const u64 (&own)[2]) {
  __shared__ u64 of_warp[2][32];
#pragma unroll
  for (int c = 0; c < 2; c++) {
    const u64 peak = warp_max(own[c]);
    if ((threadIdx.x & 31) == 0) of_warp[c][threadIdx.x >> 5] = peak;
  }
  __syncthreads();
  if (threadIdx.x >= 2) return;
  u64 peak = 0;
  for (int warp = 0; warp < (int)(blockDim.x >> 5); warp++) peak = max(peak, of_warp[threadIdx.x][warp]);
  atomicMax((u64*)peaks + threadIdx.x, peak);
}

// Also puts every row in its root. The grid's y is the tree.
extern "C" __global__ __launch_bounds__(256) void quantise(Growth g) {
  const int t = blockIdx.y, n = g.level->training_rows;
  if (g.trees[t].settled) return;
  const RowInputs in = *g.inputs;
  const Scales guess = g.scales[t];
  Tree& tree = g.trees[t];
  u64 peaks[2] = {};  // doubles that are not negative order like their bits
  i64 magnitudes[2] = {}, sums[CHANNELS] = {};
  int active = 0, inactive = 0;
  FOR_EACH(row, g.n_rows) {
    set_position(g, t, row, t);
    if (row >= n) continue;
    const Derivatives found = derivatives_of(g, in, tree, row);
    int values[CHANNELS + 1] = {};
    peaks[HESSIAN] = max(peaks[HESSIAN], (u64)__double_as_longlong(found.hessian));
#pragma unroll
    for (int d = 0; d < GRADIENTS; d++) {
      peaks[GRADIENT] = max(peaks[GRADIENT], (u64)__double_as_longlong(fabs(found.gradient[d])));
      const auto [gradient, hessian] =
          formulas::widened(found.gradient[d], found.hessian, guess.wide[GRADIENT], guess.wide[HESSIAN]);
      magnitudes[GRADIENT] += magnitude(gradient);
      values[GRADIENT + d] = formulas::narrowed(gradient, guess.narrow[GRADIENT], false);
      if (d) continue;
      magnitudes[HESSIAN] += hessian;
      values[HESSIAN] = formulas::narrowed(hessian, guess.narrow[HESSIAN], true);
    }
    active += values[HESSIAN] > 0, inactive += values[HESSIAN] <= 0;
    values[COUNT] = g.counted && values[HESSIAN] > 0;
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) sums[c] += values[c];
#pragma unroll
    for (int c = 0; c < CHANNELS; c += 2)
      if (c / 2 < g.n_pairs)
        g.pairs[((i64)t * g.n_pairs + c / 2) * g.n_rows + row] = make_int2(values[c], values[c + 1]);
  }
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) add_block_total(tree.sums + c, sums[c]);
  add_block_total(tree.magnitudes + HESSIAN, magnitudes[HESSIAN]);
  add_block_total(tree.magnitudes + GRADIENT, magnitudes[GRADIENT]);
  add_block_total(&tree.active_rows, active);
  add_block_total(&tree.inactive_rows, inactive);
  raise_peaks(tree.peaks, peaks);
}

// A thread per tree completes its root if the guess was right, and otherwise prepares another attempt.
extern "C" __global__ __launch_bounds__(128) void settle(Growth g, int n_trees) {
  FOR_EACH(t, n_trees) {
    Tree& tree = g.trees[t];
    if (tree.settled) continue;
    Scales& guess = g.scales[t];
    bool right = true;
    for (int c = 0; c < 2; c++) {
      const double wide = formulas::wide_scale(tree.peaks[c]);
      // Under another wide scale, the sum can only be estimated.
      const i64 sum = wide == guess.wide[c] ? tree.magnitudes[c]
                                            : (i64)fmin(tree.magnitudes[c] * (wide / guess.wide[c]), 0x1p62);
      const double narrow = formulas::narrowing(sum, tree.active_rows * (c == GRADIENT ? GRADIENTS : 1));
      right &= wide == guess.wide[c] && narrow == guess.narrow[c];
      guess.wide[c] = wide, guess.narrow[c] = narrow, tree.units[c] = 1.0 / (wide * narrow);
    }
    Node& root = g.nodes[t];
    root.upper = g.max_weight / tree.units[GRADIENT], root.lower = -root.upper;
    for (int c = 0; c < CHANNELS; c++) root.sums[c] = tree.sums[c], tree.sums[c] = 0;
    tree.magnitudes[HESSIAN] = tree.magnitudes[GRADIENT] = tree.active_rows = 0;
    tree.settled = right, tree.attempts++;
  }
}
