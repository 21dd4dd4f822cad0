/* Matrix products with a packed right side, and phases of work, for the layers' kernels. */
#pragma once
#include "vectors.h"

#include <sched.h>
#include <stdatomic.h>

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
