// The two ends of a step: fetching a batch, and its loss. Here `lanes` threads share a row.

// A permutation of 0 ... count - 1, chosen by `key`: a Feistel network on the fewest bits that will
// do, repeated until it lands in range.
INLINE long long shuffled(long long position, long long count, unsigned long long key) {
  const int bits = 64 - __clzll(count - 1), low_bits = bits / 2;
  do {
    unsigned high = position >> low_bits, low = position & ((1u << low_bits) - 1);
    UNROLL for (int round = 0; round < 3; round++) {
      high ^= scrambled(low + (unsigned)key + round * 0x9E3779B9u) >> (32 - (bits - low_bits));
      low ^= scrambled(high + (unsigned)(key >> 32) + round * 0x9E3779B9u) >> (32 - low_bits);
    }
    position = (long long)high << low_bits | low;
  } while (position >= count);
  return position;
}

// Four values from `column` of a row that has no padding.
INLINE Quad four_of(const real* row, int column, int width) {
  if (width % 4 == 0) return column < width ? *(const Quad*)(row + column) : Quad{};
  Quad values;
  UNROLL for (int i = 0; i < 4; i++) values[i] = column + i < width ? row[column + i] : 0;
  return values;
}

// Copies rows of the next step's batch: `depth` inputs to out, `width` targets to extra and the
// weight to bias. An input that is not finite makes `total` NaN.
template <class T> INLINE void gather(const T& task, double& total) {
  if (step_number + 1 == member.n_steps) return;
  const Step* coming = global<const Step>(member.steps) + step_number + 1;
  const int lanes = task.lanes, lane = threadIdx.x & (lanes - 1);
  const int row = task.row + divided(threadIdx.x, lanes), depth = task.depth, width = task.width;
  const bool inside = row < coming->rows, sparse = member.sparse_starts;
  const real* values = global<const real>(member.inputs);
  real* const inputs = at(task.out, row, 0, 1);
  long long source = coming->start + row;
  if (inside) {
    if (coming->shuffle) source = shuffled(source, member.order_size, coming->shuffle);
    source = global<const long long>(member.order)[source];
    const real* given = global<const real>(member.targets) + source * member.n_targets;
    const real label = given[0];
    const real weight = member.weights ? global<const real>(member.weights)[source] : 1;
    const bool numbered = member.n_targets != width;
    real poison = 0;
    NO_UNROLL for (int first = 4 * lane; first < max(depth, width); first += 16 * lanes) {
      Quad x[4], y[4];
      UNROLL for (int i = 0; i < 4; i++) {
        const int column = first + 4 * i * lanes;
        x[i] = sparse ? Quad{} : four_of(values + source * depth, column, depth);
        y[i] = numbered ? Quad{} : four_of(given, column, width);
      }
      UNROLL for (int i = 0; i < 4; i++) {
        const int column = first + 4 * i * lanes;
        UNROLL for (int j = 0; j < 4; j++) {
          poison += x[i][j] - x[i][j];
          if (numbered) y[i][j] = label == column + j;
        }
        if (column < depth) store_four(inputs + column, x[i].values);
        if (column < width) store_four(at(task.extra, row, column, 1), y[i].values);
      }
    }
    total += poison;
    if (lane == 0) *at(task.bias, row, 0, 1) = weight;
  }
  if (!sparse) return;
  __syncthreads();
  if (!inside) return;
  const long long* starts = global<const long long>(member.sparse_starts) + source;
  for (long long i = starts[0] + lane; i < starts[1]; i += lanes)
    inputs[global<const int>(member.sparse_columns)[i]] = values[i];
}

// Adds the loss of the outputs in left to `total`, given targets in right and weights in bias.
// If there is an out, the loss's gradient is carried back to it.
template <class T> INLINE void score(const T& task, double& total) {
  const int lanes = task.lanes, first = 4 * (threadIdx.x & (lanes - 1)), width = task.width;
  const int end = min(task.row + task.rows, (int)step.rows);
  NO_UNROLL for (int top = task.row; top < end; top += divided(THREADS, lanes)) {
    const int row = top + divided(threadIdx.x, lanes), last = row < end ? width : 0;
    real* const outputs = at(task.left, row, 0);
    real largest = 0, log_sum = 0;
    if (task.normalised) {
      largest = last ? outputs[0] : 0;
      for (int j = first / 4; j < last; j += lanes) largest = fmax(largest, outputs[j]);
      largest = largest_of_lanes(largest, lanes);
      for (int j = first / 4; j < last; j += lanes) log_sum += exp(outputs[j] - largest);
      log_sum = log(sum_of_lanes(log_sum, lanes));
    }
    NO_UNROLL for (int column = first; column < last; column += 4 * lanes) {
      const Quad z = quad(outputs + column), y = quad(at(task.right, row, column));
      const Saved saved = task.out.stride ? saved_at(task, row, column) : Saved{};
      const real weight = *at(task.bias, row, 0), scale = weight * (real)step.loss_scale;
      real in[4][3], out[4][2], loss = 0;
      UNROLL for (int i = 0; i < 4; i++) {
        in[i][0] = z[i] - largest - log_sum, in[i][1] = y[i];
        in[i][2] = global<const real>(member.settings)[min(column + i, width - 1)];
      }
      loss_formula(task.loss, in, out);
      // A row of no weight must count for nothing, even if its loss overflows.
      Quad gradient;
      UNROLL for (int i = 0; i < 4; i++) {
        gradient[i] = scale == 0 ? 0 : scale * out[i][1];
        if (weight != 0 && column + i < width) loss += weight * out[i][0];
      }
      total += step.share * step.loss_scale * loss;
      if (task.out.stride) carry_back(task, row, column, gradient, saved);
    }
  }
}
