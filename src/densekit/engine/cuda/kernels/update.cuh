// Applies the optimiser's formula. A weight's state lies whole slots further on.

constexpr int COEFFICIENTS = sizeof(Step::coefficients) / sizeof(double);

#define FOR_EACH_SLOT(slot) UNROLL for (int slot = 0; slot < SLOTS; slot++) if (slot < task.n_slots)

// The step's numbers for one parameter.
template <class T> struct Updater {
  const T& task;
  real given[3 + COEFFICIENTS], squares = 0;
  double l2;

  INLINE Updater(const T& task, Factors factors) : task(task), l2(step.l2 * factors.l2) {
    given[0] = step.rate * factors.rate, given[1] = step.decay * factors.decay, given[2] = l2;
    UNROLL for (int c = 0; c < COEFFICIENTS; c++) given[3 + c] = step.coefficients[c];
  }

  // Changes the N weights in slots[0], and their state.
  template <int N, class Values>
  INLINE void apply(Values (&slots)[SLOTS], const Values& gradients) {
    real in[N][4 + COEFFICIENTS + SLOTS], out[N][SLOTS] = {};
    UNROLL for (int i = 0; i < N; i++) {
      in[i][0] = slots[0][i], in[i][1] = gradients[i];
      UNROLL for (int j = 0; j < 3 + COEFFICIENTS; j++) in[i][2 + j] = given[j];
      UNROLL for (int j = 1; j < SLOTS; j++) in[i][4 + COEFFICIENTS + j] = slots[j][i];
      squares += slots[0][i] * slots[0][i];
    }
    update_formula(task.formula, in, out);
    UNROLL for (int i = 0; i < N; i++)
      UNROLL for (int slot = 0; slot < SLOTS; slot++) slots[slot][i] = out[i][slot];
  }

  // Adds the L2 penalty of the weights, as they were.
  INLINE void report(double& total) const {
    if (l2 > 0) total += 0.5 * step.share * l2 * squares;
  }
};

// Returns the new weight.
template <class T>
INLINE real update_one(const T& task, real* weight, real gradient, Factors factors, double& total) {
  real slots[SLOTS][1] = {};
  const real gradients[1] = {gradient};
  FOR_EACH_SLOT(slot) slots[slot][0] = weight[slot * task.slot_stride];
  Updater<T> updater(task, factors);
  updater.template apply<1>(slots, gradients);
  updater.report(total);
  FOR_EACH_SLOT(slot) weight[slot * task.slot_stride] = slots[slot][0];
  return slots[0][0];
}

// Leaves the sums of right's columns in shared memory, as a product of one row would.
template <class T> INLINE int sum_columns(const T& task) {
  const int parts = divided(4 * THREADS, task.columns);
  const int part = divided(4 * threadIdx.x, task.columns);
  const int column = 4 * threadIdx.x & (task.columns - 1), n_rows = step.rows;
  Quad sum = {};
  if (task.column + column < task.width)
    NO_UNROLL for (int top = part; top < n_rows; top += 8 * parts) {
      Quad rows[8] = {};
      UNROLL for (int i = 0; i < 8; i++)
        if (i * parts < task.depth && top + i * parts < n_rows)
          rows[i] = quad(at(task.right, top + i * parts, task.column + column));
      UNROLL for (int i = 0; i < 8; i++) sum += rows[i];
    }
  quad(shared + part * (task.columns + SUM_PADDING) + column) = sum;
  __syncthreads();
  return min(parts, task.depth);
}

// Updates out with the gradient left' right, which is never stored. With no left, ones stand in.
template <class T> INLINE void learn(const T& task, double& total) {
  struct Slots { Quad values[SLOTS]; };
  const Cursor<T> cursor(task, task.height);
  Updater<T> updater(task, task.factors);
  auto place = [&](int row, int slot) {
    return at(task.out, row, cursor.column) + slot * task.slot_stride;
  };
  cursor.finish_product(
      [&] {
        if (task.rows == 1) return sum_columns(task);
        return multiply<true, true>(task, task.height, step.rows);
      },
      [&](int row) {
        Slots slots = {};
        FOR_EACH_SLOT(slot) slots.values[slot] = quad(place(row, slot));
        return slots;
      },
      [&](int row, Quad gradients, Slots slots) {
        updater.template apply<4>(slots.values, gradients);
        FOR_EACH_SLOT(slot) store(place(row, slot), slots.values[slot], cursor.column, task.width);
      });
  updater.report(total);
}
