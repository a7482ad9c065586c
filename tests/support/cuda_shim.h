// Runs CUDA C++ on the CPU. Each thread of a block is a fiber, and blocks run one at a time.
// A warp runs as far ahead of the others as barriers let it, so a missing barrier shows.

#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __shared__
#define __noinline__
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { unsigned x; } threadIdx, blockIdx, blockDim;
constexpr int SHARED_CAPACITY = 232 * 1024, SHARED_MARGIN = 4096;
alignas(16) char shared_memory[SHARED_CAPACITY + SHARED_MARGIN];

namespace shim {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 64 * 1024 + 192;
constexpr char POISON = -1;  // NaN as a float, and −1 as an index
enum State { READY, AT_WARP, AT_BARRIER, DONE };

struct Fiber {
  void* jump_buffer[5];
  State state;
  int line;       // where it waits
  int exchanges;  // how many it has made with its warp
};

static Fiber fibers[MAX_THREADS];
static char stacks[MAX_THREADS][STACK_BYTES];
static unsigned long long exchanged[2][MAX_THREADS];  // alternating, as lanes resume one by one
static void* scheduler[5];
static unsigned started;
static void (*body)(void**);
static void** arguments;
static sigjmp_buf on_signal;

// These builtins save three registers, where swapcontext would make a system call.
[[gnu::noinline]] static void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] static void transfer(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

static void wait(State state, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  fiber.line = line;
  transfer(fiber.jump_buffer, scheduler);
}

static void fiber_main() {
  for (;;) {
    wait(DONE, 0);
    body(arguments);
  }
}

[[gnu::noinline]] static void start(unsigned thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  threadIdx.x = thread;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Returns the value that each lane of this warp passed in.
template <class T> const unsigned long long* exchange(T value, int line) {
  unsigned long long* values = exchanged[fibers[threadIdx.x].exchanges++ % 2];
  values[threadIdx.x] = 0;
  memcpy(values + threadIdx.x, &value, sizeof value);
  wait(AT_WARP, line);
  return values + threadIdx.x / 32 * 32;
}

static unsigned in_order(unsigned i, unsigned count, bool backwards) {
  return backwards ? count - 1 - i : i;
}

static const char* run_warp(unsigned warp, bool backwards) {
  Fiber* lanes = fibers + 32 * warp;
  do {
    for (unsigned i = 0; i < 32; i++) {
      threadIdx.x = 32 * warp + in_order(i, 32, backwards);
      if (fibers[threadIdx.x].state != DONE) transfer(scheduler, fibers[threadIdx.x].jump_buffer);
    }
    for (unsigned i = 1; i < 32; i++)
      if (lanes[i].state != lanes->state || lanes[i].line != lanes->line)
        return "the lanes of a warp wait at different places";
  } while (lanes->state == AT_WARP);
  return nullptr;
}

static const char* run_block(bool backwards) {
  const unsigned warps = blockDim.x / 32;
  for (unsigned t = 0; t < blockDim.x; t++) fibers[t].state = READY, fibers[t].exchanges = 0;
  do {
    for (unsigned i = 0; i < warps; i++)
      if (const char* error = run_warp(in_order(i, warps, backwards), backwards)) return error;
    for (unsigned i = 1; i < warps; i++)
      if (fibers[32 * i].line != fibers->line)
        return "the warps of a block wait at different places";
  } while (fibers->state == AT_BARRIER);
  return nullptr;
}

static const char* run_grid(unsigned blocks, int shared_bytes, bool backwards) {
  while (started < blockDim.x) start(started++);
  for (unsigned i = 0; i < blocks; i++) {
    blockIdx.x = in_order(i, blocks, backwards);
    memset(shared_memory, POISON, shared_bytes + SHARED_MARGIN);
    if (const char* error = run_block(backwards)) return error;
    const char* margin = shared_memory + shared_bytes;
    if (*margin != POISON || memcmp(margin, margin + 1, SHARED_MARGIN - 1))
      return "a write past the end of shared memory";
  }
  return nullptr;
}

// Guard pages raise SIGSEGV, and the compiler's checks raise SIGILL or SIGTRAP.
static const char* run_guarded(unsigned blocks, int shared_bytes, bool backwards) {
  const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
  struct sigaction action = {}, before[5];
  action.sa_handler = [](int signal) { siglongjmp(on_signal, signal); };
  for (int i = 0; i < 5; i++) sigaction(signals[i], &action, before + i);
  const char* error;
  switch (sigsetjmp(on_signal, 1)) {
    case 0: error = run_grid(blocks, shared_bytes, backwards); break;
    case SIGSEGV: error = "an access out of bounds"; break;
    default: error = "a misaligned access, or an integer overflow";
  }
  for (int i = 0; i < 5; i++) sigaction(signals[i], before + i, nullptr);
  if (error) started = 0;  // the fibers stopped part of the way through
  return error;
}

template <class... Parameter, size_t... I>
void call(void (*kernel)(Parameter...), void** values, std::index_sequence<I...>) {
  kernel(*(Parameter*)values[I]...);
}

template <class... Parameter> void call(void (*kernel)(Parameter...), void** values) {
  call(kernel, values, std::index_sequence_for<Parameter...>());
}

// Three characters a parameter: = for a number, < for an array that is only read and > for one
// that is written, then NumPy's kind and size.
template <class T> char* describe_parameter(char* text) {
  using Item = std::remove_pointer_t<T>;
  *text++ = !std::is_pointer_v<T> ? '=' : std::is_const_v<Item> ? '<' : '>';
  constexpr bool is_float = std::is_floating_point_v<Item> || std::is_class_v<Item>;  // or Half
  *text++ = is_float ? 'f' : std::is_signed_v<Item> ? 'i' : 'u';
  *text++ = '0' + sizeof(Item);
  return text;
}

template <class... Parameter> const char* describe(void (*)(Parameter...)) {
  static char text[3 * sizeof...(Parameter) + 1];
  char* end = text;
  ((end = describe_parameter<Parameter>(end)), ...);
  return text;
}

}  // namespace shim

#define EXPORT_KERNEL(name)                                                                    \
  extern "C" const char* describe_##name() { return shim::describe(name); }                    \
  extern "C" const char* launch_##name(unsigned blocks, unsigned threads, int shared_bytes,    \
                                       int backwards, void** arguments) {                      \
    shim::body = [](void** values) { shim::call(name, values); };                              \
    shim::arguments = arguments;                                                               \
    blockDim.x = threads;                                                                      \
    return shim::run_guarded(blocks, shared_bytes, backwards);                                 \
  }

// Only whole warps are simulated, so a mask that is not full traps.
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step, int line = __builtin_LINE()) {
  if (~mask) __builtin_trap();
  const unsigned long long* values = shim::exchange(value, line);
  memcpy(&value, values + (threadIdx.x % 32 ^ step), sizeof value);
  return value;
}

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  if (~mask || lane < 0 || lane > 31) __builtin_trap();
  memcpy(&value, shim::exchange(value, line) + lane, sizeof value);
  return value;
}

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  if (~mask) __builtin_trap();
  const unsigned long long* votes = shim::exchange(vote, line);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; lane++) ballot |= (unsigned)(votes[lane] != 0) << lane;
  return ballot;
}

inline void __syncthreads(int line = __builtin_LINE()) { shim::wait(shim::AT_BARRIER, line); }
inline int min(int one, int other) { return one < other ? one : other; }
inline int max(int one, int other) { return one > other ? one : other; }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

template <class To, class From> To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }

// These replace the kernels' inline PTX.

inline float from_float16(unsigned short bits) {
  const unsigned size = bits & 0x7fff, exponent = size < 0x7c00 ? 127 - 15 : 255 - 31;
  const float value =
      size < 0x400 ? size * 0x1p-24f : __uint_as_float((size << 13) + (exponent << 23));
  return bits & 0x8000 ? -value : value;
}

// Rounds to the nearest, with ties to even, gradual underflow, and overflow to infinity.
inline unsigned to_float16(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000, bits = __float_as_uint(fabsf(value));
  if (!(fabsf(value) < 65520)) return sign | (value == value ? 0x7c00 : 0x7fff);
  if (fabsf(value) < 0x1p-14f) return sign | (unsigned)rintf(fabsf(value) * 0x1p24f);
  return sign | (((bits + 0xfff + (bits >> 13 & 1)) >> 13) - ((127 - 15) << 10));
}

inline unsigned float16_pair(float first, float second) {
  return to_float16(first) | to_float16(second) << 16;
}

inline unsigned bfloat16_pair(float first, float second) {
  const auto rounded = [](unsigned bits) { return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; };
  return rounded(__float_as_uint(first)) | rounded(__float_as_uint(second)) << 16;
}

// Each term's sum is cut short to float32, which is as badly as a tensor core may do it.
template <bool BFLOAT16>
[[gnu::noinline]] inline void warp_multiply_add(float (&sums)[4], const unsigned (&rows)[4],
                                                const unsigned (&band)[2],
                                                int line = __builtin_LINE()) {
  static float operands[2][shim::MAX_THREADS][3][4];
  auto* lanes = operands[shim::fibers[threadIdx.x].exchanges % 2] + threadIdx.x / 32 * 32;
  const unsigned lane = threadIdx.x % 32;
  const unsigned inputs[3][2] = {{rows[0], rows[2]}, {rows[1], rows[3]}, {band[0], band[1]}};
  for (int part = 0; part < 3; part++)
    for (int e = 0; e < 4; e++) {
      const unsigned bits = inputs[part][e / 2] >> e % 2 * 16;
      lanes[lane][part][e] = BFLOAT16 ? __uint_as_float(bits << 16) : from_float16(bits);
    }
  shim::exchange(0, line);
  for (int holder = 0; holder < 4; holder++)
    for (int i = 0; i < 4; i++) {
      const float* row = lanes[lane / 4 * 4 + holder][i / 2];
      const float* column = lanes[(lane % 4 * 2 + i % 2) * 4 + holder][2];
      double sum = sums[i];
      for (int e = 0; e < 4; e++)
        sum = __longlong_as_double(__double_as_longlong(sum + row[e] * column[e]) & -(1LL << 29));
      sums[i] = sum == sum ? sum : __uint_as_float(0x7fffffff);  // a card's NaN is positive
    }
}

// A copy lands as late as it may. Until then its target is poisoned, since it might land at once.
static struct Copies {
  struct { void* to; const void* from; } waiting[16];
  int earlier, count;
} copies[shim::MAX_THREADS];

inline void copy_16_bytes(void* shared, const void* global) {
  if (((size_t)shared | (size_t)global) % 16) __builtin_trap();
  Copies& own = copies[threadIdx.x];
  own.waiting[own.count++] = {memset(shared, shim::POISON, 16), global};
}

inline void await_earlier_copies() {
  Copies& own = copies[threadIdx.x];
  for (int i = 0; i < own.count; i++) {
    if (i < own.earlier) memcpy(own.waiting[i].to, own.waiting[i].from, 16);
    else own.waiting[i - own.earlier] = own.waiting[i];
  }
  own.earlier = own.count -= own.earlier;
}
