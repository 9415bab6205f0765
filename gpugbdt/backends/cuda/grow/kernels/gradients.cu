// Scores to integer gradients, as formulas/quantise.py defines them.
//
// Their scales follow from all rows, but are powers of two that seldom change from one tree to the next.
// So `quantise` guesses that they have not, and `settle` checks. A second attempt has the right wide scales,
// and a third the right narrowing too. An attempt at a tree that is settled does nothing.
#include "growth.cuh"
#include "gradients.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32;
// As many as leave it enough registers.
constexpr int RESIDENT_BLOCKS = GRADIENTS > 1 ? 1 : LONG_FORMULA ? 2 : SAMPLED ? 3 : 4;

// What an attempt reduces: two maxima, and then sums. Doubles that are not negative order like their bits.
enum { PEAKS = 0, MAGNITUDES = 2, ACTIVE_ROWS = 4, SUMS = 5, TOTALS = SUMS + 1 + GRADIENTS };
static_assert(sizeof(Tree::totals) == 8 * TOTALS, "pool.py must agree");

// Completes a tree's root if the guess was right, and otherwise prepares another attempt.
__device__ __forceinline__ void settle_tree(const Growth& g, int t) {
  Tree& tree = g.trees[t];
  Scales& guess = g.scales[t];
  i64 totals[TOTALS];
#pragma unroll
  for (int i = 0; i < TOTALS; i++)
    totals[i] = ((volatile i64*)tree.totals)[i];  // not from this block's cache
  bool right = true;
#pragma unroll
  for (int c = 0; c < 2; c++) {
    const double wide = formulas::wide_scale(__longlong_as_double(totals[PEAKS + c]));
    // Under another wide scale, the sum can only be estimated.
    i64 sum = totals[MAGNITUDES + c];
    if (wide != guess.wide[c]) sum = (i64)fmin(sum * (wide / guess.wide[c]), 0x1p62);
    const double narrow = formulas::narrowing(sum, totals[ACTIVE_ROWS] * (c == GRADIENT ? GRADIENTS : 1));
    right &= wide == guess.wide[c] && narrow == guess.narrow[c];
    guess.wide[c] = wide, guess.narrow[c] = narrow, tree.units[c] = 1.0 / (wide * narrow);
  }
  tree.l1 = g.l1 / tree.units[GRADIENT];
  Node& root = g.nodes[t];
  root.upper = g.max_weight / tree.units[GRADIENT], root.lower = -root.upper;
#pragma unroll
  for (int c = 0; c < COUNT; c++) root.sums[c] = totals[SUMS + c];
  root.sums[COUNT] = g.counted ? totals[ACTIVE_ROWS] : 0;
  if (UNIT_HESSIAN) tree.row_hessian = totals[SUMS + HESSIAN] / max(totals[ACTIVE_ROWS], 1LL);
#pragma unroll
  for (int i = MAGNITUDES; i < TOTALS; i++) tree.totals[i] = 0;
  tree.blocks_done = 0, tree.settled = right, tree.attempts++;
}

struct RowValues {
  double target[GRADIENTS], score[GRADIENTS], extra, weight;
};

// One tree's rows of the inputs.
struct Outputs {
  const double *target[GRADIENTS], *score[GRADIENTS];
  double parameter[GRADIENTS];
};

// Stores a row's channels, and adds them to the totals. Returns whether any is not zero.
__device__ __forceinline__ bool quantise_row(const Growth& g, const RowValues& in, const Outputs& outputs,
                                             const Scales& guess, u32 row, i64 (&totals)[TOTALS]) {
  int values[CHANNELS + 1] = {}, any = 0;
  double hessian;
#pragma unroll
  for (int d = 0; d < GRADIENTS; d++) {
    const auto [plain_g, plain_h] =
        formulas::derivatives(in.target[d], in.score[d], in.extra, outputs.parameter[d]);
    const auto [weighted_g, weighted_h] = formulas::weighted(plain_g, plain_h, in.target[d], in.weight);
    if (d == 0) hessian = weighted_h;
    const auto [wide_g, wide_h] =
        formulas::widened(weighted_g, hessian, guess.wide[GRADIENT], guess.wide[HESSIAN]);
    totals[PEAKS + GRADIENT] = max(totals[PEAKS + GRADIENT], __double_as_longlong(fabs(weighted_g)));
    totals[MAGNITUDES + GRADIENT] += magnitude(wide_g);
    values[GRADIENT + d] = formulas::narrowed(wide_g, guess.narrow[GRADIENT], false);
    if (d) continue;
    totals[PEAKS + HESSIAN] = max(totals[PEAKS + HESSIAN], __double_as_longlong(hessian));
    totals[MAGNITUDES + HESSIAN] += wide_h;
    values[HESSIAN] = formulas::narrowed(wide_h, guess.narrow[HESSIAN], true);
  }
  totals[ACTIVE_ROWS] += values[HESSIAN] > 0;
  values[COUNT] = g.counted && values[HESSIAN] > 0;
#pragma unroll
  for (int c = 0; c < COUNT; c++) totals[SUMS + c] += values[c], any |= values[c];
#pragma unroll
  for (int c = 0; c < CHANNELS; c += 2)
    if (c < COUNT || g.counted) store_pair(g, blockIdx.y, c / 2, row, values[c], values[c + 1]);
  return any;
}

// The grid's y is the tree. If it `settles`, the last of a tree's blocks to finish does that.
extern "C" __global__ __launch_bounds__(THREADS, RESIDENT_BLOCKS) void quantise(Growth g, int settles) {
  __shared__ i64 of_warp[WARPS][TOTALS];
  const int t = blockIdx.y;
  Tree& tree = g.trees[t];
  if (tree.settled) return;
  const u32 n = g.level->training_rows;
  const RowInputs in = *g.inputs;
  const Scales guess = g.scales[t];
  const i64 row_key = tree.row_key;
  Outputs outputs;
#pragma unroll
  for (int d = 0; d < GRADIENTS; d++) {
    outputs.target[d] = &in.target(tree.target_row[d], 0), outputs.score[d] = &in.score(tree.score_row[d], 0);
    outputs.parameter[d] = tree.parameter[d];
  }
  u32* active = g.active + t * (g.padded_rows / 32);
  i64 totals[TOTALS] = {};
  for (u32 base = blockIdx.x * THREADS * ROWS; base < n; base += gridDim.x * THREADS * ROWS) {
    RowValues values[ROWS];  // all are loaded before any is used
#pragma unroll
    for (int j = 0; j < ROWS; j++) {
      const u32 row = min(base + j * THREADS + threadIdx.x, n - 1);
#pragma unroll
      for (int d = 0; d < GRADIENTS; d++)
        values[j].target[d] = __ldg(outputs.target[d] + row),
        values[j].score[d] = __ldg(outputs.score[d] + row);
      values[j].extra = in.extra ? __ldg(in.extra + row) : 0.0;
      values[j].weight = WEIGHTED ? __ldg(in.weight + row) : 1.0;
    }
#pragma unroll
    for (int j = 0; j < ROWS; j++) {
      const u32 row = base + j * THREADS + threadIdx.x;
      bool adds = false;
      if (row < n) {
        if (SAMPLED)
          values[j].weight *= formulas::times_drawn(row_key, in.numbers ? in.numbers[row] : row, g.subsample,
                                                    !UNIT_HESSIAN && g.bootstrap);
        adds = quantise_row(g, values[j], outputs, guess, row, totals);
      }
      const u32 word = __ballot_sync(ALL_LANES, adds);
      if (row % 32 == 0 && row < n) active[row / 32] = word;
    }
  }

#pragma unroll
  for (int i = 0; i < TOTALS; i++) {
    const i64 total = i < MAGNITUDES ? warp_max(totals[i]) : warp_sum(totals[i]);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32][i] = total;
  }
  __syncthreads();
  if (const int i = threadIdx.x; i < TOTALS) {
    i64 total = 0;
    for (int warp = 0; warp < WARPS; warp++)
      total = i < MAGNITUDES ? max(total, of_warp[warp][i]) : total + of_warp[warp][i];
    if (i < MAGNITUDES) atomicMax((u64*)tree.totals + i, (u64)total);
    else atomic_add(tree.totals + i, total);
    __threadfence();
  }
  __syncthreads();
  if (!settles || threadIdx.x || atomicAdd(&tree.blocks_done, 1) != (int)gridDim.x - 1) return;
  __threadfence();
  settle_tree(g, t);
}

// For shards, which add up their totals first.
extern "C" __global__ __launch_bounds__(128) void settle(Growth g, int n_trees) {
  FOR_EACH(t, n_trees)
    if (!g.trees[t].settled) settle_tree(g, t);
}
