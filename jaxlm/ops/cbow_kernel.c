/* One SGD step of CBOW with negative sampling, as an XLA FFI handler. cbow_kernel.py builds it for one DIM.
 *
 * It computes what training/sparse.py does: every gradient is taken at the old weights and summed by row, and the
 * tables are changed in place only if the loss is finite. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "xla/ffi/api/c_api.h"

enum { INPUTS, OUTPUTS, IDS, BEFORE, AFTER, NEGATIVES, SETTINGS }; /* The arguments. */
enum { RATE, MEAN, MAX_REPEATS, CLIP, SCALE };                     /* The entries of SETTINGS. */
enum { AHEAD = 8 };                                                /* Prefetch this many words or rows ahead. */

/* A row is VECTORS vectors, of which the last may overlap the one before. A block of them fits in the registers. */
enum { LANES = DIM < 8 ? 1 : 8, VECTORS = (DIM + LANES - 1) / LANES };
enum { BLOCK = 13, BLOCKS = (VECTORS + BLOCK - 1) / BLOCK };
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Row[DIM];
#define AT(row, v) (*(Vector *)((row) + ((v) == VECTORS - 1 ? DIM - LANES : (v) * LANES)))
#define UNROLLED _Pragma("GCC unroll 64")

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
  float halves[2] = {0};
  UNROLLED for (int lane = 0; lane < LANES; lane++) halves[lane % 2] += all[lane];
  return halves[0] + halves[1];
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
} Gradient;

static Gradient gradients[2]; /* Kept between steps, since fresh pages cost more than the sums do. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int reserve(Gradient *g, int64_t words, int64_t slots) {
  if (g->words >= words && g->slots >= slots) return 1;
  free(g->slot_of), free(g->word_of), free(g->uses), free(g->sums);
  *g = (Gradient){calloc(words, 4), calloc(slots, 4), calloc(slots, 4), calloc(slots + AHEAD, sizeof(Row))};
  if (!g->slot_of || !g->word_of || !g->uses || !g->sums) return 0;
  g->words = words, g->slots = slots;
  return 1;
}

/* Add a weighted sum of rows to a word's gradient. */
static inline void add(Gradient *g, int32_t word, float uses, const float **rows, const float *weights, int count) {
  const int seen = g->slot_of[word] != 0;
  if (!seen) g->word_of[g->used] = word, g->uses[g->used] = 0, g->slot_of[word] = ++g->used;
  const int64_t slot = g->slot_of[word] - 1;
  g->uses[slot] += uses;
  mix(g->sums[slot], seen, rows, weights, count);
}

static inline void prefetch_gradient(const Gradient *g, int32_t word) {
  prefetch(g->sums[g->slot_of[word] ? g->slot_of[word] - 1 : g->used + AHEAD - 1]);
}

typedef struct {
  Row *inputs, *outputs;
  int length, window, shared_by, negatives, mean;
  Row *contexts, *d_contexts; /* Room for one run of words that share their noise, and for one row of the batch. */
  float *slopes;              /* Room for (negatives, shared_by). */
} Model;

typedef struct {
  const int32_t *middle, *before, *after, *noise; /* `middle` has `window` more ids on each side. */
} Line;

static inline float share_of(const Model *m, const Line *line, int t) {
  const int size = line->before[t] + line->after[t];
  return m->mean && size ? 1.0f / size : 1;
}

/* For the run of words that starts at `first`, add the outputs' gradients and keep the contexts'. Returns the loss. */
static double add_outputs(const Model *m, const Line *line, int first) {
  const int32_t *noise = line->noise + first / m->shared_by * m->negatives;
  const float *rows[2 * m->window], *outputs[1 + m->negatives], *contexts[m->shared_by];
  float weights[2 * m->window], slopes[1 + m->negatives];
  double loss = 0, product = 1; /* One logarithm of a product stands for many. */
  int real = 0;
  for (int k = 0; k < m->negatives; k++) outputs[1 + k] = m->outputs[noise[k]];
  for (int t = first; t < first + m->shared_by; t++) {
    if (!(line->before[t] + line->after[t])) continue;
    if (t + AHEAD < m->length)
      prefetch(m->inputs[line->middle[t + AHEAD]]), prefetch(m->outputs[line->middle[t + AHEAD]]);
    for (int k = t - first; k < m->negatives; k += m->shared_by) {
      if (first + m->shared_by < m->length) prefetch(m->outputs[noise[m->negatives + k]]);
      prefetch_gradient(&gradients[OUTPUTS], noise[k]);
    }
    prefetch_gradient(&gradients[OUTPUTS], line->middle[t]);

    const float share = share_of(m, line, t);
    int count = 0;
    for (int k = -line->before[t]; k < line->after[t]; k++)
      rows[count] = m->inputs[line->middle[t + k + (k >= 0)]], weights[count++] = share;
    mix(m->contexts[real], 0, rows, weights, count);
    contexts[real] = m->contexts[real], outputs[0] = m->outputs[line->middle[t]];
    for (int k = 0; k <= m->negatives; k++) slopes[k] = dot(contexts[real], outputs[k]);
    for (int k = 0; k <= m->negatives; k++) {
      const float sign = k ? 1 : -1, score = sign * slopes[k], odds = expf(-fabsf(score));
      slopes[k] = sign * (0.5f + copysignf(1 / (1 + odds) - 0.5f, score));
      loss += 0.5f * (score + fabsf(score)), product *= 1 + odds;
      if (product > 1e300) loss += log(product), product = 1;
      if (k) m->slopes[(k - 1) * (int64_t)m->shared_by + real] = slopes[k];
    }
    mix(m->d_contexts[t], 0, outputs, slopes, 1 + m->negatives);
    add(&gradients[OUTPUTS], line->middle[t], 1, contexts + real++, slopes, 1);
  }
  for (int64_t k = 0; real && k < m->negatives; k++)
    add(&gradients[OUTPUTS], noise[k], real, contexts, m->slopes + k * m->shared_by, real);
  return loss + log(product);
}

/* Each word gathers the gradients of the contexts that it is in. */
static void add_inputs(const Model *m, const Line *line) {
  const float *rows[2 * m->window + 1];
  float weights[2 * m->window + 1], shares[m->length];
  int end = 0;
  for (int t = 0; t < m->length; t++) {
    shares[t] = share_of(m, line, t);
    end = line->before[t] + line->after[t] ? t + 1 : end;
  }
  for (int at = -m->window; at < end + m->window; at++) {
    if (at + 2 < end) prefetch_gradient(&gradients[INPUTS], line->middle[at + 2]);
    int count = 0;
    float uses = 0;
    for (int t = at > m->window ? at - m->window : 0; t <= at + m->window && t < end; t++) {
      rows[count] = m->d_contexts[t], weights[count] = shares[t];
      count += (t != at) & (t - line->before[t] <= at) & (at <= t + line->after[t]);
    }
    for (int i = 0; i < count; i++) uses += weights[i];
    if (count) add(&gradients[INPUTS], line->middle[at], uses, rows, weights, count);
  }
}

/* The squared norm of the damped gradient. With a `table`, also take a step of `rate`, and clear the gradient. */
static double visit(Gradient *g, float max_repeats, Row *table, float rate) {
  double squares = 0;
  for (int64_t slot = 0; slot < g->used; slot++) {
    const float *sum = g->sums[slot];
    const float damping = max_repeats && g->uses[slot] > max_repeats ? max_repeats / g->uses[slot] : 1;
    squares += damping * damping * dot(sum, sum);
    if (!table) continue;
    if (slot + AHEAD < g->used) prefetch(table[g->word_of[slot + AHEAD]]);
    if (rate) mix(table[g->word_of[slot]], 1, &sum, &(float){-rate * damping}, 1);
    g->slot_of[g->word_of[slot]] = 0;
  }
  if (table) g->used = 0;
  return squares;
}

/* The results are the two tables, which alias the arguments, and (loss, gradient norm). Returns 0 if out of memory. */
static int step(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) {
  const int64_t words = in[INPUTS]->dims[0], rows = in[IDS]->dims[0], width = in[IDS]->dims[1];
  const int64_t length = in[BEFORE]->dims[1], groups = in[NEGATIVES]->dims[1], count = in[NEGATIVES]->dims[2];
  const int32_t *ids = in[IDS]->data, *before = in[BEFORE]->data, *after = in[AFTER]->data;
  const int32_t *noise = in[NEGATIVES]->data;
  const float *settings = in[SETTINGS]->data, repeats = settings[MAX_REPEATS], scale = settings[SCALE];
  if (!reserve(&gradients[INPUTS], words, rows * width)) return 0;
  if (!reserve(&gradients[OUTPUTS], words, rows * (length + groups * count))) return 0;
  Row *room = malloc(2 * length * sizeof(Row) + length / groups * count * sizeof(float));
  if (!room) return 0;
  const Model model = {out[INPUTS]->data, out[OUTPUTS]->data, length, (width - length) / 2, length / groups, count,
                       settings[MEAN] != 0, room, room + length, room[2 * length]};

  double loss = 0, squares = 0;
  for (int64_t r = 0; r < rows; r++) {
    const Line line = {ids + r * width + model.window, before + r * length, after + r * length,
                       noise + r * groups * count};
    for (int first = 0; first < length; first += model.shared_by) loss += add_outputs(&model, &line, first);
    add_inputs(&model, &line);
  }
  free(room);
  float rate = isfinite((float)loss) ? settings[RATE] * scale : 0;
  if (settings[CLIP]) {
    const float norm = scale * sqrt(visit(&gradients[0], repeats, 0, 0) + visit(&gradients[1], repeats, 0, 0));
    rate = isfinite(norm) ? rate * fminf(1, settings[CLIP] / (norm + 1e-6f)) : 0;
  }
  for (int table = INPUTS; table <= OUTPUTS; table++)
    squares += visit(&gradients[table], repeats, out[table]->data, rate);
  float *report = out[2]->data;
  report[0] = loss, report[1] = scale * sqrt(squares);
  return 1;
}

XLA_FFI_Error *cbow_step(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *about = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    about->api_version =
        (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, 0, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    about->traits = 0, about->state_type_id = (XLA_FFI_TypeId){0};
    return NULL;
  }
  pthread_mutex_lock(&lock);
  const int done = step((XLA_FFI_Buffer **)frame->args.args, (XLA_FFI_Buffer **)frame->rets.rets);
  pthread_mutex_unlock(&lock);
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, "no room for the CBOW gradient",
                                     XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  return done ? NULL : frame->api->XLA_FFI_Error_Create(&error);
}
