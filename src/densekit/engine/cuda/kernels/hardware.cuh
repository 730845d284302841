// All the instructions that C++ has no words for. They need compute capability 8.0.

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#if FIXED
#define UNROLL_IF_FIXED _Pragma("unroll 4")
#else
#define UNROLL_IF_FIXED NO_UNROLL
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

// Tensor cores would cut a float short, which shrinks every product, so it is rounded first.
INLINE float operand(float x) {
  unsigned bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return __uint_as_float(bits);
}

INLINE double operand(double x) { return x; }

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
