/* A matrix product with either side transposed, as an XLA FFI handler. */
#include "panels.h"

enum { ROWS = 96, PANELS = 512 / WIDE }; /* A task makes this much of the result. */

typedef struct {
  Matrix a, b;
  int64_t rows, depth, columns, panels, stride, transpose_out;
  float *out;
  Vector *packed, *sums;
} Product;

static void pack(void *job, int64_t phase, int64_t panel, int thread) {
  const Product p = *(Product *)job;
  const int64_t columns = least(WIDE, p.columns - panel * WIDE);
  const float *from = p.b.at + panel * WIDE * p.b.across;
  Vector *to = p.packed + 4 * panel * p.depth;
  if (p.b.across == 1) {
    for (int64_t k = 0; k < p.depth; k++)
      UNROLLED for (int v = 0; v < 4; v++) to[4 * k + v] = load(from + k * p.b.down + v * LANES, columns - v * LANES);
  } else {
    if (columns < WIDE) memset(to, 0, p.depth * WIDE * sizeof(float));
    for (int64_t start = 0; start < p.depth; start += 32)
      for (int64_t column = 0; column < columns; column++)
        for (int64_t k = start; k < least(start + 32, p.depth); k++)
          ((float *)to)[k * WIDE + column] = from[column * p.b.across + k];
  }
  seal(to, p.depth);
}

static void block(void *job, int64_t phase, int64_t task, int thread) {
  const Product p = *(Product *)job;
  const int64_t row = task % pieces(p.rows, ROWS) * ROWS, rows = least(ROWS, p.rows - row);
  const int64_t first = task / pieces(p.rows, ROWS) * PANELS, panels = least(PANELS, p.panels - first);
  Vector *sums = p.sums + 4 * thread * (PANELS * ROWS + DEEP * ROWS / WIDE);
  float *near = (float *)(sums + 4 * PANELS * ROWS);
  for (int64_t k = 0; k < p.depth; k += DEEP) {
    const int64_t depth = least(DEEP, p.depth - k);
    Matrix a = from_entry(p.a, row, k);
    if (a.across > 1) { /* Its columns are far apart, so bring them together. */
      for (int64_t column = 0; column < depth; column++) memcpy(near + column * ROWS, a.at + column * a.across, 4 * rows);
      a = (Matrix){.at = near, .down = 1, .across = ROWS};
    }
    Room room;
    room.used = 0, a = reused(&room, a, rows, depth);
    for (int64_t panel = 0; panel < panels; panel++) {
      const Vector *start = from_depth(p.packed + 4 * first * p.depth, k), *here = start + 4 * panel * p.depth;
      multiply(sums + 4 * panel * ROWS, a, here, rows, depth, p.columns - (first + panel) * WIDE, k > 0,
               panel + 1 < panels ? here + 4 * p.depth : from_depth(start, DEEP));
    }
  }
  for (int64_t n = 0; p.transpose_out && n < least(panels * WIDE, p.columns - first * WIDE); n++) {
    const float *from = (float *)(sums + 4 * (n / WIDE) * ROWS) + n % WIDE;
    for (int64_t i = 0; i < rows; i++) p.out[(first * WIDE + n) * p.stride + row + i] = from[i * WIDE];
  }
  for (int64_t i = 0; !p.transpose_out && i < rows; i++)
    for (int64_t v = 0, column = first * WIDE; v < 4 * panels; v++, column += LANES)
      store(p.out + (row + i) * p.stride + column, sums[4 * (v / 4 * ROWS + i) + v % 4], p.columns - column);
}

/* (a, b, settings) -> (a × b). The settings say whether a, b and the result are transposed. */
static int run(XLA_FFI_Buffer **in, XLA_FFI_Buffer **out) {
  const int32_t *transposed = in[2]->data;
  const int64_t rows = in[0]->dims[transposed[0]], columns = in[1]->dims[!transposed[1]], depth = in[0]->dims[!transposed[0]];
  Product p = {.a = {.at = in[0]->data, .down = transposed[0] ? 1 : depth, .across = transposed[0] ? rows : 1},
               .b = {.at = in[1]->data, .down = transposed[1] ? 1 : columns, .across = transposed[1] ? depth : 1},
               .rows = rows, .depth = depth, .columns = columns, .panels = pieces(columns, WIDE),
               .stride = out[0]->dims[1], .transpose_out = transposed[2], .out = out[0]->data};
  if (!(p.packed = scratch(((p.panels * depth + THREADS * PANELS * ROWS) * WIDE + THREADS * DEEP * ROWS) * sizeof(float))))
    return NO_ROOM;
  p.sums = p.packed + 4 * p.panels * depth;
  in_phases(pack, &p, 1, p.panels);
  in_phases(block, &p, 1, pieces(rows, ROWS) * pieces(p.panels, PANELS));
  return DONE;
}

XLA_FFI_Error *matmul(XLA_FFI_CallFrame *frame) { return handle(frame, run); }
