// Where things are. The records (Task, Member, Step and so on) are described in records.py.

constexpr int WARPS = THREADS / 32;

// The network that this block works for, and its present step.
__shared__ Member member;
__shared__ Step step;
__shared__ int step_number;

// Four neighbours in a row, which move in one instruction.
struct alignas(16) Quad {
  real values[4];
  INLINE real& operator[](int i) { return values[i]; }
  INLINE real operator[](int i) const { return values[i]; }
  INLINE void operator+=(Quad other) {
    UNROLL for (int i = 0; i < 4; i++) values[i] += other[i];
  }
};

template <class T> INLINE T* global(unsigned long long address) {
  return (T*)address;
}

INLINE real* at(long long offset) { return global<real>(member.memory) + offset; }

// `ahead` picks the copy that belongs to a later step.
INLINE real* at(Matrix matrix, int row, int column, int ahead = 0) {
  const int flip = (step_number + ahead) & 1 ? matrix.flip : 0;
  return at(matrix.start + (long long)row * matrix.stride + (column + flip));
}

INLINE Quad& quad(real* place) { return *(Quad*)place; }

INLINE Quad load_if_any(Matrix matrix, int row, int column) {
  return matrix.stride ? quad(at(matrix, row, column)) : Quad{};
}

// Keeps the padding of a row of `width` at zero.
INLINE void store(real* place, Quad values, int column, int width) {
  UNROLL for (int i = 0; i < 4; i++)
    if (width % 4 && column + i >= width) values[i] = 0;
  store_four(place, values.values);
}

// These join the values of `lanes` neighbouring threads; the whole warp must call them.
template <class T> INLINE T sum_of_lanes(T value, int lanes = 32) {
  for (int apart = lanes / 2; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  return value;
}

INLINE real largest_of_lanes(real value, int lanes) {
  for (int apart = lanes / 2; apart; apart /= 2)
    value = fmax(value, __shfl_xor_sync(~0u, value, apart));
  return value;
}

INLINE int divided(unsigned number, unsigned power_of_two) {
  return FIXED ? number / power_of_two : number >> (__ffs(power_of_two) - 1);
}
