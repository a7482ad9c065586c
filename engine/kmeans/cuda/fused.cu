// Up to 4 dimensions and few centroids: labels and totals in one read of the points.
//
// Measuring 20 centroids takes more instructions than a card can issue in the time that a 2-d
// point takes to arrive. So a grid is laid over the centroids, and each cell lists the few that
// can be nearest anywhere in it. Each thread has its own totals in shared memory, so that adding
// needs neither atomics nor barriers.

constexpr int SIDE = WIDTH == 1 ? 4096 : WIDTH == 2 ? 64 : WIDTH == 3 ? 16 : 8;
constexpr int LISTED = 4;          // labels to a cell, a byte each, in rising order
constexpr unsigned CROWDED = ~0u;  // a cell with more than that
constexpr int COLUMNS = WIDTH + 2;
constexpr int BATCH = POINT_BYTES <= 8 ? 8 : POINT_BYTES <= 16 ? 4 : 2;  // loads in flight

// A point's cell is the whole part of (x − corner) · scale.
struct Grid {
  Real corner[WIDTH], scale[WIDTH];
};

// The centroids' box, and a quarter more on each side.
__device__ inline Grid grid_over(const Point* centroids, int k) {
  Point low = centroids[0], high = low;
  double widest = 0;
#pragma unroll 1
  for (int j = 1; j < k; j++)
    for (int e = 0; e < WIDTH; e++) {
      low.at[e] = fmin(low.at[e], centroids[j].at[e]);
      high.at[e] = fmax(high.at[e], centroids[j].at[e]);
      widest = fmax(widest, (double)high.at[e] - low.at[e]);
    }
  widest = fmin(fmax(widest, 1e-15), 1e15);  // keeps the scale within float32
  Grid grid;
  for (int e = 0; e < WIDTH; e++) {
    const double extent = fmin(fmax((double)high.at[e] - low.at[e], widest / 8), widest);
    grid.corner[e] = (Real)(low.at[e] - extent / 4);
    grid.scale[e] = (Real)(SIDE / (1.5 * extent));
  }
  return grid;
}

// A thread a cell. A centroid is left out only if the one nearest to the cell's middle beats it
// all over the cell, by far more than rounding. Their difference is linear, so least at a corner.
extern "C" __global__ void __launch_bounds__(THREADS)
list_candidates(const Real* __restrict__ centroid_values, int k, Real* __restrict__ grid_values,
                unsigned* __restrict__ cells) {
  const Point* centroids = (const Point*)centroid_values;
  const Grid grid = grid_over(centroids, k);
  const int cell = (int)thread_number();
  if (cell == 0) *(Grid*)grid_values = grid;

  double middle[WIDTH], reach[WIDTH], radius = 0;
  for (int e = WIDTH - 1, rest = cell; e >= 0; e--, rest /= SIDE) {
    const double size = 1 / (double)grid.scale[e];
    middle[e] = (rest % SIDE + 0.5) * size;
    reach[e] = 0.51 * size;  // rounding can put a point in a cell that it is just outside
    radius += reach[e] * reach[e];
  }
  const auto from_middle = [&](int j) {
    double sum = 0;
    for (int e = 0; e < WIDTH; e++) {
      const double difference = ((double)centroids[j].at[e] - grid.corner[e]) - middle[e];
      sum += difference * difference;
    }
    return sum;
  };
  Nearest<double> best;
#pragma unroll 1
  for (int j = 0; j < k; j++) best.offer(from_middle(j), j);

  unsigned list = k * 0x01010101u;  // a short list ends in centroid k, which is infinitely far
  int count = 0;
#pragma unroll 1
  for (int j = k - 1; j >= 0; j--) {
    const double distance = from_middle(j);
    double excess = distance - best.distance;
    for (int e = 0; e < WIDTH; e++)
      excess -= 2 * reach[e] * fabs((double)centroids[j].at[e] - centroids[best.label].at[e]);
    if (excess > 1e-5 * (distance + radius)) continue;
    list = list << 8 | j;
    count++;
  }
  cells[cell] = count > LISTED ? CROWDED : list;
}

// The nearest of the centroids listed for the point's cell. False if that does not settle it.
// It has no branch, so that the look-ups of a whole batch overlap.
__device__ inline bool look_up(Point point, const Grid& grid, const unsigned* cells,
                               const Point* centroids, Nearest<Real>& found) {
  bool inside = true;
  int cell = 0;
#pragma unroll
  for (int e = 0; e < WIDTH; e++) {
    const Real place = (point.at[e] - grid.corner[e]) * grid.scale[e];
    inside &= place >= 0 && place < SIDE;
    cell = cell * SIDE + (int)(inside ? place : 0);
  }
  const bool listed = inside & (cells[cell] != CROWDED);
  const unsigned list = listed ? cells[cell] : 0;
#pragma unroll
  for (int i = 0; i < LISTED; i++) {
    const int j = list >> 8 * i & 255;
    found.offer(squared_distance<Real>(point, centroids[j]), j);
  }
  return listed & beyond_doubt(found);
}

// Not inlined, so that this rare case does not swell the unrolled loop.
__device__ __noinline__ Nearest<double> search_aside(Point point, const Point* centroids, int k) {
  return search(point, centroids, k, false);
}

struct Batch {
  Point points[BATCH];
  double weights[BATCH];
};

template <bool WEIGHTED>
__device__ inline Batch load_batch(const Point* points, const double* weights, int row, int rows) {
  Batch batch;
#pragma unroll
  for (int i = 0; i < BATCH; i++, row += blockDim.x) {
    const int held = row < rows ? row : rows - 1;
    batch.points[i] = points[held];
    batch.weights[i] = WEIGHTED ? weights[held] : 1;
  }
  return batch;
}

template <bool WEIGHTED>
__device__ inline void add_segment(const Point* points, const double* weights, int rows,
                                   const Grid& grid, const unsigned* cells, const Point* centroids,
                                   int k, double* bins) {
  const int threads = blockDim.x;
  Batch next = load_batch<WEIGHTED>(points, weights, threadIdx.x, rows);
  for (int row = threadIdx.x; row < rows; row += BATCH * threads) {
    const Batch batch = next;
    next = load_batch<WEIGHTED>(points, weights, row + BATCH * threads, rows);
    Nearest<Real> found[BATCH];
    bool settled[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      settled[i] = look_up(batch.points[i], grid, cells, centroids, found[i]);
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      if (row + i * threads >= rows) break;
      Nearest<double> nearest = {found[i].distance, 0, found[i].label};
      if (!settled[i]) nearest = search_aside(batch.points[i], centroids, k);
      // A warp's lanes lie side by side whatever their labels, so that no banks conflict.
      double* bin = bins + nearest.label * COLUMNS * 32;
      const double weight = batch.weights[i];
#pragma unroll
      for (int e = 0; e < WIDTH; e++) bin[e * 32] += weight * batch.points[i].at[e];
      bin[WIDTH * 32] += weight;
      bin[(WIDTH + 1) * 32] += weight * nearest.distance;
    }
  }
}

// A block a slot. Shared memory holds the cells, the bins [warp][k][COLUMNS][32] and the centroids.
extern "C" __global__ void __launch_bounds__(FUSED_THREADS)
fused_totals(const Real* __restrict__ points, const double* __restrict__ weights, Index rows,
             int length, int slots, int first_slot, const Real* __restrict__ all_centroids, int k,
             const Real* __restrict__ grid_values, const unsigned* __restrict__ all_cells,
             double* __restrict__ partials) {
  const Segments segments = {rows, length, slots, first_slot};
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int totals = k * COLUMNS;
  unsigned* cells = (unsigned*)shared_memory;
  double* bins = (double*)(cells + CELLS);
  Point* centroids = (Point*)(bins + totals * blockDim.x);
  double* own_bins = bins + warp * totals * 32 + lane;
  double* slot = partials + (Index)segments.slot(blockIdx.x) * totals;
  const Grid grid = *(const Grid*)grid_values;
  for (int i = threadIdx.x; i < CELLS; i += blockDim.x) cells[i] = all_cells[i];
  for (int j = threadIdx.x; j < k; j += blockDim.x) centroids[j] = ((const Point*)all_centroids)[j];
  if (threadIdx.x < WIDTH) centroids[k].at[threadIdx.x] = (Real)infinite();

  for (Index row = segments.first_row(blockIdx.x); row < rows; row += segments.stride()) {
    __syncthreads();  // the tables are written, and the last segment's bins are read
    for (int i = 0; i < totals; i++) own_bins[i * 32] = 0;
    const Point* first = (const Point*)points + row;
    const int count = segments.rows_from(row);
    if (weights)
      add_segment<true>(first, weights + row, count, grid, cells, centroids, k, own_bins);
    else
      add_segment<false>(first, nullptr, count, grid, cells, centroids, k, own_bins);
    __syncthreads();  // every bin is complete
    for (int i = warp; i < totals; i += warps) {
      double sum = 0;
      for (int w = 0; w < warps; w++) sum += bins[(w * totals + i) * 32 + lane];
      sum = warp_sum(sum);
      if (lane == 0) slot[i] += sum;
    }
  }
}
