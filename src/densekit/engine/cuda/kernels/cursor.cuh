// A thread's share of the sums that a task leaves in shared memory: four columns of the rows `row`,
// `row + apart`... before `end`. The tile takes `turns` such rows.
template <class T> struct Cursor {
  const T& task;
  int row, column, apart, turns, end;

  INLINE Cursor(const T& task, int height) : task(task) {
    row = task.row + divided(4 * threadIdx.x, task.columns);
    column = task.column + (4 * threadIdx.x & (task.columns - 1));
    apart = divided(4 * THREADS, task.columns);
    turns = divided(min(task.rows, task.height) + apart - 1, apart);
    end = column < task.width ? min(task.row + task.rows, height) : 0;
  }

  INLINE Quad sum(int row, int parts) const {
    const int stride = task.columns + SUM_PADDING, part_size = task.rows * stride;
    real* place = shared + (row - task.row) * stride + (column - task.column);
    Quad total = quad(place);
    UNROLL_BY(8) for (int part = 1; part < parts; part++) total += quad(place + part * part_size);
    return total;
  }

  // Calls finish(row, sum, fetch(row)) for each row. To hide the time that fetching takes, a few
  // rows are fetched before the product is made, and more rows several at a time.
  template <class Product, class Fetch, class Finish>
  INLINE void finish_product(Product product, Fetch fetch, Finish finish) const {
    constexpr int AT_ONCE = 16 / sizeof(real);
    const bool early = FIXED && turns <= 2;
    decltype(fetch(0)) held[AT_ONCE] = {};
    auto fetch_from = [&](int turn) {
      UNROLL for (int i = 0; i < AT_ONCE; i++)
        if (i < turns) held[i] = fetch(min(row + (turn + i) * apart, end - 1));
    };
    if (early && row < end) fetch_from(0);
    const int parts = product();
    if (row >= end) return;
    NO_UNROLL for (int turn = 0; turn < turns; turn += AT_ONCE) {
      if (!early) fetch_from(turn);
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const int now = row + (turn + i) * apart;
        if (i < turns && now < end) finish(now, sum(now, parts), held[i]);
      }
    }
  }
};
