// Computes the shortlist on tensor cores, for float32 and float16 points from Ampere on.
//
// A block scores its rows with the coarse product, and counts the distances that this would leave
// to be measured. If they are too many, it scores the rows again with the fine product. A score is
// a lower bound on the whole distance: ‖x‖² + ‖c‖² − 2x·c, less the errors in fragments.cu.

constexpr int POSITIONS = BANDS * RUN;  // a lane's centroids in a tile

#ifdef __CUDA_ARCH__  // the tests' simulation has its own
__device__ inline void copy_16_bytes(void* shared, const void* global) {
  const unsigned address = (unsigned)__cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
}

// Ends a set of copies, and waits for the set before it.
__device__ inline void await_earlier_copies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
}
#endif

// Replaces the bits of MASK. Left to itself, the compiler spends two instructions on this.
template <unsigned MASK> __device__ inline unsigned with_low_bits(unsigned bits, unsigned low) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(~MASK), "r"(low));
  return bits;
#else
  return (bits & ~MASK) | low;
#endif
}

// Tracks a lane's three lowest scores in a tile. A score's last bits are replaced by its position,
// which spares the instructions that would track labels. Positive floats sort as integers do. A
// negative score only says that the distance is at least 0, so the order among those is no matter.
struct TileTopThree {
  static constexpr int INFINITE = 0x7f800000;
  int first = INFINITE, second = INFINITE, third = INFINITE;

  // Inserts two at once, since Hopper takes the least of three in one instruction.
  __device__ void insert(float score, float next_score, int position) {
    const int key = with_low_bits<POSITIONS - 1>(__float_as_uint(score), position);
    const int next = with_low_bits<POSITIONS - 1>(__float_as_uint(next_score), position + 1);
    const int low = min(key, next), high = max(key, next);
    third = min(min(third, max(second, low)), max(first, high));
    second = min(min(second, high), max(first, low));
    first = min(first, low);
  }

  __device__ void merge_into(TopThree& top, int first_label) const {
    const auto score = [](int key) { return __uint_as_float(max(key, 0) & -POSITIONS); };
    const auto label = [&](unsigned key) { return key % POSITIONS / RUN * 8 + key % RUN; };
    top.insert(score(first), first_label + label(first));
    top.insert(score(second), first_label + label(second));
    top.third = fmin(top.third, score(third));
  }
};

// These scores lack nothing, and a row's first score says whether they mean anything.
__device__ inline double missing_term(const Stored*, const float*, int, float score) {
  return __shfl_sync(ALL_LANES, score, 0) == NO_BOUND ? NO_BOUND : 0;
}

// A block's rows. A warp has 32 of them, and a lane has rows lane / 4 + 8i of those, with the
// centroids of group lane % 4.
struct Block {
  const Stored* points;
  const float* origin;
  int last_row, d, padded_k, cache_steps, for_utilities;
  int* candidates;
  float* scores;

  __device__ int row(int i) const { return threadIdx.x / 32 * 32 + threadIdx.x % 32 / 4 + 8 * i; }

  // Stores the rows' shortlists. Returns about how many distances this lane leaves to be measured.
  template <class Precision>
  __device__ int score(const float* columns, const float* norms, float scale) const;
};

// A lane's four rows in one step, on their way from memory.
template <class Precision> struct FetchedRows {
  Values<Precision, Stored> rows[4];
  Values<Precision, float> origin;

  __device__ void load(const Block& block, int step) {
    origin.load(block.origin, step, block.d);
#pragma unroll
    for (int i = 0; i < 4; i++)
      rows[i].load(block.points + min(block.row(i), block.last_row) * block.d, step, block.d);
  }

  __device__ void round_into(RowPair (&pairs)[2], float scale, float (&norms)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; i++) pairs[i / 2].set(i % 2, rows[i].rounded(origin, scale, norms[i]));
  }
};

// Estimates how many of a lane's centroids `pick_nearest` will measure. A distance is usually above
// its score by about the allowance for error.
__device__ inline int left_to_measure(const TopThree& top, float margin, const float* norms,
                                      int padded_k, bool for_utilities) {
  const float one = fmaf(margin, norms[2 * top.first_label + 1], top.first);
  const float other = fmaf(margin, norms[2 * top.second_label + 1], top.second);
  Nearest<float> likely = {fmin(one, other), fmax(one, other)};
  for (int step = 1; step < GROUPS; step *= 2) {
    const float second = __shfl_xor_sync(ALL_LANES, likely.second, step);
    likely.insert(__shfl_xor_sync(ALL_LANES, likely.distance, step), 0);
    likely.second = fmin(likely.second, second);
  }
  const float threshold = for_utilities ? likely.second : likely.distance;
  if (top.third <= threshold) return padded_k / GROUPS;
  return (top.first <= threshold) + (top.second <= threshold);
}

// Shared memory holds STAGES slabs of centroids, which the warps share. Then each thread keeps
// the first `cache_steps` of its rounded rows. It rounds any others again for each tile.
template <class Precision>
__device__ inline int Block::score(const float* columns, const float* norms, float scale) const {
  Fragment* slabs = (Fragment*)shared_memory;
  const auto cached = [&](int step, int i) -> RowPair::Part& {
    return ((RowPair::Part*)slabs)[(STAGES + step) * SLAB + i * TENSOR_THREADS + threadIdx.x];
  };
  const int lane = threadIdx.x % 32, group = lane % 4;
  const int steps = steps_for<Precision>(d), all_steps = padded_k / TILE * steps;
  const auto fetch_slab = [&](int slab) {
    const Fragment* from = (const Fragment*)columns + (Index)slab * SLAB + threadIdx.x;
    Fragment* to = slabs + slab % STAGES * SLAB + threadIdx.x;
#pragma unroll
    for (int i = 0; i < SLAB; i += TENSOR_THREADS)
      if (slab < all_steps) copy_16_bytes(to + i, from + i);
  };
  fetch_slab(0);
  await_earlier_copies();
  fetch_slab(1);

  float norm[4] = {}, margin[4];
#pragma unroll 2
  for (int step = 0; step < steps; step++) {
    FetchedRows<Precision> fetched;
    fetched.load(*this, step);
    RowPair x[2];
    fetched.round_into(x, scale, norm);
#pragma unroll
    for (int i = 0; i < 4; i++)
      if (step < cache_steps) cached(step, i) = x[i / 2].part[i % 2];
  }
  const float slack = (float)(2 * (Precision::ROUNDING + truncation<Precision>(d)));
#pragma unroll
  for (int i = 0; i < 4; i++) {
    norm[i] += __shfl_xor_sync(ALL_LANES, norm[i], 1);
    norm[i] += __shfl_xor_sync(ALL_LANES, norm[i], 2);
    margin[i] = slack * sqrtf(norm[i] + (float)Precision::underflow(d));
    norm[i] *= 1 - (d + 64) * 0x1p-25f;  // a lane has added d / 4 squares
  }

  TopThree top[4];
  for (int tile = 0, slab = 0; tile < padded_k; tile += TILE) {
    float sums[BANDS][2][4];
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
      const Pack sizes = *(const Pack*)(norms + 2 * (tile + 8 * band + RUN * group));
#pragma unroll
      for (int j = 0; j < RUN; j++)
#pragma unroll
        for (int i = 0; i < 4; i++)
          sums[band][i / 2][i % 2 * 2 + j] = fmaf(-margin[i], sizes.at[2 * j + 1], sizes.at[2 * j]);
    }

    const auto multiply = [&](const RowPair(&x)[2]) {
      await_earlier_copies();
      __syncthreads();  // this slab has arrived, and the one before it is read
      fetch_slab(slab + 2);
      const Fragment* bands = slabs + slab++ % STAGES * SLAB + lane;
#pragma unroll
      for (int band = 0; band < BANDS; band++) {
        const Fragment c = bands[32 * band];
        Precision::multiply_add(sums[band][0], x[0], c);
        Precision::multiply_add(sums[band][1], x[1], c);
      }
    };
    RowPair x[2];
#pragma unroll 1
    for (int step = 0; step < min(steps, cache_steps); step++) {
#pragma unroll
      for (int i = 0; i < 4; i++) x[i / 2].part[i % 2] = cached(step, i);
      multiply(x);
    }
    if (cache_steps < steps) {
      FetchedRows<Precision> next;
      next.load(*this, cache_steps);
#pragma unroll 1
      for (int step = cache_steps; step < steps; step++) {
        float unused[4] = {};
        next.round_into(x, scale, unused);
        next.load(*this, step + 1);  // past the last step, this reads nothing
        multiply(x);
      }
    }

#pragma unroll
    for (int i = 0; i < 4; i++) {
      TileTopThree lowest;
#pragma unroll
      for (int band = 0; band < BANDS; band++) {
        const float* pair = sums[band][i / 2] + i % 2 * 2;
        lowest.insert(pair[0] + norm[i], pair[1] + norm[i], RUN * band);
      }
      lowest.merge_into(top[i], tile + RUN * group);
    }
  }

  int left = 0;
  const float unit = 1 / (scale * scale);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int count = left_to_measure(top[i], margin[i], norms, padded_k, for_utilities);
    if (row(i) > last_row) continue;
    const bool bounded = norm[i] < (float)Precision::LARGEST;
    left += bounded ? count : padded_k / GROUPS;
    top[i].first = bounded ? top[i].first * unit : NO_BOUND;
    top[i].second *= unit;
    top[i].third *= unit;
    top[i].store(row(i), group, candidates, scores);
  }
  return left;
}

// Adds up a number from each thread of the block, in the cache's place.
__device__ inline int block_sum(int value) {
  int* sums = (int*)((Fragment*)shared_memory + STAGES * SLAB);
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  __syncthreads();  // the cache is read
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();  // every warp's sum is written
  int total = 0;
  for (int warp = 0; warp < TENSOR_THREADS / 32; warp++) total += sums[warp];
  __syncthreads();  // the sums are read
  return total;
}

// Each block scores TILE rows against all the centroids. It is content with the coarse product if
// that leaves at most `max_left` distances to measure, and skips it if `max_left` is 0.
extern "C" __global__ void __launch_bounds__(TENSOR_THREADS)
shortlist(const Stored* __restrict__ points, int rows, int d, const float* __restrict__ origin,
          float scale, const float* __restrict__ coarse_columns,
          const float* __restrict__ coarse_norms, const float* __restrict__ fine_columns,
          const float* __restrict__ fine_norms, int padded_k, int cache_steps, int max_left,
          int for_utilities, int* __restrict__ candidates, float* __restrict__ scores) {
  const Index before = (Index)blockIdx.x * TILE;
  const Block block = {points + before * d, origin, (int)(rows - 1 - before), d, padded_k,
                       cache_steps, for_utilities, candidates + before * 2 * GROUPS,
                       scores + before * 3 * GROUPS};
  if (max_left && block_sum(block.score<Coarse>(coarse_columns, coarse_norms, scale)) <= max_left)
    return;
  block.score<Fine>(fine_columns, fine_norms, 1);
}
