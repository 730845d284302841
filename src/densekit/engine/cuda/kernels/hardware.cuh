// All the instructions that C++ has no words for. They need compute capability 8.0.

#define INLINE __device__ __forceinline__
#define PRAGMA(TEXT) _Pragma(#TEXT)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(COUNT) PRAGMA(unroll COUNT)
#define NO_UNROLL UNROLL_BY(1)
#if FIXED  // A test of a task's sizes. Dropping the other branch early saves compiling it.
#define WHEN(FIELD, VALUE) if constexpr (T::FIELD == VALUE)
#else
#define WHEN(FIELD, VALUE) if (task.FIELD == VALUE)
#endif

#ifdef __CUDACC__  // The tests have stand-ins that run on a processor.

extern __shared__ __align__(128) real shared[];

// Starts to copy 16 bytes to shared memory, or to write zeros if they are not `inside`.
INLINE void copy_async(real* to, const real* from, bool inside) {
  const unsigned place = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(place), "l"(from), "r"(inside ? 16 : 0) : "memory");
}

INLINE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int LEFT> INLINE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" :: "n"(LEFT) : "memory");
}

INLINE void signal(unsigned* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(counter) : "memory");
}

INLINE unsigned signals(const unsigned* counter) {
  unsigned count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

// Left to itself, the compiler stores the four values one at a time.
INLINE void store_four(float* to, const float (&x)[4]) {
  asm volatile("st.global.v4.f32 [%0], {%1, %2, %3, %4};"
               :: "l"(to), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
}

INLINE void store_four(double* to, const double (&x)[4]) {
  UNROLL for (int i = 0; i < 4; i += 2)
    asm volatile("st.global.v2.f64 [%0], {%1, %2};" :: "l"(to + i), "d"(x[i]), "d"(x[i + 1]));
}

// A warp's c (16 x 8) += a (16 x 8) b (8 x 8). Lane 4g + t holds a[g, t], a[g + 8, t], a[g, t + 4]
// and a[g + 8, t + 4]; b[t, g] and b[t + 4, g]; and columns 2t and 2t + 1 of c[g] and c[g + 8].
INLINE void multiply_add(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

INLINE void multiply_add(double (&c)[4], const double (&a)[4], const double (&b)[2]) {
  UNROLL for (int i = 0; i < 4; i++)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1]) : "d"(a[i]), "d"(b[i / 2]));
}

#endif
