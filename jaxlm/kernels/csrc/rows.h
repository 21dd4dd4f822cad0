/* Rows of DIM floats, and sums of them by word. */
#pragma once
#include "kernels.h"

enum { AHEAD = 8 }; /* Prefetch this many words or rows ahead. */

/* A row is VECTORS vectors, of which the last may overlap the one before. A block of them fits in the registers. */
enum { LANES = DIM < 8 ? 1 : DIM < WIDEST ? 8 : WIDEST, VECTORS = (DIM + LANES - 1) / LANES };
enum { BLOCK = WIDEST == 16 ? 20 : 13, BLOCKS = (VECTORS + BLOCK - 1) / BLOCK };
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Row[DIM];
#define AT(row, v) (*(Vector *)((row) + ((v) == VECTORS - 1 ? DIM - LANES : (v) * LANES)))

/* Set `to` to a weighted sum of rows, plus what it held if `keep`. */
static inline void mix(float *to, int keep, const float **rows, const float *weights, int count) {
  UNROLLED for (int block = 0; block < BLOCKS; block++) {
    const int first = block * VECTORS / BLOCKS, width = (block + 1) * VECTORS / BLOCKS - first;
    Vector sums[BLOCK] = {0};
    if (keep) UNROLLED for (int v = 0; v < width; v++) sums[v] = AT(to, first + v);
    for (int i = 0; i < count; i++)
      UNROLLED for (int v = 0; v < width; v++) sums[v] += weights[i] * AT(rows[i], first + v);
    UNROLLED for (int v = 0; v < width; v++) AT(to, first + v) = sums[v];
  }
}

static inline float dot(const float *a, const float *b) {
  Vector sums[3] = {0}, fresh = {0};
  UNROLLED for (int lane = VECTORS * LANES - DIM; lane < LANES; lane++) fresh[lane] = 1;
  UNROLLED for (int v = 0; v < VECTORS - 1; v++) sums[v % 3] += AT(a, v) * AT(b, v);
  const Vector all = sums[0] + sums[1] + (sums[2] + fresh * AT(a, VECTORS - 1) * AT(b, VECTORS - 1));
  typedef float Quarter __attribute__((vector_size(16)));
  union { Vector whole; Quarter quarters[(LANES + 3) / 4]; } split = {all};
  if (LANES == 1) return all[0];
  UNROLLED for (int q = 1; q < LANES / 4; q++) split.quarters[0] += split.quarters[q];
  return (split.quarters[0][0] + split.quarters[0][2]) + (split.quarters[0][1] + split.quarters[0][3]);
}

static inline void prefetch(const float *row) {
  UNROLLED for (int d = 0; d < DIM + 15; d += 16) __builtin_prefetch(row + d);
}

/* The gradient of one table's touched rows. */
typedef struct {
  int32_t *slot_of; /* For each word, its slot plus one. Between steps, all zeros. */
  int32_t *word_of;
  float *uses;
  Row *sums;
  int64_t used, words, slots;
} __attribute__((aligned(128))) Gradient;

static int reserve(Gradient *g, int64_t words, int64_t slots) {
  if (g->words >= words && g->slots >= slots) return 1;
  free(g->slot_of), free(g->word_of), free(g->uses), free(g->sums);
  *g = (Gradient){.slot_of = calloc(words, 4), .word_of = calloc(slots, 4), .uses = calloc(slots, 4),
                  .sums = allocate((slots + AHEAD) * sizeof(Row))};
  if (!g->slot_of || !g->word_of || !g->uses || !g->sums) return 0;
  g->words = words, g->slots = slots;
  return 1;
}

static void clear(Gradient *g) {
  while (g->used) g->slot_of[g->word_of[--g->used]] = 0;
}

/* Give a slot to a word that has none. */
static inline void enter(Gradient *g, int32_t word) {
  g->word_of[g->used] = word;
  g->uses[g->used] = 0;
  g->slot_of[word] = ++g->used;
}

/* Add a weighted sum of rows to a word's gradient. */
static inline void add(Gradient *g, int32_t word, float uses, const float **rows, const float *weights, int count) {
  const int seen = g->slot_of[word] != 0;
  if (!seen) enter(g, word);
  const int64_t slot = g->slot_of[word] - 1;
  g->uses[slot] += uses;
  mix(g->sums[slot], seen, rows, weights, count);
}

static inline void prefetch_gradient(const Gradient *g, int32_t word) {
  prefetch(g->sums[g->slot_of[word] ? g->slot_of[word] - 1 : g->used + AHEAD - 1]);
}

/* What to scale a row's gradient by, so that it counts as at most `max_repeats` uses. */
static inline float damping_for(float uses, float max_repeats) {
  return max_repeats && uses > max_repeats ? max_repeats / uses : 1;
}
