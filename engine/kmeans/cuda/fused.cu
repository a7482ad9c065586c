// Computes labels and totals in one read of the points, for up to 4 dimensions and few centroids.
//
// Measuring 20 centroids takes more instructions than a card can issue in the time that a 2-d
// point takes to arrive. So a grid is laid over the centroids, and each cell lists the few that
// can be nearest anywhere in it. Each thread has its own totals in shared memory, so that adding
// needs neither atomics nor barriers. What limits the kernel is then the traffic to shared memory.

constexpr int GRID_SIDE = WIDTH == 1 ? 4096 : WIDTH == 2 ? 81 : WIDTH == 3 ? 18 : 9;
constexpr int MAX_LISTED = 4;  // labels in a cell's list, a byte each, in rising order
constexpr unsigned OVERFLOWED = 0;  // the list of a cell with more candidates than that
constexpr int USUAL_LISTED = WIDTH <= 2 ? 2 : 4;  // enough for nearly every cell
constexpr int BATCH = POINT_BYTES <= 8 ? 8 : POINT_BYTES <= 16 ? 4 : 2;  // loads in flight

// A point's cell is (x − corner) · scale, rounded.
struct Grid {
  Real corner[WIDTH], scale[WIDTH];
};

// Covers the centroids' bounding box, and a quarter more on each side.
__device__ inline Grid grid_over(const Point* centroids, int k) {
  Point low = centroids[0], high = low;
  double widest = 0;
#pragma unroll 4
  for (int j = 1; j < k; j++)
    for (int e = 0; e < WIDTH; e++) {
      low.at[e] = fmin(low.at[e], centroids[j].at[e]);
      high.at[e] = fmax(high.at[e], centroids[j].at[e]);
    }
  for (int e = 0; e < WIDTH; e++) widest = fmax(widest, (double)high.at[e] - low.at[e]);
  widest = fmin(fmax(widest, 1e-15), 1e15);  // keeps the scale within float32
  Grid grid;
  for (int e = 0; e < WIDTH; e++) {
    const double extent = fmin(fmax((double)high.at[e] - low.at[e], widest / 8), widest);
    grid.corner[e] = (Real)(low.at[e] - extent / 4);
    grid.scale[e] = (Real)(GRID_SIDE / (1.5 * extent));
  }
  return grid;
}

// Each thread lists one cell's candidates. A centroid is left out only if the one nearest to the
// cell's middle beats it all over the cell, by far more than rounding. The difference of their
// squared distances is linear, so it is least at a corner.
extern "C" __global__ void __launch_bounds__(THREADS)
list_candidates(const Real* __restrict__ on_host, Real* __restrict__ on_card, int k,
                Real* __restrict__ grid_values, unsigned* __restrict__ cells) {
  Point* centroids = (Point*)shared_memory;
  const int cell = (int)thread_number();
  if (threadIdx.x < k) centroids[threadIdx.x] = ((const Point*)on_host)[threadIdx.x];
  if (cell < k) ((Point*)on_card)[cell] = centroids[cell];
  __syncthreads();  // the centroids have arrived
  const Grid grid = grid_over(centroids, k);
  if (cell == 0) *(Grid*)grid_values = grid;

  double middle[WIDTH], half_size[WIDTH], radius = 0;
  for (int e = WIDTH - 1, rest = cell; e >= 0; e--, rest /= GRID_SIDE) {
    const double size = 1 / (double)grid.scale[e];
    middle[e] = rest % GRID_SIDE * size;
    half_size[e] = 0.51 * size;  // rounding can put a point in a cell that it is just outside
    radius += half_size[e] * half_size[e];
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
#pragma unroll 4
  for (int j = 0; j < k; j++) best.insert(from_middle(j), j);

  unsigned list = k * 0x01010101u;  // a short list is filled up with k
  int count = 0;
#pragma unroll 4
  for (int j = k - 1; j >= 0; j--) {
    const double distance = from_middle(j);
    double excess = distance - best.distance;
    for (int e = 0; e < WIDTH; e++)
      excess -= 2 * half_size[e] * fabs((double)centroids[j].at[e] - centroids[best.label].at[e]);
    if (excess > 1e-5 * (distance + radius)) continue;
    list = list << 8 | j;
    count++;
  }
  cells[cell] = count > MAX_LISTED ? OVERFLOWED : list;
}

// The grid's lists and the centroids, in shared memory.
struct Tables {
  unsigned cells[CELLS];
  Point centroids[FUSED_CLUSTERS];

  __device__ unsigned list_for(Point point, const Grid& grid) const {
    constexpr float ROUNDER = 0x1.8p23f;  // adding it leaves a whole number in the low bits
    bool inside = true;
    unsigned cell = 0;
#pragma unroll
    for (int e = 0; e < WIDTH; e++) {
      const float rounded = (float)fma(point.at[e] - grid.corner[e], grid.scale[e], (Real)ROUNDER);
      const unsigned position = __float_as_uint(rounded) - __float_as_uint(ROUNDER);
      inside &= position < GRID_SIDE;
      cell = cell * GRID_SIDE + position;
    }
    return inside ? cells[cell] : OVERFLOWED;
  }

  // Finds the nearest among the first COUNT centroids on a list.
  template <int COUNT> __device__ Nearest<Real> nearest(Point point, unsigned list, int k) const {
    const auto distance = [&](int i) {
      const int j = list >> 8 * i & 255;
      Point centroid;
#pragma unroll
      for (int e = 0; e < WIDTH; e++) centroid.at[e] = (Real)infinite();
      if (i == 0 || j != k) centroid = centroids[j];  // a load by few lanes costs less
      return squared_distance<Real>(point, centroid);
    };
    const Real one = distance(0), other = distance(1);
    Nearest<Real> result = {fmin(one, other), fmax(one, other)};
    result.label = (other < one ? list >> 8 : list) & 255;
#pragma unroll
    for (int i = 2; i < COUNT; i++) result.insert(distance(i), list >> 8 * i & 255);
    return result;
  }
};

// A warp's totals, as [k + 1][COLUMNS][32]: its lanes lie side by side whatever their labels, so
// that no banks conflict. Unweighted float32 points are counted in the last bits of their error,
// which saves a column. A thread adds too few to a segment to overflow those bits, or to lose 5e-9
// of the error.
template <bool WEIGHTED> struct Bins {
  static constexpr bool COUNTS = SINGLE && !WEIGHTED;
  static constexpr int COLUMNS = WIDTH + (COUNTS ? 1 : 2);
  static constexpr long long COUNT = 2 * FUSED_ROWS - 1;
  double* lane;

  __device__ void add(int label, Point point, double weight, double distance) const {
    double* bin = lane + label * (COLUMNS * 32);
#pragma unroll
    for (int e = 0; e < WIDTH; e++) bin[e * 32] += weight * widened(point.at[e]);
    if (!COUNTS) bin[WIDTH * 32] += weight;
    const double before = bin[(COLUMNS - 1) * 32], error = before + weight * distance;
    const long long count = (__double_as_longlong(before) + 1) & COUNT;
    bin[(COLUMNS - 1) * 32] =
        COUNTS ? __longlong_as_double((__double_as_longlong(error) & ~COUNT) | count) : error;
  }

  // Columns are numbered as in `partials`.
  __device__ double total(int label, int column) const {
    const double stored = lane[(label * COLUMNS + (column < COLUMNS ? column : WIDTH)) * 32];
    if (!COUNTS || column < WIDTH) return stored;
    const long long bits = __double_as_longlong(stored);
    return column == WIDTH ? (int)(bits & COUNT) : __longlong_as_double(bits & ~COUNT);
  }
};

// A lane's share of 32 · BATCH rows.
template <bool WEIGHTED> struct Batch {
  StoredPoint points[BATCH];
  double weights[BATCH];

  __device__ void load(const StoredPoint* all_points, const double* all_weights, Index row) {
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      points[i] = all_points[row + 32 * i];
      weights[i] = WEIGHTED ? all_weights[row + 32 * i] : 1;
    }
  }

  // Adds the points whose label is certain from a short list, and returns a bit for each of the
  // others. It has no branch, so that the work on the whole batch overlaps.
  __device__ unsigned add_to(Bins<WEIGHTED> bins, const Tables& tables, Grid grid, int k) const {
    const unsigned least_short_list = USUAL_LISTED == 2 ? k * 0x01010000u : OVERFLOWED + 1;
    Nearest<Real> result[BATCH];
    unsigned undecided = 0;
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      const unsigned list = tables.list_for(as_real(points[i]), grid);
      result[i] = tables.nearest<USUAL_LISTED>(as_real(points[i]), list, k);
      const bool certain = (list >= least_short_list) & is_certain(result[i]);
      result[i].label = certain ? result[i].label : k;  // a spare bin, which is never read
      undecided |= certain ? 0 : 1 << i;
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      bins.add(result[i].label, as_real(points[i]), weights[i], widened(result[i].distance));
    return undecided;
  }
};

template <bool WEIGHTED>
__device__ inline void add_segments(const StoredPoint* points, const double* weights,
                                    Segments segments, const Tables& tables, const Grid& grid,
                                    int k, double* all_bins, double* slot) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int columns = (k + 1) * Bins<WEIGHTED>::COLUMNS, stride = BATCH * blockDim.x;
  const auto bins_of = [&](int warp_index, int lane_index) {
    return Bins<WEIGHTED>{all_bins + warp_index * columns * 32 + lane_index};
  };
  const Bins<WEIGHTED> bins = bins_of(warp, lane);
  const auto add_row = [&](Index row) {
    const Point point = as_real(points[row]);
    const unsigned list = tables.list_for(point, grid);
    const Nearest<Real> listed = tables.nearest<MAX_LISTED>(point, list, k);
    Nearest<double> nearest = {widened(listed.distance), 0, listed.label};
    if (list == OVERFLOWED || !is_certain(listed))
      nearest = search(point, tables.centroids, k, false);
    bins.add(nearest.label, point, WEIGHTED ? weights[row] : 1, nearest.distance);
  };

  for (Index first = segments.first_row(blockIdx.x); first < segments.rows;
       first += segments.stride()) {
    const int rows = segments.rows_from(first), batched = rows - rows % (32 * BATCH);
    int row = warp * 32 * BATCH + lane;
    Batch<WEIGHTED> batch, next;
    if (row < batched) batch.load(points, weights, first + row);
    if (row + stride < batched) next.load(points, weights, first + row + stride);
    __syncthreads();  // the tables are written, and the last segment's bins are read
    for (int i = 0; i < columns; i++) bins.lane[i * 32] = 0;
    while (row < batched) {
      // Few points of a batch stay undecided, so the lanes save them up to work on together.
      const int from = row;
      unsigned long long undecided = 0;
#pragma unroll 1
      for (int bit = 0; bit < 64 && row < batched; bit += BATCH, row += stride) {
        undecided |= (unsigned long long)batch.add_to(bins, tables, grid, k) << bit;
        batch = next;  // loading comes last, where the compiler cannot put it off any further
        if (row + 2 * stride < batched) next.load(points, weights, first + row + 2 * stride);
      }
      for (; undecided; undecided &= undecided - 1) {
        const unsigned bit = __ffsll(undecided) - 1;
        add_row(first + from + bit / BATCH * stride + bit % BATCH * 32);
      }
    }
    for (row = batched + threadIdx.x; row < rows; row += blockDim.x) add_row(first + row);
    __syncthreads();  // every bin is complete

    // Four lanes sum each total, and each starts in a different bank.
    for (int run = warp * 8; run < k * (WIDTH + 2); run += warps * 8) {
      const int i = run + lane / 4, label = i / (WIDTH + 2);
      double sum = 0;
      for (int w = 0; w < warps && label < k; w++)
#pragma unroll
        for (int step = 0; step < 32; step += 4)
          sum += bins_of(w, lane ^ step).total(label, i % (WIDTH + 2));
      sum += __shfl_xor_sync(ALL_LANES, sum, 1);
      sum += __shfl_xor_sync(ALL_LANES, sum, 2);
      if (label < k && lane % 4 == 0) slot[i] += sum;
    }
  }
}

// Each block sums one slot. Shared memory holds the tables, and then each warp's bins.
extern "C" __global__ void __launch_bounds__(FUSED_THREADS)
fused_totals(const Stored* __restrict__ points, const double* __restrict__ weights, Index rows,
             int length, int slots, int first_slot, const Real* __restrict__ centroids, int k,
             const Real* __restrict__ grid_values, const unsigned* __restrict__ cells,
             double* __restrict__ partials) {
  const Segments segments = {rows, length, slots, first_slot};
  Tables& tables = *(Tables*)shared_memory;
  double* bins = (double*)(&tables + 1);
  double* slot = partials + (Index)segments.slot(blockIdx.x) * k * (WIDTH + 2);
  const Grid grid = *(const Grid*)grid_values;
  struct __align__(16) Cells {
    unsigned at[16];
  };
  for (int i = threadIdx.x; i < CELLS / 16; i += blockDim.x)
    ((Cells*)tables.cells)[i] = ((const Cells*)cells)[i];
  for (int j = threadIdx.x; j < k; j += blockDim.x)
    tables.centroids[j] = ((const Point*)centroids)[j];

  const StoredPoint* all = (const StoredPoint*)points;
  if (weights) add_segments<true>(all, weights, segments, tables, grid, k, bins, slot);
  else add_segments<false>(all, nullptr, segments, tables, grid, k, bins, slot);
}

// Adds up the slots for the host, and zeroes them for the next pass. Each warp handles one total.
extern "C" __global__ void __launch_bounds__(THREADS)
drain_slots(double* __restrict__ partials, int slots, int totals, double* __restrict__ on_host) {
  const int i = (int)thread_number() / 32, lane = threadIdx.x % 32;
  if (i >= totals) return;
  double sum = 0;
#pragma unroll 4
  for (int slot = lane; slot < slots; slot += 32) sum += partials[slot * totals + i];
  for (int slot = lane; slot < slots; slot += 32) partials[slot * totals + i] = 0;
  sum = warp_sum(sum);
  if (lane == 0) on_host[i] = sum;
}
