// Labels points of up to 16 dimensions. A thread holds a point in registers and computes Σ(x − c)²
// directly. Where float32 leaves any doubt about the label, float64 decides.

constexpr int POINT_BYTES = WIDTH * sizeof(Real), STORED_BYTES = WIDTH * sizeof(Stored);

// A point is aligned so that it loads in as few instructions as possible. Unused columns hold
// zeros.
constexpr int POINT_ALIGNMENT = POINT_BYTES % 16 ? POINT_BYTES & -POINT_BYTES : 16;
constexpr int STORED_ALIGNMENT = STORED_BYTES % 16 ? STORED_BYTES & -STORED_BYTES : 16;

struct __align__(POINT_ALIGNMENT) Point {
  Real at[WIDTH];
};

struct __align__(STORED_ALIGNMENT) StoredPoint {
  Stored at[WIDTH];
};

__device__ inline Point as_real(const StoredPoint stored) {
  Point point;
#pragma unroll
  for (int e = 0; e < WIDTH; e++) point.at[e] = (Real)stored.at[e];
  return point;
}

__device__ inline Point load_point(const Stored* __restrict__ points, Index row, int d) {
  StoredPoint point;
  if constexpr (WIDTH <= FUSED_DIMENSIONS) {
    point = ((const StoredPoint*)points)[row];
  } else {
#pragma unroll
    for (int e = 0; e < WIDTH; e++) point.at[e] = e < d ? points[row * d + e] : Stored{};
  }
  return as_real(point);
}

// The fma is spelt out so that every kernel rounds alike, whatever the compiler would contract.
template <class T> __device__ inline T squared_distance(const Point point, const Point centroid) {
  T sum = 0;
#pragma unroll
  for (int e = 0; e < WIDTH; e++) {
    const T difference = (T)point.at[e] - (T)centroid.at[e];
    sum = fma(difference, difference, sum);
  }
  return sum;
}

// Whether float64 would choose the same label. It would if the squares have not underflowed, and
// the second nearest is further by more than the rounding of both distances. The second test also
// fails if the nearest overflowed.
__device__ inline bool is_certain(const Nearest<Real>& result) {
  constexpr Real MARGIN = 1 + (WIDTH + 4) * 0x1p-23;
  return !SINGLE || ((result.distance > (Real)1e-28) & (result.second > result.distance * MARGIN));
}

template <class T> __device__ inline Nearest<T> scan(Point point, const Point* centroids, int k) {
  Nearest<T> result;
#pragma unroll 2
  for (int j = 0; j < k; j++) result.insert(squared_distance<T>(point, centroids[j]), j);
  return result;
}

__device__ inline Nearest<double> search(Point point, const Point* centroids, int k,
                                         bool for_utilities) {
  const Nearest<Real> result = scan<Real>(point, centroids, k);
  if (is_certain(result) && !(SINGLE && for_utilities && result.second > (Real)1e38))
    return {result.distance, result.second, result.label};
  return scan<double>(point, centroids, k);
}

// Each thread labels one row. Its value is the squared distance or, `for_utilities`, how much more
// the second nearest's is.
extern "C" __global__ void __launch_bounds__(THREADS)
assign(const Stored* __restrict__ points, int rows, int d, const Real* __restrict__ centroids,
       int k, int for_utilities, int* __restrict__ labels, double* __restrict__ values) {
  const Index row = thread_number();
  if (row >= rows) return;
  const Nearest<double> result =
      search(load_point(points, row, d), (const Point*)centroids, k, for_utilities);
  labels[row] = result.label;
  values[row] = for_utilities ? result.second - result.distance : result.distance;
}
