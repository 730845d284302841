// The blocks of a network's front, and their gradients. Each column of the result has a `Column`,
// whose parameters are: for COSINE the frequencies, phases and mix; for RAMPS the increments and
// the heights where the pieces begin; for LOOKUP the table.

INLINE const Column& column_at(int number) { return global<const Column>(member.columns)[number]; }

// Where x lies among `entries` of width 1. NaN gives 0, so that an index made from it is safe.
struct Position {
  int entry;
  real along;

  INLINE Position(real x, int entries) {
    const real clipped = x > 0 ? fmin(x, (real)entries) : 0;
    entry = min((int)clipped, entries - 1), along = clipped - entry;
  }
};

// The wave, and its slopes with respect to the frequency and the phase.
struct Wave {
  real results[1][3];

  INLINE Wave(real x, real frequency, real phase) {
    const real in[1][3] = {{x, frequency, phase}};
    wave_formula(0, in, results);
  }
  INLINE real operator[](int i) const { return results[0][i]; }
};

INLINE real embedded(const Column& column, real x) {
  const int kind = column.kind, entries = column.entries;
  if (kind == COPY) return x;
  const real *first = at(column.parameters[0]), *second = at(column.parameters[1]);
  if (kind == LOOKUP) return first[Position(x, entries).entry];
  if (kind == RAMPS) {
    const Position piece(x * entries, entries);
    return second[piece.entry] + piece.along * first[piece.entry];
  }
  const real* mix = at(column.parameters[2]);
  real sum = 0;
  UNROLL_BY(4) for (int w = 0; w < entries; w++) sum += mix[w] * Wave(x, first[w], second[w])[0];
  return sum;
}

// Leaves a tile of the front's result in shared memory, as a product would. left holds the inputs.
template <class T> INLINE int embed(const T& task) {
  const int down = threadIdx.x & (task.rows - 1), end = min(task.columns, task.width - task.column);
  if (task.row + down < step.rows) {
    const real* inputs = at(task.left, task.row + down, 0);
    const int apart = divided(THREADS, task.rows);
    NO_UNROLL for (int j = divided(threadIdx.x, task.rows); j < end; j += apart) {
      const Column& column = column_at(task.column + j);
      shared[down * (task.columns + SUM_PADDING) + j] = embedded(column, inputs[column.source]);
    }
  }
  __syncthreads();
  return 1;
}

// One column's inputs and the gradients of its results, down the batch.
struct Strand {
  const real *inputs, *deltas;
  long long input_stride, delta_stride;

  INLINE real x(int row) const { return inputs[row * input_stride]; }
  INLINE real delta(int row, int further = 0) const { return deltas[row * delta_stride + further]; }
};

// A warp updates one wave of one input, for all `size` columns that it feeds. Lanes are rows.
template <class T>
INLINE void learn_wave(const T& task, const Column& column, const Strand& strand, int w,
                       double& total) {
  constexpr int GROUP = 4;  // Columns whose sums are made in one pass over the rows.
  const int lane = threadIdx.x % 32, size = column.size, count = column.count;
  const long long entries = column.entries;
  real *frequency = at(column.parameters[0] + w), *phase = at(column.parameters[1] + w);
  real* mix = at(column.parameters[2] + w);
  real slopes[2] = {};
  NO_UNROLL for (int k = 0; k < size; k += GROUP) {
    real mixes[GROUP], sums[GROUP] = {};
    UNROLL for (int i = 0; i < GROUP; i++) mixes[i] = k + i < size ? mix[(k + i) * entries] : 0;
    UNROLL_BY(2) for (int row = lane; row < step.rows; row += 32) {
      const Wave wave(strand.x(row), *frequency, *phase);
      real upstream = 0;
      UNROLL for (int i = 0; i < GROUP; i++) {
        const real delta = k + i < size ? strand.delta(row, (k + i) * count) : 0;
        sums[i] += delta * wave[0], upstream += delta * mixes[i];
      }
      slopes[0] += upstream * wave[1], slopes[1] += upstream * wave[2];
    }
    // Lane i takes mix k + i. After the last group, the next two take the frequency and phase.
    real gradient = 0;
    UNROLL for (int i = 0; i < GROUP + 2; i++) {
      const real sum = sum_of_lanes(i < GROUP ? sums[i % GROUP] : slopes[i % GROUP]);
      if (lane == i) gradient = sum;
    }
    const bool mixing = lane < GROUP;
    real* weight = mixing ? mix + (k + lane) * entries : lane == GROUP ? frequency : phase;
    if (mixing ? k + lane < size : lane < GROUP + 2 && k + GROUP >= size)
      update_one(task, weight, gradient, column.factors[mixing ? 2 : lane - GROUP], total);
  }
}

// A warp updates the task's entries, up to `end`, of a column's table or ramp. Lanes are entries.
template <class T>
INLINE void learn_entries(const T& task, const Column& column, const Strand& strand, int end,
                          double& total) {
  const int lane = threadIdx.x % 32, entries = column.entries, n_rows = step.rows;
  const bool ramp = column.kind == RAMPS;
  real height = 0;
  NO_UNROLL for (int base = task.row; base < end; base += 32) {
    const int entry = base + lane;
    real gradient = 0, weight = 0;
    NO_UNROLL for (int top = 0; top < n_rows; top += 32) {
      const int row = min(top + lane, n_rows - 1);
      const Position reach(strand.x(row) * (ramp ? entries : 1), entries);
      const real delta = top + lane < n_rows ? strand.delta(row) : 0;
      // An increment lifts all of the ramp beyond its piece; a table's entry acts alone.
      const real before = ramp ? delta : 0, within = ramp ? delta * reach.along : delta;
      if (!__any_sync(~0u, reach.entry >= base && (ramp || reach.entry < base + 32))) continue;
      UNROLL_BY(8) for (int other = 0; other < 32; other++) {
        const int reached = __shfl_sync(~0u, reach.entry, other);
        const real all = __shfl_sync(~0u, before, other), some = __shfl_sync(~0u, within, other);
        gradient += entry < reached ? all : entry == reached ? some : 0;
      }
    }
    real* const place = at(column.parameters[0] + entry);
    if (entry < end) weight = update_one(task, place, gradient, column.factors[0], total);
    if (!ramp) continue;
    real rise = weight;
    for (int apart = 1; apart < 32; apart *= 2) {
      const real below = __shfl_up_sync(~0u, rise, apart);
      if (lane >= apart) rise += below;
    }
    if (entry + 1 < end) *at(column.parameters[1] + entry + 1) = height + rise;
    height += __shfl_sync(~0u, rise, 31);
  }
}

// The task's columns are the front's, up to `width`, and its rows are their entries. left holds
// the inputs and right the gradient of the front's result.
template <class T> INLINE void learn_front(const T& task, double& total) {
  const int number = task.column + threadIdx.x / 32, end = min(task.row + task.rows, task.height);
  if (number >= task.width) return;
  const Column& column = column_at(number);
  const Strand strand = {at(task.left, 0, column.source), at(task.right, 0, number),
                         task.left.stride, task.right.stride};
  if (column.kind != COSINE) return learn_entries(task, column, strand, end, total);
  NO_UNROLL for (int w = task.row; w < end; w++) learn_wave(task, column, strand, w, total);
}
