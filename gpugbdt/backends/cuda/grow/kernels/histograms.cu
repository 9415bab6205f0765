// Sums of the channels by node, column and bin, for one window of a level of a dense table.
//
// A block adds rows to 32-bit cells in shared memory, where integer atomics are native, and the rare carry
// goes straight to the 64-bit total. Each piece of a record has its own cells: (bin, channel of the pair,
// 32 banks). A narrow piece fills the banks with copies of its columns. Each lane visits its columns in an
// order of its own, so that a warp always hits 32 different banks.
//
// A block of 1,024 threads leaves each 64 registers, and a spill has cost a fifth of the speed.
#include "growth.cuh"
#include "records.cuh"
#include "gradients.cuh"
#include "../../include/carries.cuh"

constexpr int THREADS = 1024, ROWS_AT_ONCE = THREADS / LANES, FLUSH_COST = 2560;
constexpr int PIECE_CELLS = MAX_BINS * 2 * 32, PIECES = SECOND ? 2 : 1;
#include "schedule.cuh"

// Each nibble of `selector` picks a byte of `low` (0 to 3) or `high` (4 to 7) or, with 8 added, its sign.
// `__byte_perm` lacks the signs.
__device__ __forceinline__ u32 permute_bytes(u32 low, u32 high, u32 selector) {
#ifdef __CUDA_ARCH__
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
#else
  return emulated_prmt(low, high, selector);
#endif
}

// The same address. The compiler would otherwise keep the terms of its sum, and add them up again for each
// row.
template <class T>
__device__ __forceinline__ const T* computed_once(const T* address) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
#endif
  return address;
}

// The same address of shared memory. From sm_90 on, the compiler would otherwise read its base from a special
// register again for each row. It cannot repeat a shuffle, so it keeps the result. All lanes must call this.
__device__ __forceinline__ int* kept_in_register(int* shared) {
#if __CUDA_ARCH__ >= 900
  return (int*)__cvta_shared_to_generic(__shfl_sync(ALL_LANES, (u32)__cvta_generic_to_shared(shared), 0));
#else
  return shared;
#endif
}

// A lane's part of a row.
struct __align__(16) Row {
  u32 words[8];  // the first piece's bins, and then the second's
  int2 pair;
};

// `records` starts at the lane's own first piece.
__device__ __forceinline__ Row load_row(const u8* records, const Stored* gradients, u32 row, int half) {
  const u8* record = records + (u64)row * RECORD;
  const uint4 first = __ldg((const uint4*)record);
  Row loaded = {{first.x, first.y, first.z, first.w}};
  if constexpr (FIRST == 16) {  // otherwise both pieces are in those 16 bytes
    const u8* second = record + (half ? 16 + SECOND : LANES * 16);
    if constexpr (SECOND == 1) loaded.words[4] = __ldg(second);
    if constexpr (SECOND == 2) loaded.words[4] = __ldg((const u16*)second);
    if constexpr (SECOND == 4) loaded.words[4] = __ldg((const u32*)second);
    if constexpr (SECOND == 8) *(uint2*)(loaded.words + 4) = __ldg((const uint2*)second);
    if constexpr (SECOND == 16) *(uint4*)(loaded.words + 4) = __ldg((const uint4*)second);
  }
  loaded.pair = IN_RECORD ? make_int2(first.z, first.w) : load_pair(gradients, row);
  return loaded;
}

// One pair's part of a node's histogram, as one panel of columns sees it.
struct Target {
  longlong2* cells;
  int first_column;
};

// A piece of WIDTH columns. START counts a lane's columns in the piece before it.
template <int WIDTH, int START>
struct Piece {
  static constexpr int WORDS = (WIDTH + 3) / 4, PER_WORD = WIDTH < 4 ? WIDTH : 4, OFFSET = START ? PIECE_CELLS : 0;

  // The column, within the panel, that a bank sums.
  static __device__ __forceinline__ int column_in(u32 bank) {
    return LANES * START + (LANES == 2 ? bank / 16 * WIDTH : 0) + (bank & (WIDTH - 1));
  }

  // At step `s`, a lane adds to bank `turn ^ s`. BOTH is false for the last of an odd number of channels.
  template <bool BOTH>
  static __device__ __forceinline__ void add(const Growth& g, const Row& row, int turn, int* cells,
                                             const Target& target) {
    u32 words[WORDS];
#pragma unroll
    for (int w = 0; w < WORDS; w++) words[w] = row.words[START / 4 + w];
#pragma unroll
    for (int bit = 1; bit < WORDS; bit *= 2) {
#pragma unroll
      for (int w = 0; w < WORDS; w++) {
        if (w & bit) continue;
        const u32 low = words[w], high = words[w | bit];
        words[w] = turn & 4 * bit ? high : low, words[w | bit] = turn & 4 * bit ? low : high;
      }
    }
    const int2 pair = row.pair;
    u32 wrapped = 0;  // a bit for each step and channel
#pragma unroll
    for (int w = 0; w < WORDS; w++) {
      const u32 bank_offsets =
          turn * 0x04040404u ^ (0x0C080400u + w * 0x10101010u);  // in bytes, of four steps
      int old_x[PER_WORD], old_y[PER_WORD];
#pragma unroll
      for (int s = 0; s < PER_WORD; s++) {
        // Byte 0 is the bank's offset and byte 1 the bin. The offset's sign, which is zero, fills the others.
        const u32 at =
            permute_bytes(words[w], bank_offsets, 0xCC04 + s + (((s ^ turn) & (PER_WORD - 1)) << 4));
        int* cell = (int*)((char*)cells + at) + OFFSET;
        if (UNIT_HESSIAN) atomicAdd(cell, 1);
        old_x[s] = UNIT_HESSIAN ? 0 : atomicAdd(cell, pair.x);
        old_y[s] = BOTH ? atomicAdd(cell + 32, pair.y) : 0;
      }
      // With one gradient, `x` is a hessian or a count, and cannot be negative.
      const bool x_wraps = !UNIT_HESSIAN && any_wraps<(GRADIENTS > 1)>(old_x, pair.x);
      if (!(x_wraps | (BOTH && any_wraps<true>(old_y, pair.y)))) continue;
#pragma unroll
      for (int s = 0; s < PER_WORD; s++)
        wrapped |= (u32)(wraps(old_x[s], pair.x) | wraps(old_y[s], pair.y) << 1) << 2 * (4 * w + s);
    }
#pragma unroll 1
    while (wrapped) {
      const u32 bit = 31 - __clz(wrapped), step = bit / 2;
      const int column = target.first_column + column_in(turn ^ step);
      wrapped ^= 1u << bit;
      u32 word = words[0];
#pragma unroll
      for (u32 w = 1; w < WORDS; w++) word = step / 4 == w ? words[w] : word;
      const int bin = word >> 8 * ((step ^ turn) & (PER_WORD - 1)) & 255;
      if (column < g.n_columns)
        atomic_add((i64*)(target.cells + cell_of(g.tile_starts, column, bin)) + bit % 2,
                   carry_of(bit % 2 ? pair.y : pair.x));
    }
  }

  // Adds the piece's cells to the histogram, and zeroes it. A unit of channel `x` is worth `x_unit`.
  static __device__ __forceinline__ void flush(const Growth& g, int* cells, const Target& target,
                                               i64 x_unit) {
    constexpr int COLUMNS = LANES * WIDTH, COPIES = 32 / COLUMNS;
    const int channel = threadIdx.x & 1, place = threadIdx.x / 2 % COLUMNS;
    const int bank = LANES == 2 ? place / WIDTH * 16 + place % WIDTH : place;
    const int column = target.first_column + column_in(bank);
    i64* out =
        column < g.n_columns ? (i64*)(target.cells + cell_of(g.tile_starts, column, 0)) + channel : nullptr;
#pragma unroll 4
    for (int bin = threadIdx.x / (2 * COLUMNS); bin < MAX_BINS; bin += THREADS / (2 * COLUMNS)) {
      i64 sum = 0;
#pragma unroll
      for (int k = 0; k < COPIES; k++) {
        const int copy = (k + 2 * bin + channel) % COPIES;  // neighbours start at different banks
        int& cell = cells[OFFSET + (2 * bin + channel) * 32 + bank + copy * WIDTH];
        sum += cell, cell = 0;
      }
      if (sum && out) atomic_add(out + 2 * TILE * bin, channel ? sum : sum * x_unit);
    }
  }
};

// Loads run ahead of the atomics: bins and gradients by one step, and row numbers by two.
template <bool BOTH>
__device__ __forceinline__ void add_rows(const Growth& g, const u8* records, const Stored* gradients,
                                         RowList rows, u32 begin, u32 end, u32 step, int* cells,
                                         const Target& target) {
  const int lane = threadIdx.x % 32, half = lane % LANES, turn = 16 * half + lane / LANES;
  records = computed_once(records + 16 * half), gradients = computed_once(gradients);
  rows.first = computed_once(rows.first), cells = kept_in_register(cells);
  u32 i = begin + threadIdx.x / LANES, after_next = 0;
  Row next = {};
  if (i < end) next = load_row(records, gradients, rows[i], half);
  if (i + step < end) after_next = rows[i + step];
  // All threads take the same steps, which lets the compiler keep what they share in uniform registers.
#pragma unroll 1
  for (; begin < end; begin += step, i += step) {
    const Row row = next;
    if (i + step < end) next = load_row(records, gradients, after_next, half);
    if (i + 2 * step < end) after_next = rows[i + 2 * step];
    if (i >= end || is_inactive(row.pair)) continue;
    Piece<FIRST, 0>::add<BOTH>(g, row, turn, cells, target);
#if SECOND
    Piece<SECOND, FIRST>::add<BOTH>(g, row, turn, cells, target);
#endif
  }
}

// One block per multiprocessor. A piece takes all of a T4's shared memory, so there may be no static variable.
extern "C" __global__ __launch_bounds__(THREADS, 1) void build_histograms(Growth g, Histograms histograms,
                                                                          int first) {
  extern __shared__ __align__(16) int cells[];
  constexpr int PAIRS = (SUMMED_CHANNELS + 1) / 2;
  if (window_width(g, *g.level, first) <= 0) return;
  // The panels of a wide table's row lie apart, and are too many to stay in L2.
  const Assignment own =
      assign_and_clear(g, first, g.n_panels * PAIRS, g.n_panels == 1, cells, PIECES * PIECE_CELLS);
  const u32 step = own.stride * ROWS_AT_ONCE;
  for_each_stretch(g, first, own, [&](int pass, int slot, u32 begin, u32 end) {
    const Node& node = node_in(g, first, slot);
    const int pair = pass % PAIRS, panel = pass / PAIRS, tree = node.tree;
    const u8* records = records_of(g, tree, panel);
    const Stored* gradients = gradients_of(g, tree, pair);
    const RowList rows(g, node);
    const Target target = {histograms.now + ((i64)slot * PAIRS + pair) * g.n_cells, panel * PANEL_COLUMNS};
    if (SUMMED_CHANNELS % 2 && pair == PAIRS - 1)
      add_rows<false>(g, records, gradients, rows, begin, end, step, cells, target);
    else add_rows<true>(g, records, gradients, rows, begin, end, step, cells, target);
    __syncthreads();
    const i64 x_unit = UNIT_HESSIAN ? g.trees[node_in(g, first, slot).tree].row_hessian : 1;
    Piece<FIRST, 0>::flush(g, cells, target, x_unit);
#if SECOND
    Piece<SECOND, FIRST>::flush(g, cells, target, x_unit);
#endif
    __syncthreads();
  });
}
