/* Matrix products with a packed right side, the exponential, and phases of work, for the layers' kernels. */
#include "kernels.h"

#include <sched.h>
#include <stdatomic.h>

/* A panel is WIDE columns of a matrix, row after row. A tile of the product, TALL rows of ACROSS vectors, stays in the
 * registers. Where those are few, the tile is narrow and not short, so that it reads the panel half as fast. */
enum { LANES = WIDEST, WIDE = 4 * LANES, TALL = 6, ACROSS = LANES == 16 ? 4 : 2, DEEP = 256 };
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Word __attribute__((may_alias));
#define INLINE static inline __attribute__((always_inline))

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t pieces(int64_t size, int64_t each) { return (size + each - 1) / each; }

/* Only the first `count` lanes touch memory. */
INLINE Vector load(const float *from, int64_t count) {
  if (count >= LANES) return *(const Vector *)from;
  Vector some = {0};
  if (count > 0) memcpy(&some, from, 4 * count);
  return some;
}

INLINE void store(float *to, Vector value, int64_t count) {
  if (count >= LANES) *(Vector *)to = value;
  else if (count > 0) memcpy(to, &(Vector[1]){value}, 4 * count);
}

INLINE Vector choose(Bits where, Vector a, Vector b) { return (Vector)((where & (Bits)a) | (~where & (Bits)b)); }
INLINE Vector larger(Vector a, Vector b) { return choose((Bits)(a < b), b, a); }

/* 2ⁿ times the Taylor series of what is left, to a relative 2e-7. NaN stays NaN. */
INLINE Vector exponential(Vector x) {
  const Bits tiny = (Bits)(x < -80);
  x = choose((Bits)(x > 80), (Vector){0} + 80, x);
  const Vector shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f; /* The sum rounds to a whole n. */
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const Vector tail = 1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f)));
  const Vector power = (1 + r * (1 + r * (0.5f + r * tail))) * (Vector)(((Bits)shifted + 127) << 23);
  return choose(tiny, (Vector){0}, power);
}

INLINE Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }
INLINE Vector squash(Vector x) { return 2 * sigmoid(2 * x) - 1; }

typedef struct {
  const float *at;
  int64_t down, across; /* The strides between rows and between columns. */
  const Vector *copy;   /* The whole matrix in bfloat16, if `reused` has made that. */
} Matrix;

INLINE Matrix from_entry(Matrix a, int64_t row, int64_t column) {
  return (Matrix){.at = a.at + row * a.down + column * a.across, .down = a.down, .across = a.across};
}

/* A panel must be sealed before it is a right side. In bfloat16 that rounds it in place, to half its size. */
INLINE const Vector *from_depth(const Vector *sealed, int64_t k) { return sealed + (4 * k >> BFLOAT16); }

#if BFLOAT16
#include "bfloat16.h"
#define ADD_PRODUCT(sum, at, vector) sum = add_pairs(sum, at, vector)
#else
INLINE void seal(Vector *panel, int64_t depth) {}
#define ADD_PRODUCT(sum, at, vector) sum += *(at) * vector
#endif

#if BFLOAT16 && defined(__AMX_BF16__) && defined(__linux__)
#define AMX 1
#include "amx.h"
#else
#define AMX 0
#define round_whole pair_rows

/* For each row of the panel, it also starts fetching `pace` more bytes of what comes `later`. */
INLINE void tile(Vector *out, Matrix a, const Vector *panel, int64_t depth, int keep, int rows, int vectors,
                 const char *later, int64_t pace) {
  Vector sums[TALL][ACROSS];
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = keep ? out[4 * i + v] : (Vector){0};
  for (int64_t k = 0; k < depth; k++, a.at += a.across, panel += 4, later += pace) {
    __builtin_prefetch(later, 0, 2);
    UNROLLED for (int v = 0; v < vectors * LANES; v += 16) __builtin_prefetch((const float *)(panel + 4 * 12) + v);
    UNROLLED for (int i = 0; i < rows; i++)
      UNROLLED for (int v = 0; v < vectors; v++) ADD_PRODUCT(sums[i][v], a.at + i * a.down, panel[v]);
  }
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int v = 0; v < vectors; v++) out[4 * i + v] = sums[i][v];
}

/* out = a × panel, plus what it held if `keep`. `out` is a panel too. Vectors past `columns` may be left as they were.
 * `next` is a panel's worth of what the caller will probably want next; it is never read. The tiles share the work of
 * bringing it into the cache, since otherwise one tile waits for all of it. */
static __attribute__((noinline)) void multiply(Vector *out, Matrix a, const Vector *panel, int64_t rows, int64_t depth,
                                               int64_t columns, int keep, const Vector *next) {
  const int64_t pace = least(64, pieces(4 * WIDE << BFLOAT16, rows / TALL + !(rows / TALL)));
  for (int64_t k = 0; k < depth; k += DEEP) {
    const int64_t deep = least(DEEP, depth - k), steps = pieces(deep, 1 + BFLOAT16);
    const Vector *right = from_depth(panel, k);
    for (int64_t i = 0, tall; i < rows; i += tall) {
      tall = rows - i >= TALL && rows - i != TALL + 2 ? TALL : rows - i >= TALL * 2 / 3 ? TALL * 2 / 3 : 1;
      Matrix left = from_entry(a, i, k);
#if BFLOAT16
      _Alignas(64) Vector left_pairs[DEEP / 2];
      left = a.copy ? from_entry(pairs_at(a.copy, a, rows, depth), i, k / 2) : pair_rows(left_pairs, left, tall, deep);
#endif
      const char *later = (const char *)(k + DEEP < depth ? from_depth(panel, k + DEEP) : next) + i / TALL * steps * pace;
#define TILE(rows, vectors) tile(out + 4 * i + v, left, right + v, steps, keep || k, rows, vectors, later, pace)
#define TILES(rows) wanted > 2 ? TILE(rows, ACROSS) : wanted > 1 ? TILE(rows, 2) : TILE(rows, 1)
      for (int64_t v = 0, wanted = pieces(columns, LANES); v < 4 && wanted > 0; v += ACROSS, wanted -= ACROSS)
        tall == TALL ? TILES(TALL) : tall > 1 ? TILES(TALL * 2 / 3) : TILES(1);
    }
  }
}
#endif

/* A left side that serves several products is rounded to bfloat16 only once, if it fits in the room. */
enum { ROOM = BFLOAT16 ? DEEP * DEEP / LANES : 1 };
typedef struct {
  _Alignas(64) Vector vectors[ROOM];
  int64_t used;
} Room;

INLINE Matrix reused(Room *room, Matrix a, int64_t rows, int64_t depth) {
#if BFLOAT16
  const int64_t size = pieces(rows, LANES) * pieces(depth, 2 * LANES) * LANES;
  if (room->used + size > ROOM) return a;
  round_whole(room->vectors + room->used, a, rows, depth);
  a.copy = room->vectors + room->used, room->used += size;
#endif
  return a;
}

/* Room that lasts from call to call, since fresh pages cost more than the products do. */
static void *scratch(size_t bytes) {
  static void *room;
  static size_t size;
  if (bytes > size) free(room), room = allocate(bytes), size = room ? bytes : 0;
  return room;
}

/* Tasks are taken in order, by whichever thread is free, and a phase starts when the one before it has ended. So the
 * result does not depend on the number of threads. */
typedef void Task(void *job, int64_t phase, int64_t task, int thread);
typedef struct {
  Task *task;
  void *job;
  int64_t phases, tasks;
  _Alignas(128) atomic_llong taken;
  _Alignas(128) atomic_llong ended;
} Phases;

static void take_tasks(void *shared, int thread) {
  Phases *p = shared;
  for (int64_t n; (n = atomic_fetch_add(&p->taken, 1)) < p->phases * p->tasks; atomic_fetch_add(&p->ended, 1)) {
    while (atomic_load(&p->ended) < n - n % p->tasks) sched_yield();
    p->task(p->job, n / p->tasks, n % p->tasks, thread);
  }
}

static void in_phases(Task *task, void *job, int64_t phases, int64_t tasks) {
  in_parallel(take_tasks, &(Phases){.task = task, .job = job, .phases = phases, .tasks = tasks}, least(THREADS, tasks));
}
