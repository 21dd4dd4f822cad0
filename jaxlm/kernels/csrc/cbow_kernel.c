/* One SGD step of CBOW or skip-gram with negative sampling, as an XLA FFI handler. It is built for one DIM.
 *
 * It computes what training/sparse.py does: every gradient is taken at the old weights and summed by row, and the
 * tables are changed in place only if the loss is finite.
 * Each thread sums the gradients of its own rows of the batch. */
#include "kernels.h"
#include "rows.h"
#include "subwords.h"

enum { INPUTS, OUTPUTS, IDS, BEFORE, AFTER, NEGATIVES, SETTINGS, NGRAMS, STARTS, MEMBERS }; /* The arguments. */
enum { REPORT = 2, NEW_NGRAMS }; /* The results after the two tables. */
enum { RATE, MEAN, SKIP_GRAM, NOISE_WEIGHT, MAX_REPEATS, CLIP, SCALE, THREADS }; /* The entries of SETTINGS. */
enum { MOST_THREADS = 16 };

/* For each thread and table. Kept between steps, since fresh pages cost more than the sums do. */
static Gradient gradients[MOST_THREADS][2];

typedef struct {
  Row *inputs, *outputs;
  int length, window, shared_by, negatives, mean, skip_gram, subwords;
  float noise_weight;
  Gradient *gradients;
  Row *contexts, *d_hidden; /* Room for one run of words that share their noise, and for one row of the batch. */
  float *noise_slopes;      /* Room for (negatives, shared_by). */
  float *context_slopes;    /* For skip-gram: room for (length, 2 * window + 1). */
} Model;

typedef struct {
  const int32_t *middle, *before, *after, *noise; /* `middle` has `window` more ids on each side. */
} Line;

static inline const float *vector_of(const Model *m, int32_t word) {
  return m->subwords ? batch_words.sums[batch_words.slot_of[word] - 1] : m->inputs[word];
}

static inline float share_of(const Model *m, const Line *line, int t) {
  const int size = line->before[t] + line->after[t];
  return m->mean && size ? 1.0f / size : 1;
}

/* It stands for sum + log(product), so that one logarithm serves many terms. */
typedef struct {
  double sum, product;
} Loss;

/* Add softplus(score) to the loss, and return its slope. */
static inline float add_softplus(Loss *loss, float score) {
  const float odds = expf(-fabsf(score));
  loss->sum += 0.5f * (score + fabsf(score));
  loss->product *= 1 + odds;
  if (loss->product > 1e300) loss->sum += log(loss->product), loss->product = 1;
  return 0.5f + copysignf(1 / (1 + odds) - 0.5f, score);
}

static inline double value_of(Loss loss) { return loss.sum + log(loss.product); }

/* Each word of the run that starts at `first` has a hidden vector, which must tell its true outputs from the noise.
 * In CBOW those are its context and itself, and in skip-gram itself and its context.
 * Add the gradients of the middle words and the noise, and keep what the contexts need. Returns the loss. */
static double add_run(const Model *m, const Line *line, int first) {
  const int32_t *noise = line->noise + first / m->shared_by * m->negatives;
  const float *rows[2 * m->window], *outputs[2 * m->window + m->negatives], *hidden[m->shared_by];
  float weights[2 * m->window], slopes[2 * m->window + m->negatives];
  Gradient *of_middle = &m->gradients[m->skip_gram ? INPUTS : OUTPUTS];
  Loss loss = {0, 1}, of_noise = {0, 1};
  int real = 0;
  for (int t = first; t < first + m->shared_by; t++) {
    const int before = line->before[t], size = before + line->after[t];
    if (!size) continue;
    if (t + AHEAD < m->length)
      prefetch(vector_of(m, line->middle[t + AHEAD])), prefetch(m->outputs[line->middle[t + AHEAD]]);
    for (int k = t - first; k < m->negatives; k += m->shared_by) {
      if (first + m->shared_by < m->length) prefetch(m->outputs[noise[m->negatives + k]]);
      prefetch_gradient(&m->gradients[OUTPUTS], noise[k]);
    }
    prefetch_gradient(of_middle, line->middle[t]);

    const float share = share_of(m, line, t);
    const int32_t *context = line->middle + t - before; /* With the middle word at `before`. */
    const int trues = m->skip_gram ? size : 1;
    if (m->skip_gram) {
      hidden[real] = vector_of(m, line->middle[t]);
      for (int k = 0; k < size; k++) outputs[k] = m->outputs[context[k + (k >= before)]];
    } else {
      for (int k = 0; k < size; k++) rows[k] = vector_of(m, context[k + (k >= before)]), weights[k] = share;
      mix(m->contexts[real], 0, rows, weights, size);
      hidden[real] = m->contexts[real];
      outputs[0] = m->outputs[line->middle[t]];
    }
    for (int k = 0; k < m->negatives; k++) outputs[trues + k] = m->outputs[noise[k]];
    for (int k = 0; k < trues + m->negatives; k++) slopes[k] = dot(hidden[real], outputs[k]);

    if (m->skip_gram) {
      Loss right = {0, 1};
      float *kept = m->context_slopes + t * (2 * (int64_t)m->window + 1) + m->window - before;
      for (int k = 0; k < size; k++) kept[k + (k >= before)] = slopes[k] = -share * add_softplus(&right, -slopes[k]);
      loss.sum += share * value_of(right);
    } else {
      slopes[0] = -add_softplus(&loss, -slopes[0]);
    }
    for (int k = trues; k < trues + m->negatives; k++) slopes[k] = m->noise_weight * add_softplus(&of_noise, slopes[k]);
    for (int64_t k = 0; k < m->negatives; k++) m->noise_slopes[k * m->shared_by + real] = slopes[trues + k];

    if (m->skip_gram) {
      add(of_middle, line->middle[t], 1, outputs, slopes, trues + m->negatives);
    } else {
      mix(m->d_hidden[t], 0, outputs, slopes, trues + m->negatives);
      add(of_middle, line->middle[t], 1, hidden + real, slopes, 1);
    }
    real++;
  }
  for (int64_t k = 0; real && k < m->negatives; k++)
    add(&m->gradients[OUTPUTS], noise[k], real * m->noise_weight, hidden, m->noise_slopes + k * m->shared_by, real);
  return value_of(loss) + m->noise_weight * value_of(of_noise);
}

/* Each word gathers its gradient from the contexts that it is in. */
static void add_contexts(const Model *m, const Line *line) {
  const int64_t span = 2 * m->window + 1;
  const float *rows[span], *passed[m->length];
  float weights[span], shares[m->length];
  Gradient *of_context = &m->gradients[m->skip_gram ? OUTPUTS : INPUTS];
  int end = 0;
  for (int t = 0; t < m->length; t++) {
    shares[t] = share_of(m, line, t);
    passed[t] = m->skip_gram ? vector_of(m, line->middle[t]) : m->d_hidden[t];
    end = line->before[t] + line->after[t] ? t + 1 : end;
  }
  for (int at = -m->window; at < end + m->window; at++) {
    if (at + 2 < end) prefetch_gradient(of_context, line->middle[at + 2]);
    int count = 0, middles[span];
    for (int t = at > m->window ? at - m->window : 0; t <= at + m->window && t < end; t++) {
      middles[count] = t;
      count += (t != at) & (t - line->before[t] <= at) & (at <= t + line->after[t]);
    }
    float uses = 0;
    for (int i = 0; i < count; i++) {
      const int t = middles[i];
      rows[i] = passed[t];
      weights[i] = m->skip_gram ? m->context_slopes[t * span + m->window + at - t] : shares[t];
      uses += shares[t];
    }
    if (count) add(of_context, line->middle[at], uses, rows, weights, count);
  }
}

typedef struct {
  XLA_FFI_Buffer **in, **out;
  int threads, subwords;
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
  float *slopes = (float *)(room + 2 * length);
  const Model model = {.inputs = job->out[INPUTS]->data, .outputs = job->out[OUTPUTS]->data, .length = length,
                       .window = (width - length) / 2, .shared_by = length / groups, .negatives = count,
                       .mean = settings[MEAN] != 0, .skip_gram = settings[SKIP_GRAM] != 0, .subwords = job->subwords,
                       .noise_weight = settings[NOISE_WEIGHT], .gradients = gradients[thread], .contexts = room,
                       .d_hidden = room + length, .noise_slopes = slopes,
                       .context_slopes = slopes + length / groups * count};
  double loss = 0;
  for (int64_t r = thread; r < rows; r += job->threads) {
    const Line line = {.middle = ids + r * width + model.window, .before = before + r * length,
                       .after = after + r * length, .noise = noise + r * groups * count};
    for (int first = 0; first < length; first += model.shared_by) loss += add_run(&model, &line, first);
    add_contexts(&model, &line);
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
      const float damping = damping_for(uses, max_repeats);
      squares += damping * damping * dot(rows[0], rows[0]);
      if (!job->rate) continue;
      const float factor = -job->rate * damping;
      mix(weights[g->word_of[slot]], 1, rows, &factor, 1);
      if (table == INPUTS && job->subwords) {
        const int64_t place = batch_words.slot_of[g->word_of[slot]] - 1;
        mix(batch_words.sums[place], 0, rows, &factor, 1);
        batch_words.uses[place] = uses * damping;
      }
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

/* The tables among the results alias the arguments. The report is (loss, gradient norm). */
static int descend(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out, int subwords) {
  const float *settings = in[SETTINGS]->data, scale = settings[SCALE];
  Job job = {.in = in, .out = out, .threads = settings[THREADS], .subwords = subwords};
  const int64_t words = in[INPUTS]->dims[0], rows = (in[IDS]->dims[0] + job.threads - 1) / job.threads;
  const int64_t length = in[BEFORE]->dims[1], groups = in[NEGATIVES]->dims[1], count = in[NEGATIVES]->dims[2];
  const int64_t window = (in[IDS]->dims[1] - length) / 2;
  if (!in_range(in[IDS], words - 1) || !in_range(in[NEGATIVES], words - 1)) return OUT_OF_RANGE;
  if (!in_range(in[BEFORE], window) || !in_range(in[AFTER], window)) return OUT_OF_RANGE;
  for (int thread = 0; thread < job.threads; thread++) {
    if (!reserve(&gradients[thread][INPUTS], words, rows * in[IDS]->dims[1])) return NO_ROOM;
    if (!reserve(&gradients[thread][OUTPUTS], words, rows * (in[IDS]->dims[1] + groups * count))) return NO_ROOM;
  }
  const int64_t slopes = length / groups * count + length * (2 * window + 1);
  job.room_each = 2 * length * sizeof(Row) + slopes * sizeof(float) + 128;
  if (!(job.room = malloc(job.threads * job.room_each))) return NO_ROOM;
  const double loss = total_of(add_rows, &job);
  free(job.room);

  float rate = isfinite((float)loss) ? settings[RATE] * scale : 0;
  if (settings[CLIP]) {
    const float norm = scale * sqrt(total_of(visit_words, &job));
    rate = isfinite(norm) ? rate * fminf(1, settings[CLIP] / (norm + 1e-6f)) : 0;
  }
  job.rate = rate;
  float *report = out[REPORT]->data;
  report[0] = loss, report[1] = scale * sqrt(total_of(visit_words, &job));
  for (int thread = 0; thread < job.threads; thread++)
    for (Gradient *g = gradients[thread]; g < gradients[thread] + 2; g++) clear(g);
  return DONE;
}

static int step(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) { return descend(in, out, 0); }

static int step_with_subwords(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) {
  const float *settings = in[SETTINGS]->data;
  const int64_t words = in[INPUTS]->dims[0], positions = in[IDS]->dims[0] * in[IDS]->dims[1];
  Subwords subwords = {.own = out[INPUTS]->data, .ngrams = out[NEW_NGRAMS]->data, .starts = in[STARTS]->data,
                       .members = in[MEMBERS]->data, .buckets = in[NGRAMS]->dims[0], .listed = in[MEMBERS]->dims[0],
                       .threads = settings[THREADS], .max_repeats = settings[MAX_REPEATS]};
  if (!in_range(in[IDS], words - 1)) return OUT_OF_RANGE;
  if (!reserve(&batch_words, words, positions)) return NO_ROOM;
  int ending = list_words(&subwords, in[IDS]->data, positions);
  if (ending == DONE) {
    in_parallel(compose, &subwords, subwords.threads);
    ending = descend(in, out, 1);
  }
  if (ending == DONE) in_parallel(spread, &subwords, subwords.threads);
  free(subwords.uses), free(subwords.room);
  clear(&batch_words);
  return ending;
}

XLA_FFI_Error *cbow_step(XLA_FFI_CallFrame *frame) { return handle(frame, step); }
XLA_FFI_Error *subword_step(XLA_FFI_CallFrame *frame) { return handle(frame, step_with_subwords); }
