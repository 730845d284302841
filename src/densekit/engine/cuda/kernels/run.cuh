// The kernel. Each block serves one network, and runs its own list of tasks once per step. Blocks
// wait for one another through counters, so all must be resident: the launch is cooperative.

template <class T> INLINE void perform(const T& task, double& total) {
  // Step -1 only gathers the first batch.
  if (task.kind != GATHER && step_number < 0) return;
  if (task.kind < LEARN && task.row >= step.rows) return;
  WHEN(kind, GATHER) gather(task, total);
  else WHEN(kind, SCORE) score(task, total);
  else WHEN(kind, BACKWARD) backward(task);
  else WHEN(kind, LEARN) learn(task, total);
  else WHEN(kind, LEARN_FRONT) learn_front(task, total);
  else activate(task, [&] {
    return task.kind == EMBED ? embed(task) : multiply<false, true>(task, step.rows, task.depth);
  });
}

// A FIXED kernel has code for each shape of task, in which the sizes are constants.
INLINE void dispatch(const Task& task, int shape, double& total) {
#if FIXED
#define SHAPE_CASE(NUMBER) case NUMBER: return perform(Shape##NUMBER{task}, total);
  switch (shape) { FOR_EACH_SHAPE(SHAPE_CASE) }
#else
  perform(task, total);
#endif
}

// Copies a record to shared memory, a word per thread from thread `first`. The load and the store
// are apart, so that a task can run while the record is on its way.
template <class Record> struct Courier {
  unsigned index, word = 0;
  bool chosen;

  INLINE Courier(const Record* from, int first, bool wanted = true) : index(threadIdx.x - first) {
    chosen = wanted && index < sizeof(Record) / 4;
    if (chosen) word = __ldg((const unsigned*)from + index);
  }
  INLINE void deliver(Record& to) const {
    if (chosen) ((unsigned*)&to)[index] = word;
  }
};

INLINE unsigned* counter(int number) {
  return global<unsigned>(member.counters) + number * COUNTER_STRIDE;
}

// `owners` gives each block's place in `members`, and `totals` receives its part of the result.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
run(const Member* members, const int* owners, double* totals) {
  __shared__ Task tasks[2];
  Courier<Member>(members + owners[blockIdx.x], 0).deliver(member);
  __syncthreads();
  const int* range = global<const int>(member.task_starts) + (blockIdx.x - member.first_block);
  const Task* const list = global<const Task>(member.tasks) + range[0];
  const int n_tasks = range[1] - range[0];
  Courier<Task>(list, 0).deliver(tasks[0]);

  double total = 0;
  int turn = 0;
  for (int number = -1; number < member.n_steps; number++) {
    if (threadIdx.x == 0) step_number = number;
    __syncthreads();
    const Courier<Step> coming(global<const Step>(member.steps) + number + 1, THREADS / 2,
                               number + 1 < member.n_steps);
    for (int following = 1; following <= n_tasks; following++, turn ^= 1) {
      const Task& task = tasks[turn];
      const int shape = task.shape, finished = task.signal;
      const Courier<Task> next(list + (following < n_tasks ? following : 0), THREADS - 64);
      if (task.wait) {
        const unsigned wanted = task.wait_count * (number + 2 - task.wait_lag);
        const unsigned* awaited = counter(task.wait);
        if (threadIdx.x == 0)
          while (signals(awaited) < wanted) {}
        __syncthreads();
      }
      dispatch(task, shape, total);
      next.deliver(tasks[turn ^ 1]);
      __syncthreads();
      if (finished && threadIdx.x == 0) signal(counter(finished));
    }
    coming.deliver(step);
  }

  // The order of this sum is fixed, as is every other, so that a seed gives one result.
  double* const sums = (double*)shared;
  total = sum_of_lanes(total);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < WARPS; warp++) total += sums[warp];
    totals[blockIdx.x] = total;
  }
}
