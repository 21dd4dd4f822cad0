/* A softmax layer's losses, perhaps with their weighted sum's gradients, as XLA FFI handlers.
 *
 * Tokens lie along a panel's columns, so the weight is never packed and no sum runs across a vector. The vocabulary
 * is cut into blocks, and the tokens into chunks of a few panels. */
#include "panels.h"

/* In bfloat16 a block is sealed as a whole, so it must be as deep as a step of `input_gradient`. */
enum { BLOCK = BFLOAT16 ? DEEP : 240, CHUNK_LOGITS = 1 << 21 };
/* Matrix registers leave memory as the limit, so there the weight and the odds are read fewer times. */
enum { FEWEST_PANELS = (AMX ? 512 : 256) / WIDE, DIMS = AMX ? 128 : 48 };

typedef struct {
  int64_t tokens, words, dim, panels, blocks; /* The tokens and panels of this chunk. */
  const float *x, *weight, *bias, *counted;
  const int32_t *targets;
  float *losses, *d_x, *d_weight, *d_bias;
  int64_t groups;
  int first; /* This chunk is the first to add to the weight's gradient. */
  Vector *by_token, *by_dim; /* x, packed with tokens or with dimensions along the columns. */
  Vector *odds;              /* (panel, word): exp(logit - its block's largest), and later the logit's gradient. */
  Vector *tops, *totals;     /* (panel, block). Later, `totals` has the factor that turns odds into gradients. */
  Vector *spare;             /* BLOCK rows for each thread. */
} Chunk;

static void pack(void *job, int64_t phase, int64_t panel, int thread) {
  const Chunk c = *(Chunk *)job;
  float *to = (float *)(c.by_token + 4 * panel * c.dim);
  for (int64_t column = 0, token = panel * WIDE; column < WIDE; column++, token++) {
    for (int64_t k = 0; k < c.dim; k++) to[k * WIDE + column] = token < c.tokens ? c.x[token * c.dim + k] : 0;
    for (int64_t k = 0; c.d_x && token < c.tokens && k < pieces(c.dim, WIDE) * WIDE; k += LANES)
      c.by_dim[4 * (k / WIDE * c.panels * WIDE + token) + k % WIDE / LANES] = load(c.x + token * c.dim + k, c.dim - k);
  }
  seal(c.by_token + 4 * panel * c.dim, c.dim);
  for (int64_t k = 0; c.d_x && k < c.dim; k += WIDE)
    seal(c.by_dim + 4 * (k * c.panels + panel * WIDE), least(WIDE, c.tokens - panel * WIDE));
}

static void score_panel(const Chunk c, Matrix weight, int64_t block, int64_t panel, int thread) {
  const int64_t word = block * BLOCK, rows = least(BLOCK, c.words - word), columns = least(WIDE, c.tokens - panel * WIDE);
  Vector *logits = c.d_x ? c.odds + 4 * (panel * c.words + word) : c.spare + 4 * thread * BLOCK;
  for (int64_t row = 0; row < 4 * rows; row++) logits[row] = (Vector){0} + c.bias[word + row / 4];
  multiply(logits, weight, c.by_token + 4 * panel * c.dim, rows, c.dim, columns, 1,
           (const Vector *)(c.weight + (word + BLOCK + panel * WIDE) * c.dim));
  for (int64_t column = 0; column < columns; column++) {
    const int64_t row = c.targets[panel * WIDE + column] - word;
    if (0 <= row && row < rows) c.losses[panel * WIDE + column] = -((float *)logits)[row * WIDE + column];
  }
  Vector top[4], total[4] = {0};
  UNROLLED for (int v = 0; v < 4; v++) top[v] = logits[v];
  for (int64_t row = 1; row < rows; row++) UNROLLED for (int v = 0; v < 4; v++) top[v] = larger(top[v], logits[4 * row + v]);
  for (int64_t row = 0; row < rows; row++)
    UNROLLED for (int v = 0; v < 4; v++) total[v] += logits[4 * row + v] = exponential(logits[4 * row + v] - top[v]);
  memcpy(c.tops + 4 * (panel * c.blocks + block), top, sizeof top);
  memcpy(c.totals + 4 * (panel * c.blocks + block), total, sizeof total);
}

static void score(void *job, int64_t phase, int64_t block, int thread) {
  const Chunk c = *(Chunk *)job;
  Matrix weight = {.at = c.weight + block * BLOCK * c.dim, .down = c.dim, .across = 1};
  Room room;
  room.used = 0, weight = reused(&room, weight, least(BLOCK, c.words - block * BLOCK), c.dim);
  for (int64_t panel = 0; panel < c.panels; panel++) score_panel(c, weight, block, panel, thread);
}

static void normalise(const Chunk *c, int64_t token) {
  const int64_t start = 4 * (token / WIDE) * c->blocks + token % WIDE / LANES, count = least(LANES, c->tokens - token);
  Vector *tops = c->tops + start, *totals = c->totals + start, top = tops[0], total = {0};
  for (int64_t block = 1; block < c->blocks; block++) top = larger(top, tops[4 * block]);
  for (int64_t block = 0; block < c->blocks; block++) total += totals[4 * block] * exponential(tops[4 * block] - top);
  for (int lane = 0; lane < count; lane++) {
    const float log_total = top[lane] + logf(total[lane]);
    c->losses[token + lane] += log_total;
  }
  for (int64_t block = 0; c->d_x && block < c->blocks; block++)
    totals[4 * block] = exponential(tops[4 * block] - top) * load(c->counted + token, count) / total;
}

static void weight_gradient(void *job, int64_t phase, int64_t block, int thread) {
  const Chunk c = *(Chunk *)job;
  const int64_t word = block * BLOCK, rows = least(BLOCK, c.words - word);
  Vector *sums = c.spare + 4 * thread * BLOCK;
  Matrix gradients[c.panels];
  Room room;
  room.used = 0, memset(sums, 0, rows * sizeof(Vector));
  for (int64_t panel = 0; panel < c.panels; panel++) {
    Vector *odds = c.odds + 4 * (panel * c.words + word), *factors = c.totals + 4 * (panel * c.blocks + block);
    for (int64_t row = 0; row < rows; row++)
      UNROLLED for (int v = 0; v < 4; v++) sums[row] += odds[4 * row + v] *= factors[v];
    for (int64_t token = panel * WIDE; token < least(c.tokens, (panel + 1) * WIDE); token++) {
      const int64_t row = c.targets[token] - word;
      if (0 <= row && row < rows)
        ((float *)odds)[row * WIDE + token % WIDE] -= c.counted[token], sums[row][0] -= c.counted[token];
    }
    gradients[panel] = reused(&room, (Matrix){.at = (float *)odds, .down = WIDE, .across = 1}, rows,
                              least(WIDE, c.tokens - panel * WIDE));
  }
  for (int64_t row = 0; row < rows; row++) {
    float sum = c.first ? 0 : c.d_bias[word + row];
    UNROLLED for (int lane = 0; lane < LANES; lane++) sum += sums[row][lane];
    c.d_bias[word + row] = sum;
  }
  for (int64_t k = 0; k < c.dim; k += WIDE) {
    for (int64_t row = 0; !AMX && row < rows; row++) /* With AMX, the products end before this could help. */
      UNROLLED for (int at = 0; at < WIDE; at += 16) __builtin_prefetch(c.d_weight + (word + row) * c.dim + k + at, 1, 2);
    for (int64_t panel = 0; panel < c.panels; panel++)
      multiply(sums, gradients[panel], c.by_dim + 4 * (k * c.panels + panel * WIDE), rows,
               least(WIDE, c.tokens - panel * WIDE), c.dim - k, panel > 0,
               c.odds + 4 * (panel * c.words + word + THREADS * BLOCK + k));
    for (int64_t row = 0; row < rows; row++)
      for (int64_t v = 0, left = c.dim - k; v < 4 && left > 0; v++, left -= LANES) {
        float *at = c.d_weight + (word + row) * c.dim + k + v * LANES;
        store(at, load(at, c.first ? 0 : left) + sums[4 * row + v], left);
      }
  }
  for (int64_t panel = 0; panel < c.panels; panel++) seal(c.odds + 4 * (panel * c.words + word), rows);
}

/* A task has a group of panels and a band of dimensions, both as large as keeps every thread busy, so that the odds and
 * the weight are read few times. The sums take the place of `by_token`. */
static void input_gradient(void *job, int64_t phase, int64_t task, int thread) {
  const Chunk c = *(Chunk *)job;
  const int64_t group = task % c.groups, band = task / c.groups * DIMS, stride = THREADS / c.groups * DIMS;
  float strip[DEEP][DIMS]; /* Copying reads the weight in order, which the product would not. */
  for (int64_t word = 0; word < c.words; word += DEEP) {
    const int64_t depth = least(DEEP, c.words - word);
    for (int64_t k = band, ahead = 0; k < c.dim; k += stride) {
      const int64_t rows = least(DIMS, c.dim - k);
      for (int64_t row = 0; row < depth; row++)
        UNROLLED for (int at = 0; at < DIMS; at += LANES)
          *(Vector *)&strip[row][at] = load(c.weight + (word + row) * c.dim + k + at, rows - at);
      Room room;
      room.used = 0;
      const Matrix weight = reused(&room, (Matrix){.at = strip[0], .down = 1, .across = DIMS}, rows, depth);
      for (int64_t panel = group; panel < c.panels; panel += c.groups) {
        const Vector *odds = c.odds + 4 * (panel * c.words + word), *next = odds + 4 * DEEP;
        if (k > band && ahead < c.dim) next = (const Vector *)(c.weight + (word + DEEP) * c.dim + ahead * DEEP), ahead += WIDE;
        multiply(c.by_token + 4 * (panel * c.dim + k), weight, odds, rows, depth, c.tokens - panel * WIDE, word > 0, next);
      }
    }
  }
  for (int64_t panel = group; panel < c.panels; panel += c.groups)
    for (int64_t k = band; k < c.dim; k += stride)
      for (int64_t token = panel * WIDE; token < least(c.tokens, (panel + 1) * WIDE); token++)
        for (int64_t row = k; row < least(c.dim, k + DIMS); row++)
          c.d_x[token * c.dim + row] = ((float *)c.by_token)[(panel * c.dim + row) * WIDE + token % WIDE];
}

/* (x, weight, bias, targets, counted) -> (losses) or (losses, d_x, d_weight, d_bias). Tokens after the last counted one
 * are skipped, and get zeros. */
static int run(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out, int gradients) {
  int64_t left = in[0]->dims[0];
  Chunk c = {.tokens = 0, .words = in[1]->dims[0], .dim = in[1]->dims[1], .panels = 0,
             .blocks = pieces(in[1]->dims[0], BLOCK), .x = in[0]->data, .weight = in[1]->data, .bias = in[2]->data,
             .counted = in[4]->data, .targets = in[3]->data, .losses = out[0]->data, .first = 1};
  for (int64_t token = 0; token < left; token++)
    if (c.counted[token] && (c.targets[token] < 0 || c.targets[token] >= c.words)) return OUT_OF_RANGE;
  memset(c.losses, 0, left * sizeof(float));
  if (gradients) c.d_x = memset(out[1]->data, 0, left * c.dim * sizeof(float)), c.d_weight = out[2]->data, c.d_bias = out[3]->data;
  while (left > 1 && !c.counted[left - 1]) left--;
  const int64_t fitting = CHUNK_LOGITS / WIDE / c.words, all = pieces(left, WIDE);
  const int64_t most = pieces(all, pieces(all, fitting > FEWEST_PANELS ? fitting : FEWEST_PANELS));
  const int64_t rows[] = {most * c.dim, most * (c.dim + WIDE), gradients * most * c.words, most * c.blocks, most * c.blocks};
  const int64_t floats = (rows[0] + rows[1] + rows[2] + rows[3] + rows[4] + THREADS * BLOCK) * WIDE;
  Vector *room = scratch(floats * sizeof(float));
  if (!room) return NO_ROOM;
  c.by_token = room, c.by_dim = room += 4 * rows[0], c.odds = room += 4 * rows[1], c.tops = room += 4 * rows[2];
  c.totals = room += 4 * rows[3], c.spare = room + 4 * rows[4];

  for (; left > 0; left -= c.tokens, c.first = 0) {
    c.tokens = least(left, most * WIDE), c.panels = pieces(c.tokens, WIDE);
    in_phases(pack, &c, 1, c.panels);
    in_phases(score, &c, 1, c.blocks);
    for (int64_t token = 0; token < c.panels * WIDE; token += LANES) normalise(&c, token);
    if (gradients) {
      in_phases(weight_gradient, &c, 1, c.blocks);
      for (c.groups = least(THREADS, c.panels); c.panels % c.groups || THREADS % c.groups;) c.groups--; /* Even shares. */
      in_phases(input_gradient, &c, 1, THREADS);
      c.d_x += c.tokens * c.dim;
    }
    c.x += c.tokens * c.dim, c.targets += c.tokens, c.counted += c.tokens, c.losses += c.tokens;
  }
  return DONE;
}

static int losses(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) { return run(in, out, 0); }
static int with_gradients(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) { return run(in, out, 1); }
XLA_FFI_Error *softmax_losses(XLA_FFI_CallFrame *frame) { return handle(frame, losses); }
XLA_FFI_Error *softmax_gradients(XLA_FFI_CallFrame *frame) { return handle(frame, with_gradients); }
