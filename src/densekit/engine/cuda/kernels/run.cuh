// The kernel. Each block serves one network, and runs its own list of tasks once per step. Blocks
// wait for one another through counters, so all must be resident: the launch is cooperative.

template <class T> INLINE void perform(const T& task, double& total) {
  // Step -1 only gathers the first batch.
  if (task.kind == GATHER) return gather(task, total);
  if (step_number < 0 || (task.kind < LEARN && task.row >= step.rows)) return;
  if (task.kind == SCORE) return score(task, total);
  if (task.kind == BACKWARD) return backward(task);
  if (task.kind == LEARN) return learn(task, total);
  if (task.kind == LEARN_FRONT) return learn_front(task, total);
  activate(task, [&] {
    return task.kind == EMBED ? embed(task) : multiply<false, true>(task, step.rows, task.depth);
  });
}

// In a FIXED kernel each job is a type, in which all but the task's corner is constant.
INLINE void dispatch(const Task& task, double& total) {
#if FIXED
#define JOB_CASE(NUMBER) case NUMBER: return perform(Job##NUMBER{task.row, task.column}, total);
  switch (task.job) { FOR_EACH_JOB(JOB_CASE) }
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
  const int first = range[0], end = range[1];
  Courier<Task>(global<const Task>(member.tasks) + first, 0).deliver(tasks[0]);

  double total = 0;
  int turn = 0;
  for (int number = -1; number < member.n_steps; number++) {
    if (threadIdx.x == 0) step_number = number;
    __syncthreads();
    const Courier<Step> coming(global<const Step>(member.steps) + number + 1, THREADS / 2,
                               number + 1 < member.n_steps);
    for (int position = first; position < end; position++, turn ^= 1) {
      const Task& task = tasks[turn];
      const Courier<Task> next(
          global<const Task>(member.tasks) + (position + 1 < end ? position + 1 : first), 32);
      if (task.wait) {
        const unsigned wanted = task.wait_count * (number + 2 - task.wait_lag);
        if (threadIdx.x == 0)
          while (signals(counter(task.wait)) < wanted) {}
        __syncthreads();
      }
      dispatch(task, total);
      const int finished = task.signal;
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
