/* A QRNN's gates and recurrence in one pass, and their gradient in another, as XLA FFI handlers.
 *
 * Arrays are (time, batch, ...), and a task is one row of the batch. `cs` starts with the cell that came in. */
#include "panels.h"

typedef struct {
  int64_t time, batch, units;
  const int32_t *lengths;
  float *gates, *hs, *cs, *bias, *d_c; /* Backwards, `hs` and `bias` are gradients, and each row has its own bias. */
} Scan;

static void row_forwards(void *job, int64_t phase, int64_t row, int thread) {
  const Scan s = *(Scan *)job;
  for (int64_t t = 0; t < s.time; t++)
    for (int64_t unit = 0, left = s.units; left > 0; unit += LANES, left -= LANES) {
      const int64_t start = (t * s.batch + row) * s.units, at = start + unit;
      float *gates = s.gates + 3 * start + unit;
      Vector value[3], c = load(s.cs + at, left);
      UNROLLED for (int gate = 0; gate < 3; gate++) {
        const Vector summed = load(gates + gate * s.units, left) + load(s.bias + gate * s.units + unit, left);
        value[gate] = !gate ? squash(summed) : gate == 1 && t >= s.lengths[row] ? (Vector){0} : sigmoid(summed);
        store(gates + gate * s.units, value[gate], left);
      }
      c += value[1] * (value[0] - c);
      store(s.cs + at + s.batch * s.units, c, left), store(s.hs + at, value[2] * c, left);
    }
}

/* (projected inputs, c, bias, lengths) -> (the gates' values, in the inputs' place; hs; cs) */
static int forwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) {
  Scan scan = {.time = in[0]->dims[0], .batch = in[0]->dims[1], .units = in[1]->dims[1], .lengths = in[3]->data,
               .gates = out[0]->data, .hs = out[1]->data, .cs = out[2]->data, .bias = in[2]->data};
  memcpy(scan.cs, in[1]->data, scan.batch * scan.units * sizeof(float));
  in_phases(row_forwards, &scan, 1, scan.batch);
  return DONE;
}

/* A padded step has f = 0, so it needs no case of its own. */
static void row_backwards(void *job, int64_t phase, int64_t row, int thread) {
  const Scan s = *(Scan *)job;
  float *d_bias = memset(s.bias + 3 * row * s.units, 0, 3 * s.units * sizeof(float));
  for (int64_t t = s.time - 1; t >= 0; t--)
    for (int64_t unit = 0, left = s.units; left > 0; unit += LANES, left -= LANES) {
      const int64_t start = (t * s.batch + row) * s.units, at = start + unit;
      float *gates = s.gates + 3 * start + unit, *carried = s.d_c + row * s.units + unit;
      const Vector z = load(gates, left), f = load(gates + s.units, left), o = load(gates + 2 * s.units, left);
      const Vector old = load(s.cs + at, left), d_h = load(s.hs + at, left), d_c = load(carried, left) + d_h * o;
      const Vector d[3] = {d_c * f * (1 - z * z), d_c * (z - old) * f * (1 - f), d_h * (old + f * (z - old)) * o * (1 - o)};
      store(carried, d_c * (1 - f), left);
      UNROLLED for (int gate = 0; gate < 3; gate++) {
        float *total = d_bias + gate * s.units + unit;
        store(gates + gate * s.units, d[gate], left), store(total, load(total, left) + d[gate], left);
      }
    }
}

/* (gates, d_c, d_outputs, cs) -> (d_inputs and d_c, in the places of the first two; each row's d_bias) */
static int backwards(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) {
  Scan scan = {.time = in[0]->dims[0], .batch = in[0]->dims[1], .units = in[1]->dims[1], .gates = out[0]->data,
               .hs = in[2]->data, .cs = in[3]->data, .bias = out[2]->data, .d_c = out[1]->data};
  in_phases(row_backwards, &scan, 1, scan.batch);
  return DONE;
}

XLA_FFI_Error *qrnn_forwards(XLA_FFI_CallFrame *frame) { return handle(frame, forwards); }
XLA_FFI_Error *qrnn_backwards(XLA_FFI_CallFrame *frame) { return handle(frame, backwards); }
