// What the kernels that grow trees share. Level, Tree, Node and Candidate come from pool.py.

constexpr int HESSIAN = 0, GRADIENT = 1, COUNT = GRADIENTS + 1, CHANNELS = GRADIENTS + 2;
constexpr int TILE = 8;  // columns that lie side by side in a histogram, and are searched together
constexpr int MAX_BINS = 256;

// As in backends/growth.py. It lies in the pool, so a graph need not change when these arrays do.
struct RowInputs {
  Strided<const double> target;
  Strided<const double> score;
  const double* extra;
  const double* weight;
  const int* numbers;
};

// A tree's `wide_scale` and `narrowing`, for HESSIAN and GRADIENT.
struct Scales {
  double wide[2], narrow[2];
};

// A workspace's memory and rules. It stays the same from tree to tree, so a graph can hold it.
struct Growth {
  Level* level;
  const RowInputs* inputs;
  Tree* trees;
  Node* nodes;
  Scales* scales;  // (trees,): they outlast a batch, as the guess for the next

  // The table is dense, or else CSR.
  i64 n_rows;
  int n_features;
  const u8* columns;  // (features, rows)
  const i64* row_starts;
  const int* entry_features;
  const u8* entry_bins;
  const u8* zero_bins;
  const bool* categorical;
  const u8* typical;  // each feature's bin for missing values that a node has not seen

  // Histograms are built from a row-major copy: see records.cuh. Their columns are the features or, if
  // `records_per_tree`, those that the tree sampled, in the order of their ranks.
  u8* records;  // (trees or 1, panels, rows, RECORD)
  int n_columns;
  int n_panels;
  int records_per_tree;
  const int* ranked_features;  // (trees, features_per_tree)

  // Channels go in pairs. A node's histogram is (pairs, cells), and its cells are (tile, bin, column).
  int n_tiles;
  const i64* tile_starts;  // (tiles + 1,): a running sum of each tile's most bins
  int n_pairs;
  i64 n_cells;
  int slots;  // the nodes in a window

  i64 padded_rows;        // a multiple of 32
  void* gradients;        // see gradients.cuh
  u32* active;            // (trees, padded_rows / 32): a bit for each training row that adds to histograms
  int* row_lists;         // (trees, rows)
  void* positions;        // (trees, padded_rows): each row's node, down to the last level but one
  Candidate* candidates;  // (slots, tiles + categorical features)
  const int* categorical_features;
  int n_categorical;

  int counted;
  int bounded;
  int bootstrap;
  i64 max_leaves;
  double min_child_weight;
  double min_rows;
  double l1;
  double l2;
  double category_l2;
  double min_gain;
  double learning_rate;
  double max_weight;
  double max_value;
  double subsample;
  int features_per_tree;
  int features_per_node;
  const int* ranks;  // (trees, features)
  const i64* strides;
  int n_strides;
  const i8* monotone;
  const i64* interactions;  // (features, interaction_words)
  int interaction_words;
};

// The histograms of this level's window and of the level above: (slots, pairs, cells) each.
struct Histograms {
  longlong2* now;
  const longlong2* above;
};

// The node in a slot of the window that starts at the level's `first`.
__device__ __forceinline__ Node& node_in(const Growth& g, int first, int slot) {
  return g.nodes[g.level->first + first + slot];
}

// The feature in a column of a tree's histograms, or -1 for padding.
__device__ __forceinline__ int feature_in(const Growth& g, int tree, int column) {
  if (column >= g.n_columns) return -1;
  return g.records_per_tree ? g.ranked_features[(i64)tree * g.features_per_tree + column] : column;
}

// A column's cell for a bin, within one pair's part of a histogram.
__device__ __forceinline__ i64 cell_of(const i64* tile_starts, u32 column, int bin) {
  return (__ldg(tile_starts + column / TILE) + bin) * TILE + column % TILE;
}

// How many nodes a level has from its `first` on, up to a window's worth. It may be negative.
__device__ __forceinline__ int window_width(const Growth& g, const Level& level, int first) {
  return min(level.end - level.first - first, g.slots);
}

// Whether a node's rows are listed and its histogram is built from them, rather than by subtraction.
__device__ __forceinline__ bool is_built(const Level& level, const Node& node) {
  return node.lighter || !level.subtracts;
}

__device__ __forceinline__ bool is_right_lighter(const Node& parent) {
  return 2 * parent.left_sums[HESSIAN] > parent.sums[HESSIAN];
}

// The slot of a window's `i`th built node. A level that subtracts is one window of siblings.
__device__ __forceinline__ int built_slot(const Growth& g, const Level& level, int i) {
  return level.subtracts ? 2 * i + g.nodes[level.first + 2 * i + 1].lighter : i;
}

__device__ __forceinline__ int first_listed(const Node& node) {
  return node.is_right ? node.end - node.listed : node.begin;
}

// Zeroes the histograms of a window that will be built from rows. All blocks along x and y share the work.
__device__ __forceinline__ void clear_window(const Growth& g, const Level& level, longlong2* histograms,
                                             int first) {
  const i64 size = g.n_pairs * g.n_cells;
  const u32 pieces = (size + blockDim.x - 1) / blockDim.x;
  const u32 built = max(window_width(g, level, first), 0) >> level.subtracts;
  for (u32 i = blockIdx.y * gridDim.x + blockIdx.x; i < built * pieces; i += gridDim.x * gridDim.y) {
    const i64 cell = (i64)(i % pieces) * blockDim.x + threadIdx.x;
    if (cell < size) histograms[built_slot(g, level, i / pieces) * size + cell] = make_longlong2(0, 0);
  }
}
