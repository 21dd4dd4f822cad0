/* One SGD step of CBOW with negative sampling, as an XLA FFI handler. cbow_kernel.py builds and calls it.
 *
 * It computes what training/sparse.py does: every gradient is taken at the old weights and summed by row, and the
 * tables are changed in place only if the loss is finite. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

enum { INPUTS, OUTPUTS, IDS, BEFORE, AFTER, NEGATIVES, SETTINGS }; /* The arguments. */
enum { RATE, MEAN, MAX_REPEATS, CLIP, SCALE };                     /* The entries of SETTINGS. */
enum { AHEAD = 4 };                                                /* Prefetch this many words or rows ahead. */

/* The gradient of one table's touched rows. Between steps it is all zeros. */
typedef struct {
  int32_t *slot_of; /* For each word, its slot plus one, or zero. */
  int32_t *word_of;
  float *uses, *sums;
  int64_t used, words, slots, dim;
} Gradient;

static Gradient gradients[2]; /* Kept between steps, since fresh pages cost more than the sums do. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int reserve(Gradient *g, int64_t words, int64_t slots, int64_t dim) {
  if (g->words >= words && g->slots >= slots && g->dim == dim) return 1;
  free(g->slot_of), free(g->word_of), free(g->uses), free(g->sums);
  *g = (Gradient){calloc(words, 4), calloc(slots, 4), calloc(slots, 4), calloc(slots * dim, 4), 0, 0, 0, dim};
  if (!g->slot_of || !g->word_of || !g->uses || !g->sums) return 0;
  g->words = words, g->slots = slots;
  return 1;
}

static inline void prefetch(const float *row, int dim) {
  for (int d = 0; d < dim; d += 16) __builtin_prefetch(row + d);
}

/* Where a word's gradient is summed. */
static inline float *touch(Gradient *g, int32_t word, float uses) {
  if (!g->slot_of[word]) g->word_of[g->used] = word, g->slot_of[word] = ++g->used;
  int64_t slot = g->slot_of[word] - 1;
  g->uses[slot] += uses;
  return g->sums + slot * g->dim;
}

static inline float dot(const float *a, const float *b, int dim) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int d = 0; d < dim; d++) sum += a[d] * b[d];
  return sum;
}

static inline void add(float *restrict to, float weight, const float *restrict from, int dim) {
#pragma omp simd
  for (int d = 0; d < dim; d++) to[d] += weight * from[d];
}

typedef struct {
  const float *inputs, *outputs;
  int dim, length, window, shared_by, negatives, mean;
} Model;

/* Add one row's gradients, and return its loss. */
static double add_row(const Model *m, const int32_t *ids, const int32_t *before, const int32_t *after,
                      const int32_t *negatives) {
  const int64_t dim = m->dim;
  float context[dim], d_context[dim];
  double loss = 0;
  for (int t = 0; t < m->length; t++) {
    if (!(before[t] + after[t])) continue;
    const int32_t *middle = ids + m->window + t, *noise = negatives + t / m->shared_by * m->negatives;
    if (t + AHEAD < m->length) {
      prefetch(m->inputs + middle[AHEAD + m->window] * dim, dim);
      prefetch(m->outputs + middle[AHEAD] * dim, dim);
    }
    if (t + m->shared_by < m->length)
      for (int k = t % m->shared_by; k < m->negatives; k += m->shared_by)
        prefetch(m->outputs + noise[m->negatives + k] * dim, dim);

    const float share = m->mean ? 1.0f / (before[t] + after[t]) : 1;
    memset(context, 0, sizeof context), memset(d_context, 0, sizeof d_context);
    for (int k = -before[t]; k <= after[t]; k++)
      if (k) add(context, share, m->inputs + middle[k] * dim, dim);
    for (int k = -1; k < m->negatives; k++) {
      const int32_t word = k < 0 ? *middle : noise[k];
      const float *output = m->outputs + word * dim, sign = k < 0 ? -1 : 1;
      const float score = sign * dot(context, output, dim), odds = expf(-fabsf(score));
      const float slope = sign * (score > 0 ? 1 : odds) / (1 + odds);
      loss += (score < 0 ? 0 : score) + logf(1 + odds);
      add(d_context, slope, output, dim);
      add(touch(&gradients[OUTPUTS], word, 1), slope, context, dim);
    }
    for (int k = -before[t]; k <= after[t]; k++)
      if (k) add(touch(&gradients[INPUTS], middle[k], share), share, d_context, dim);
  }
  return loss;
}

/* The squared norm of the damped gradient. With a `table`, also take a step of `rate`, and clear the gradient. */
static double visit(Gradient *g, float max_repeats, float *table, float rate) {
  double squares = 0;
  for (int64_t slot = 0; slot < g->used; slot++) {
    float *sum = g->sums + slot * g->dim;
    const float damping = max_repeats && g->uses[slot] > max_repeats ? max_repeats / g->uses[slot] : 1;
    squares += damping * damping * dot(sum, sum, g->dim);
    if (!table) continue;
    if (slot + AHEAD < g->used) prefetch(table + g->word_of[slot + AHEAD] * g->dim, g->dim);
    if (rate) add(table + g->word_of[slot] * g->dim, -rate * damping, sum, g->dim);
    memset(sum, 0, g->dim * sizeof *sum);
    g->uses[slot] = g->slot_of[g->word_of[slot]] = 0;
  }
  if (table) g->used = 0;
  return squares;
}

/* The results are the two tables, which alias the arguments, and (loss, gradient norm). Returns 0 if out of memory. */
static int step(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) {
  const int64_t words = in[INPUTS]->dims[0], rows = in[IDS]->dims[0], width = in[IDS]->dims[1];
  const int64_t length = in[BEFORE]->dims[1], groups = in[NEGATIVES]->dims[1], count = in[NEGATIVES]->dims[2];
  const int32_t *ids = in[IDS]->data, *before = in[BEFORE]->data, *after = in[AFTER]->data;
  const int32_t *negatives = in[NEGATIVES]->data;
  const float *settings = in[SETTINGS]->data, repeats = settings[MAX_REPEATS], scale = settings[SCALE];
  const Model model = {out[INPUTS]->data,    out[OUTPUTS]->data, in[INPUTS]->dims[1], length,
                       (width - length) / 2, length / groups,    count,               settings[MEAN] != 0};
  if (!reserve(&gradients[INPUTS], words, rows * width, model.dim)) return 0;
  if (!reserve(&gradients[OUTPUTS], words, rows * (length + groups * count), model.dim)) return 0;

  double loss = 0, squares = 0;
  for (int64_t r = 0; r < rows; r++)
    loss += add_row(&model, ids + r * width, before + r * length, after + r * length, negatives + r * groups * count);
  float rate = isfinite((float)loss) ? settings[RATE] * scale : 0;
  if (settings[CLIP]) {
    const float norm = scale * sqrt(visit(&gradients[0], repeats, 0, 0) + visit(&gradients[1], repeats, 0, 0));
    rate = isfinite(norm) ? rate * fminf(1, settings[CLIP] / (norm + 1e-6f)) : 0;
  }
  for (int table = INPUTS; table <= OUTPUTS; table++) squares += visit(&gradients[table], repeats, out[table]->data, rate);
  float *report = out[2]->data;
  report[0] = loss, report[1] = scale * sqrt(squares);
  return 1;
}

XLA_FFI_Error *cbow_step(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *about = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    about->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, 0, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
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
