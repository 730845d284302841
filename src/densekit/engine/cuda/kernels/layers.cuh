// The passes through a layer: a product, and the element-wise work that follows it.

// The same hash as the processor's, so that a seed drops the same units on both.
INLINE unsigned scrambled(unsigned x) {
  x = (x ^ (x >> 16)) * 0x21F0AAADu;
  return (x ^ (x >> 15)) * 0x735A2D97u;
}

// out, slope, extra = formula(sums + bias, parameter, keep). A `salt` turns dropout on.
template <class T, class Sums> INLINE void activate(const T& task, Sums make_sums) {
  const Cursor<T> cursor(task, step.rows);
  Quad bias = {}, parameter = {};
  if (cursor.row < cursor.end) {
    bias = load_if_any(task.bias, 0, cursor.column);
    parameter = load_if_any(task.parameter, 0, cursor.column);
  }
  const int parts = make_sums();
  real kept = 1;
  unsigned threshold = 0, units[4] = {};
  if (task.salt) {
    kept = 1 / (1 - (real)step.dropout), threshold = step.dropout * (1 << 24);
    const unsigned seed = scrambled(step.seed + task.salt * 0x3C6EF372u);
    UNROLL for (int i = 0; i < 4; i++) units[i] = scrambled(cursor.column + i + seed);
  }
  UNROLL_BY((FIXED ? 2 : 1)) for (int turn = 0; turn < cursor.turns; turn++) {
    const int row = cursor.row + turn * cursor.apart;
    if (row >= cursor.end) continue;
    const Quad sums = cursor.sum(row, parts);
    real in[4][3], out[4][3] = {};
    UNROLL for (int i = 0; i < 4; i++) {
      const bool dropped = threshold && scrambled(units[i] + row * 0x61C88647u) >> 8 < threshold;
      in[i][0] = sums[i] + bias[i], in[i][1] = parameter[i], in[i][2] = dropped ? 0 : kept;
    }
    map_formula(task.formula, in, out);
    UNROLL for (int j = 0; j < 3; j++) {
      const Matrix matrix = j == 0 ? task.out : j == 1 ? task.slope : task.extra;
      if (!matrix.stride) break;
      const Quad results = {out[0][j], out[1][j], out[2][j], out[3][j]};
      store(at(matrix, row, cursor.column), results, cursor.column, task.width);
    }
  }
}

// What the forward pass kept of four results.
struct Saved { Quad slope, extra; };

template <class T> INLINE Saved saved_at(const T& task, int row, int column) {
  return {quad(at(task.slope, row, column)), load_if_any(task.extra, row, column)};
}

// The chain rule, given the gradient of a result: out = gradient formula(slope); extra *= gradient.
template <class T>
INLINE void carry_back(const T& task, int row, int column, Quad gradient, Saved saved) {
  real in[4][1], slopes[4][1];
  UNROLL for (int i = 0; i < 4; i++) in[i][0] = saved.slope[i];
  slope_formula(task.formula, in, slopes);
  UNROLL for (int i = 0; i < 4; i++) saved.extra[i] *= gradient[i], gradient[i] *= slopes[i][0];
  store(at(task.out, row, column), gradient, column, task.width);
  if (task.extra.stride) store(at(task.extra, row, column), saved.extra, column, task.width);
}

// The gradient is left right'.
template <class T> INLINE void backward(const T& task) {
  const Cursor<T> cursor(task, step.rows);
  cursor.finish_product(
      [&] { return multiply<false, false>(task, step.rows, task.depth); },
      [&](int row) { return saved_at(task, row, cursor.column); },
      [&](int row, Quad sums, Saved saved) { carry_back(task, row, cursor.column, sums, saved); });
}
