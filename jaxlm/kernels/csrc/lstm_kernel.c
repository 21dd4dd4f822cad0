/* An LSTM's time loop and its gradient, as XLA FFI handlers. The hidden weight is packed once for all the steps.
 *
 * Arrays are (time, batch, ...). `hs` and `cs` have one more step than the others: the state that came in.
 * With `scales`, the hidden weight meets each h times its step's scales. `scaled` gets those, or their gradients. */
#include "panels.h"

typedef struct {
  int64_t time, batch, units;
  const float *weight, *bias, *d_hs, *scales;
  const int32_t *lengths;
  float *gates, *hs, *cs, *d_h, *d_c, *scaled;
  Vector *packed, *sums; /* `sums` has a panel of `batch` rows for each thread. */
} Loop;

static int make_room(Loop *loop, int64_t packed_rows) {
  loop->packed = scratch((packed_rows + THREADS * loop->batch) * WIDE * sizeof(float));
  loop->sums = loop->packed + 4 * packed_rows;
  return loop->packed != NULL;
}

/* Forwards, a panel has all four gates of LANES units. Phase 0 packs it, and phase t + 1 is step t. */
static void step_forwards(void *job, int64_t phase, int64_t index, int thread) {
  const Loop l = *(Loop *)job;
  const int64_t first = index * LANES, count = least(LANES, l.units - first), t = phase - 1;
  Vector *panel = l.packed + 4 * index * l.units, *sums = l.sums + 4 * thread * l.batch;
  if (!phase) {
    if (count < LANES) memset(panel, 0, l.units * WIDE * sizeof(float));
    for (int64_t start = 0; start < l.units; start += 32)
      for (int gate = 0; gate < 4; gate++)
        for (int lane = 0; lane < count; lane++)
          for (int64_t k = start; k < least(start + 32, l.units); k++)
            ((float *)panel)[k * WIDE + gate * LANES + lane] = l.weight[(gate * l.units + first + lane) * l.units + k];
    seal(panel, l.units);
    return;
  }
  int64_t rows = l.batch; /* When the longest rows come first, this leaves out all the padding. */
  while (rows && t >= l.lengths[rows - 1]) rows--;
  const float *read = l.scales ? l.scaled : l.hs;
  multiply(sums, (Matrix){.at = read + t * l.batch * l.units, .down = l.units, .across = 1}, panel, rows, l.units, WIDE, 0,
           panel + 4 * THREADS * l.units);
  for (int64_t row = 0; row < l.batch; row++) {
    const int64_t old = (t * l.batch + row) * l.units + first, new = old + l.batch * l.units;
    float *gates = l.gates + 4 * (old - first) + first;
    Vector value[4], h = load(l.hs + old, count), c = load(l.cs + old, count);
    if (row + 8 < rows)
      UNROLLED for (int gate = 0; gate < 4; gate++) __builtin_prefetch(gates + (32 + gate) * l.units, 1);
    if (t < l.lengths[row]) {
      UNROLLED for (int gate = 0; gate < 4; gate++) {
        const Vector summed = sums[4 * row + gate] + load(gates + gate * l.units, count) +
                              load(l.bias + gate * l.units + first, count);
        store(gates + gate * l.units, value[gate] = gate == 2 ? squash(summed) : sigmoid(summed), count);
      }
      c = value[1] * c + value[0] * value[2], h = value[3] * squash(c);
    }
    store(l.hs + new, h, count), store(l.cs + new, c, count);
    if (l.scales && t + 1 < l.time) store(l.scaled + new, h * load(l.scales + new, count), count);
  }
}

/* (projected inputs, h, c, weight, bias, lengths) -> (the gates' values, in the inputs' place; hs; cs) */
static int run_forwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out, const float *scales, float *scaled) {
  Loop loop = {.time = in[0]->dims[0], .batch = in[0]->dims[1], .units = in[3]->dims[1], .weight = in[3]->data,
               .bias = in[4]->data, .lengths = in[5]->data, .gates = out[0]->data, .hs = out[1]->data,
               .cs = out[2]->data, .scales = scales, .scaled = scaled};
  const int64_t panels = pieces(loop.units, LANES), state_bytes = loop.batch * loop.units * sizeof(float);
  if (!make_room(&loop, panels * loop.units)) return NO_ROOM;
  memcpy(loop.hs, in[1]->data, state_bytes), memcpy(loop.cs, in[2]->data, state_bytes);
  for (int64_t at = 0; scales && loop.time && at < loop.batch * loop.units; at++) scaled[at] = loop.hs[at] * scales[at];
  in_phases(step_forwards, &loop, 1 + loop.time, panels);
  return DONE;
}

/* Backwards, a panel has WIDE units. Phase 0 packs it; the others run from the last step to the state that came in.
 * `d_h` holds what passes by a padded step, and each step's gates are replaced by the gradients of their sums. */
static void step_backwards(void *job, int64_t phase, int64_t index, int thread) {
  const Loop l = *(Loop *)job;
  const int64_t first = index * WIDE, columns = least(WIDE, l.units - first), depth = 4 * l.units, t = l.time - phase;
  Vector *panel = l.packed + 4 * index * depth, *sums = l.sums + 4 * thread * l.batch;
  if (!phase) {
    for (int64_t k = 0; k < depth; k++)
      for (int v = 0; v < 4; v++) panel[4 * k + v] = load(l.weight + k * l.units + first + v * LANES, columns - v * LANES);
    seal(panel, depth);
    return;
  }
  if (phase == 1) memset(sums, 0, l.batch * WIDE * sizeof(float));
  else multiply(sums, (Matrix){.at = l.gates + (t + 1) * l.batch * depth, .down = depth, .across = 1}, panel, l.batch, depth, columns, 0,
                panel + 4 * THREADS * depth);
  for (int64_t row = 0; row < l.batch; row++)
    for (int v = 0; v * LANES < columns; v++) {
      const int64_t unit = first + v * LANES, count = l.units - unit, at = row * l.units + unit;
      const int64_t old = t * l.batch * l.units + at, new = old + l.batch * l.units;
      Vector d_h = sums[4 * row + v], d[4] = {0};
      if (l.scales && phase > 1) {
        store(l.scaled + new, d_h, count);
        d_h *= load(l.scales + new, count);
      }
      d_h += load(l.d_h + at, count);
      if (t >= 0) {
        float *gates = l.gates + (t * l.batch + row) * depth + unit;
        d_h += load(l.d_hs + old, count);
        if (t < l.lengths[row]) {
          const Vector i = load(gates, count), f = load(gates + l.units, count), g = load(gates + 2 * l.units, count);
          const Vector o = load(gates + 3 * l.units, count), squashed = squash(load(l.cs + new, count));
          const Vector d_c = load(l.d_c + at, count) + d_h * o * (1 - squashed * squashed);
          d[0] = d_c * g * i * (1 - i), d[1] = d_c * load(l.cs + old, count) * f * (1 - f);
          d[2] = d_c * i * (1 - g * g), d[3] = d_h * squashed * o * (1 - o);
          store(l.d_c + at, d_c * f, count), d_h = (Vector){0};
        }
        UNROLLED for (int gate = 0; gate < 4; gate++) store(gates + gate * l.units, d[gate], count);
      }
      store(l.d_h + at, d_h, count);
    }
}

/* (gates, d_h, d_c, weight, d_outputs, lengths, cs) -> (d_inputs, d_h, d_c), in the places of the first three */
static int run_backwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out, const float *scales, float *scaled) {
  Loop loop = {.time = in[0]->dims[0], .batch = in[0]->dims[1], .units = in[3]->dims[1], .weight = in[3]->data,
               .d_hs = in[4]->data, .lengths = in[5]->data, .gates = out[0]->data, .cs = in[6]->data,
               .d_h = out[1]->data, .d_c = out[2]->data, .scales = scales, .scaled = scaled};
  const int64_t panels = pieces(loop.units, WIDE);
  if (!make_room(&loop, panels * 4 * loop.units)) return NO_ROOM;
  in_phases(step_backwards, &loop, 2 + loop.time, panels);
  return DONE;
}

static int forwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) { return run_forwards(in, out, NULL, NULL); }
static int backwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) { return run_backwards(in, out, NULL, NULL); }
/* These two have `scales` as one more operand, and `scaled` as one more result. */
static int scale_forwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) { return run_forwards(in, out, in[6]->data, out[3]->data); }
static int scale_backwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) { return run_backwards(in, out, in[7]->data, out[3]->data); }
XLA_FFI_Error *lstm_forwards(XLA_FFI_CallFrame *frame) { return handle(frame, forwards); }
XLA_FFI_Error *lstm_backwards(XLA_FFI_CallFrame *frame) { return handle(frame, backwards); }
XLA_FFI_Error *scaled_forwards(XLA_FFI_CallFrame *frame) { return handle(frame, scale_forwards); }
XLA_FFI_Error *scaled_backwards(XLA_FFI_CallFrame *frame) { return handle(frame, scale_backwards); }
