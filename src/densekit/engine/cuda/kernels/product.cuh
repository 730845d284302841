// One tile of a matrix product, on tensor cores. The sums are left in shared memory, as one or
// more (rows, columns + SUM_PADDING) parts that `Cursor` adds up. Edges count as zeros.
//
// A warp works in pieces of 16 x 16. Which lane holds which row or term is free to choose, so lane
// 4g + t takes rows (or columns) 2g and 2g + 1, and terms 4t to 4t + 3: neighbours load together.

constexpr int SUM_PADDING = 8;

struct alignas(2 * sizeof(real)) Pair { real values[2]; };
typedef real Piece[2][4];  // A lane's part of one.

// Tensor cores cut a float short, to 11 bits, which would shrink every product. Adding the mean
// loss first, 2^-12 / ln 2 of the value, does nearly as well as rounding, and is much quicker.
INLINE float operand(float x) { return x * 1.000352f; }
INLINE double operand(double x) { return x; }

// A LENGTH x DEPTH slab of one operand in shared memory. It keeps the order that it has in its
// matrix, where the summed axis runs DOWN the rows or along them.
template <int LENGTH, int DEPTH, bool DOWN> struct Slab {
  static constexpr int ROWS = DOWN ? DEPTH : LENGTH, COLUMNS = DOWN ? LENGTH : DEPTH;
  static constexpr int CHUNK = 16 / sizeof(real), ROWS_AT_ONCE = THREADS * CHUNK / COLUMNS;
  static_assert(ROWS % ROWS_AT_ONCE == 0, "Every thread copies as much");

  const real* next;
  int stride, place, rows_left, columns_left, rows_needed, mine;

  // Rows that are read together are shifted into different banks.
  INLINE static int swizzle(int row) {
    return (DOWN ? row / 4 % 4 * 8 : row / 2 % 2 * 16) % COLUMNS;
  }
  INLINE static int index(int row, int column) { return row * COLUMNS + (column ^ swizzle(row)); }

  // The slab starts at `first` of `length`. The warp's pieces start at (`along`, `term`) in it.
  INLINE Slab(Matrix matrix, int first, int length, int depth, int most_depth, int along, int term)
      : stride(matrix.stride), rows_needed(DOWN ? (most_depth + 15) / 16 * 16 : ROWS) {
    const int row = threadIdx.x / (COLUMNS / CHUNK), column = threadIdx.x * CHUNK % COLUMNS;
    next = at(matrix, DOWN ? row : first + row, DOWN ? first + column : column);
    place = index(row, column);
    rows_left = (DOWN ? depth : length - first) - row;
    columns_left = (DOWN ? length - first : depth) - column;
    along += threadIdx.x % 32 / 4 * 2, term += threadIdx.x % 4 * 4;
    mine = DOWN ? index(term, along) : index(along, term);
  }

  INLINE void fetch(real* slab) {
    UNROLL for (int row = 0; row < ROWS; row += ROWS_AT_ONCE)
      if (!FIXED || row < rows_needed)
        copy_async(slab + (place ^ swizzle(row)) + row * COLUMNS, next + (long long)row * stride,
                   row < rows_left && columns_left > 0);
    next += DOWN ? (long long)DEPTH * stride : DEPTH;
    (DOWN ? rows_left : columns_left) -= DEPTH;
  }

  // Reads this lane's part of the piece that lies `along` and `term` further than the warp's first.
  INLINE void read(const real* slab, int along, int term, Piece& piece) const {
    const int row = DOWN ? term : along, column = DOWN ? along : term;
    const real* corner = slab + (mine ^ column % 32) + column / 32 * 32 + row * COLUMNS;
    UNROLL for (int i = 0; i < (DOWN ? 4 : 2); i++) {
      if (DOWN) {
        const Pair pair = *(const Pair*)(corner + i * COLUMNS);
        UNROLL for (int j = 0; j < 2; j++) piece[j][i] = operand(pair.values[j]);
      } else {
        const Quad terms = *(const Quad*)(corner + i * COLUMNS);
        UNROLL for (int j = 0; j < 4; j++) piece[i % 2][j] = operand(terms[j]);
      }
    }
  }
};

INLINE void multiply_pieces(Piece& sums, const Piece& a, const Piece& b, int k) {
  UNROLL for (int n = 0; n < 2; n++)
    multiply_add(sums[n], {a[0][k], a[1][k], a[0][k + 1], a[1][k + 1]}, {b[n][k], b[n][k + 1]});
}

// Returns the number of parts. Of the task's `depth` terms, only the first `depth` are there.
template <bool LEFT_DOWN, bool RIGHT_DOWN, int ROWS, int COLUMNS, int WARP_ROWS, int WARP_COLUMNS,
          int DEPTH, class T>
INLINE int multiply_tile(const T& task, int height, int depth) {
  constexpr int ACROSS = COLUMNS / WARP_COLUMNS, PLACES = ROWS / WARP_ROWS * ACROSS;
  constexpr int PARTS = WARPS / PLACES, M = WARP_ROWS / 16, N = WARP_COLUMNS / 16;
  constexpr int STAGE = (ROWS + COLUMNS) * DEPTH, ROOM = SHARED_BYTES / sizeof(real);
  constexpr int STAGES = ROOM / STAGE < 4 ? ROOM / STAGE : 4, SUM_STRIDE = COLUMNS + SUM_PADDING;
  static_assert(STAGES > 1 && PARTS * ROWS * SUM_STRIDE <= ROOM && DEPTH % (16 * PARTS) == 0, "");

  const int warp = threadIdx.x / 32 % WARPS, part = warp / PLACES;
  const int top = warp % PLACES / ACROSS * WARP_ROWS, side = warp % ACROSS * WARP_COLUMNS;
  Slab<ROWS, DEPTH, LEFT_DOWN> left(task.left, task.row, height, depth, task.depth, top, 16 * part);
  Slab<COLUMNS, DEPTH, RIGHT_DOWN> right(task.right, task.column, task.width, depth, task.depth,
                                         side, 16 * part);
  Piece sums[M][N] = {};

  // The copies run STAGES - 1 slabs ahead of the arithmetic.
  const int n_slabs = (task.depth + DEPTH - 1) / DEPTH;
  auto fetch = [&](unsigned slab) {
    if (slab < n_slabs) {
      left.fetch(shared + slab % STAGES * STAGE);
      right.fetch(shared + slab % STAGES * STAGE + ROWS * DEPTH);
    }
    end_copy_group();
  };
  UNROLL_BY((FIXED ? STAGES : 1)) for (int slab = 0; slab < STAGES - 1; slab++) fetch(slab);
  // Unrolling a large tile costs more in fetching instructions than it saves.
  constexpr int SLABS_UNROLLED = M * N == 1 ? 4 : M * N <= 4 ? 2 : 1;
  UNROLL_BY((FIXED ? SLABS_UNROLLED : 1)) for (unsigned slab = 0; slab < n_slabs; slab++) {
    await_copy_groups<STAGES - 2>();
    __syncthreads();
    const real* stage = shared + slab % STAGES * STAGE;
    UNROLL for (int term = 0; term < DEPTH; term += 16 * PARTS) {
      const bool any = !FIXED || task.depth >= DEPTH || term + 16 * part < task.depth;
      Piece a[M], b;
      if (any) {
        UNROLL for (int m = 0; m < M; m++) left.read(stage, 16 * m, term, a[m]);
        UNROLL for (int n = 0; n < N; n++) {
          right.read(stage + ROWS * DEPTH, 16 * n, term, b);
          UNROLL for (int k = 0; k < 4; k += 2)
            UNROLL for (int m = 0; m < M; m++) multiply_pieces(sums[m][n], a[m], b, k);
        }
      }
      if (term == 0) n_slabs < STAGES ? end_copy_group() : fetch(slab + STAGES - 1);
    }
  }
  __syncthreads();
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  real* corner = shared + (part * ROWS + top + 2 * g) * SUM_STRIDE + side + 4 * t;
  UNROLL for (int m = 0; m < M; m++)
    UNROLL for (int n = 0; n < N; n++)
      UNROLL for (int i = 0; i < 2; i++) {
        const auto& c = sums[m][n];
        quad(corner + (16 * m + i) * SUM_STRIDE + 16 * n) =
            Quad{c[0][2 * i], c[1][2 * i], c[0][2 * i + 1], c[1][2 * i + 1]};
      }
  __syncthreads();
  return PARTS;
}

template <bool LEFT_DOWN, bool RIGHT_DOWN, class T>
INLINE int multiply(const T& task, int height, int depth) {
#define TILE_CASE(NUMBER, ...) \
  WHEN(tile, NUMBER) \
    return multiply_tile<LEFT_DOWN, RIGHT_DOWN, __VA_ARGS__>(task, height, depth);
  FOR_EACH_TILE(TILE_CASE)
  return 0;
}
