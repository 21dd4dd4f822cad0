/* One SGD step of CBOW with negative sampling, as an XLA FFI handler. cbow_kernel.py builds it for one DIM.
 *
 * It computes what training/sparse.py does: every gradient is taken at the old weights and summed by row, and the
 * tables are changed in place only if the loss is finite.
 * Each thread sums the gradients of its own rows of the batch. */
#include "kernels.h"

enum { INPUTS, OUTPUTS, IDS, BEFORE, AFTER, NEGATIVES, SETTINGS }; /* The arguments. */
enum { RATE, MEAN, MAX_REPEATS, CLIP, SCALE, THREADS };            /* The entries of SETTINGS. */
enum { AHEAD = 8 };                                                /* Prefetch this many words or rows ahead. */
enum { MOST_THREADS = 16 };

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

/* For each thread and table. Kept between steps, since fresh pages cost more than the sums do. */
static Gradient gradients[MOST_THREADS][2];

static int reserve(Gradient *g, int64_t words, int64_t slots) {
  if (g->words >= words && g->slots >= slots) return 1;
  free(g->slot_of), free(g->word_of), free(g->uses), free(g->sums);
  *g = (Gradient){.slot_of = calloc(words, 4), .word_of = calloc(slots, 4), .uses = calloc(slots, 4),
                  .sums = allocate((slots + AHEAD) * sizeof(Row))};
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
  Gradient *gradients;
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
      prefetch_gradient(&m->gradients[OUTPUTS], noise[k]);
    }
    prefetch_gradient(&m->gradients[OUTPUTS], line->middle[t]);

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
    add(&m->gradients[OUTPUTS], line->middle[t], 1, contexts + real++, slopes, 1);
  }
  for (int64_t k = 0; real && k < m->negatives; k++)
    add(&m->gradients[OUTPUTS], noise[k], real, contexts, m->slopes + k * m->shared_by, real);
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
    if (at + 2 < end) prefetch_gradient(&m->gradients[INPUTS], line->middle[at + 2]);
    int count = 0;
    float uses = 0;
    for (int t = at > m->window ? at - m->window : 0; t <= at + m->window && t < end; t++) {
      rows[count] = m->d_contexts[t], weights[count] = shares[t];
      count += (t != at) & (t - line->before[t] <= at) & (at <= t + line->after[t]);
    }
    for (int i = 0; i < count; i++) uses += weights[i];
    if (count) add(&m->gradients[INPUTS], line->middle[at], uses, rows, weights, count);
  }
}

typedef struct {
  XLA_FFI_Buffer **in, **out;
  int threads;
  float rate;
  char *room;
  size_t room_each;
  double results[MOST_THREADS];
} Job;

/* A thread's result is the loss of its rows. */
static void add_rows(void *shared, int thread) {
  Job *job = shared;
  XLA_FFI_Buffer **in = job->in;
  const int64_t rows = in[IDS]->dims[0], width = in[IDS]->dims[1], length = in[BEFORE]->dims[1];
  const int64_t groups = in[NEGATIVES]->dims[1], count = in[NEGATIVES]->dims[2];
  const int32_t *ids = in[IDS]->data, *before = in[BEFORE]->data, *after = in[AFTER]->data;
  const int32_t *noise = in[NEGATIVES]->data;
  const float *settings = in[SETTINGS]->data;
  Row *room = (Row *)(job->room + thread * job->room_each);
  const Model model = {.inputs = job->out[INPUTS]->data, .outputs = job->out[OUTPUTS]->data, .length = length,
                       .window = (width - length) / 2, .shared_by = length / groups, .negatives = count,
                       .mean = settings[MEAN] != 0, .gradients = gradients[thread], .contexts = room,
                       .d_contexts = room + length, .slopes = room[2 * length]};
  double loss = 0;
  for (int64_t r = thread; r < rows; r += job->threads) {
    const Line line = {.middle = ids + r * width + model.window, .before = before + r * length,
                       .after = after + r * length, .noise = noise + r * groups * count};
    for (int first = 0; first < length; first += model.shared_by) loss += add_outputs(&model, &line, first);
    add_inputs(&model, &line);
  }
  job->results[thread] = loss;
}

/* Gather a word's gradient from every thread, unless another thread is to do so. Returns the number of rows. */
static inline int gather(const Job *job, int table, int32_t word, int thread, const float **rows, float *uses) {
  int count = 0, holders[MOST_THREADS];
  for (int other = 0; other < job->threads; other++) {
    const Gradient *g = &gradients[other][table];
    const int32_t slot = g->slot_of[word];
    if (slot) holders[count] = other, rows[count++] = g->sums[slot - 1], *uses += g->uses[slot - 1];
  }
  return holders[count > 1 ? word % count : 0] == thread ? count : 0;
}

/* A thread's result is the squared norm of its words' damped gradient. If the job has a rate, take that step too. */
static void visit_words(void *shared, int thread) {
  Job *job = shared;
  const float max_repeats = ((const float *)job->in[SETTINGS]->data)[MAX_REPEATS];
  float ones[MOST_THREADS];
  for (int i = 0; i < MOST_THREADS; i++) ones[i] = 1;
  double squares = 0;
  for (int table = INPUTS; table <= OUTPUTS; table++) {
    const Gradient *g = &gradients[thread][table];
    Row *weights = job->out[table]->data, total;
    for (int64_t slot = 0; slot < g->used; slot++) {
      const float *rows[MOST_THREADS];
      float uses = 0;
      if (job->rate && slot + AHEAD < g->used) prefetch(weights[g->word_of[slot + AHEAD]]);
      const int count = gather(job, table, g->word_of[slot], thread, rows, &uses);
      if (!count) continue;
      if (count > 1) mix(total, 0, rows, ones, count), rows[0] = total;
      const float damping = max_repeats && uses > max_repeats ? max_repeats / uses : 1;
      squares += damping * damping * dot(rows[0], rows[0]);
      if (job->rate) mix(weights[g->word_of[slot]], 1, rows, &(float){-job->rate * damping}, 1);
    }
  }
  job->results[thread] = squares;
}

static double total_of(Work *work, Job *job) {
  double total = 0;
  in_parallel(work, job, job->threads);
  for (int thread = 0; thread < job->threads; thread++) total += job->results[thread];
  return total;
}

/* The results are the two tables, which alias the arguments, and (loss, gradient norm). */
static int step(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) {
  const float *settings = in[SETTINGS]->data, scale = settings[SCALE];
  Job job = {.in = in, .out = out, .threads = settings[THREADS]};
  const int64_t words = in[INPUTS]->dims[0], rows = (in[IDS]->dims[0] + job.threads - 1) / job.threads;
  const int64_t length = in[BEFORE]->dims[1], groups = in[NEGATIVES]->dims[1], count = in[NEGATIVES]->dims[2];
  const int64_t window = (in[IDS]->dims[1] - length) / 2;
  if (!in_range(in[IDS], words - 1) || !in_range(in[NEGATIVES], words - 1)) return OUT_OF_RANGE;
  if (!in_range(in[BEFORE], window) || !in_range(in[AFTER], window)) return OUT_OF_RANGE;
  for (int thread = 0; thread < job.threads; thread++) {
    if (!reserve(&gradients[thread][INPUTS], words, rows * in[IDS]->dims[1])) return NO_ROOM;
    if (!reserve(&gradients[thread][OUTPUTS], words, rows * (length + groups * count))) return NO_ROOM;
  }
  job.room_each = 2 * length * sizeof(Row) + length / groups * count * sizeof(float) + 128;
  if (!(job.room = malloc(job.threads * job.room_each))) return NO_ROOM;
  const double loss = total_of(add_rows, &job);
  free(job.room);

  float rate = isfinite((float)loss) ? settings[RATE] * scale : 0;
  if (settings[CLIP]) {
    const float norm = scale * sqrt(total_of(visit_words, &job));
    rate = isfinite(norm) ? rate * fminf(1, settings[CLIP] / (norm + 1e-6f)) : 0;
  }
  job.rate = rate;
  float *report = out[2]->data;
  report[0] = loss, report[1] = scale * sqrt(total_of(visit_words, &job));
  for (int thread = 0; thread < job.threads; thread++)
    for (Gradient *g = gradients[thread]; g < gradients[thread] + 2; g++)
      while (g->used) g->slot_of[g->word_of[--g->used]] = 0;
  return DONE;
}

XLA_FFI_Error *cbow_step(XLA_FFI_CallFrame *frame) { return handle(frame, step); }
