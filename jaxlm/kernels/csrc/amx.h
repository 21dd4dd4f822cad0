/* bfloat16 products in Intel's matrix registers (AMX). A register holds a square of 16 vectors. */
#pragma once
#include "bfloat16.h"

#include <sys/syscall.h>
#include <unistd.h>

enum { SQUARE = 2 * LANES /* The depth that one instruction covers. */, PANEL_ROW = 4 * sizeof(Vector) };
/* GCC does not know that the matrix instructions touch memory. */
#define FINISH_WRITING() __asm__ volatile("" ::: "memory")

/* Linux lets a process use these registers once it has asked. If it refuses, the kernel is not used. */
int is_refused(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) != 0;
}

static const struct {
  uint8_t palette, unused[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} ALL_SQUARE = {.palette = 1, .row_bytes = {[0 ... 7] = sizeof(Vector)}, .rows = {[0 ... 7] = LANES}};

/* Interleaving the first half with the second, four times over, transposes a square. */
INLINE void transpose(Vector *square) {
  const __m512i low = (__m512i)(Bits){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  UNROLLED for (int turn = 0; turn < 4; turn++) {
    Vector mixed[LANES];
    UNROLLED for (int n = 0; n < LANES; n++)
      mixed[n] = _mm512_permutex2var_ps(square[n / 2], (__m512i)((Bits)low + n % 2 * 8), square[n / 2 + 8]);
    UNROLLED for (int n = 0; n < LANES; n++) square[n] = mixed[n];
  }
}

/* The top left corner of `a`, as one vector of pairs for each row, filled out with zeros. One of the strides is 1. */
INLINE void round_corner(Vector *to, Matrix a, int64_t rows, int64_t depth) {
  Vector square[LANES];
  if (a.across > 1) {
    UNROLLED for (int n = 0; n < LANES; n++, a.at += 2 * a.across)
      square[n] = paired(first_lanes(a.at, 2 * n < depth ? rows : 0), first_lanes(a.at + a.across, 2 * n + 1 < depth ? rows : 0));
    transpose(square);
  } else {
    UNROLLED for (int n = 0; n < LANES; n++, a.at += a.down)
      square[n] = rounded(first_lanes(a.at, n < rows ? depth : 0), first_lanes(a.at + LANES, n < rows ? depth - LANES : 0));
  }
  UNROLLED for (int n = 0; n < LANES; n++) to[n] = square[n];
}

/* The first 16 rows of `a`, square after square. */
static void round_band(Vector *to, Matrix a, int64_t rows, int64_t depth) {
  for (; depth > 0; depth -= SQUARE, a.at += SQUARE * a.across, to += LANES)
    rows >= LANES && depth >= SQUARE ? round_corner(to, a, LANES, SQUARE) : round_corner(to, a, rows, depth);
}

INLINE void round_whole(Vector *to, Matrix a, int64_t rows, int64_t depth) {
  for (int64_t row = 0; row < rows; row += LANES)
    round_band(to + row * pieces(depth, SQUARE), from_entry(a, row, 0), rows - row, depth);
}

/* Registers 0 to 3 hold 16 rows of the result, and 4 a square of the left side. The others take the right in turn. */
#define EACH_SUM(DO) DO(0, 5); DO(1, 6); DO(2, 7); DO(3, 5)
#define CLEAR(sum, spare) _tile_zero(sum)
#define FETCH(sum, spare) _tile_loadd(sum, sums + sum, PANEL_ROW)
#define PUT_BACK(sum, spare) _tile_stored(sum, sums + sum, PANEL_ROW)
#define ADD(sum, spare) _tile_loadd(spare, right + sum, PANEL_ROW); _tile_dpbf16ps(sum, 4, spare)

static __attribute__((noinline)) void multiply(Vector *out, Matrix a, const Vector *panel, int64_t rows, int64_t depth,
                                               int64_t columns, int keep, const Vector *next) {
  _Alignas(64) Vector band[DEEP / 2], last_rows[4 * LANES], last_square[4 * LANES];
  const int64_t whole = depth - depth % SQUARE;
  if (whole < depth)
    memcpy(memset(last_square, 0, sizeof last_square), from_depth(panel, whole), pieces(depth - whole, 2) * PANEL_ROW);
  _tile_loadconfig(&ALL_SQUARE);
  for (int64_t start = 0; start < depth; start += DEEP) {
    const int64_t end = least(depth, start + DEEP), lines = least(32, pieces(8 * LANES, pieces(rows, LANES) + !rows));
    const char *later = (const char *)(end < depth ? from_depth(panel, end) : next);
    for (int64_t row = 0; row < rows; row += LANES) {
      const Vector *left = a.copy ? a.copy + row * pieces(depth, SQUARE) + start / 2 : band;
      if (!a.copy) round_band(band, from_entry(a, row, start), rows - row, end - start);
      const size_t few_bytes = rows - row < LANES ? (rows - row) * PANEL_ROW : 0;
      Vector *sums = few_bytes ? memcpy(last_rows, out + 4 * row, few_bytes) : out + 4 * row;
      FINISH_WRITING();
      if (keep || start) { EACH_SUM(FETCH); } else { EACH_SUM(CLEAR); }
      for (int64_t k = start; k < end; k += SQUARE, left += LANES) {
        const Vector *right = k < whole ? from_depth(panel, k) : last_square;
        _tile_loadd(4, left, sizeof(Vector));
        EACH_SUM(ADD);
        for (int64_t line = 0; line < lines; line++, later += 64) __builtin_prefetch(later, 0, 2);
      }
      EACH_SUM(PUT_BACK);
      FINISH_WRITING();
      if (few_bytes) memcpy(out + 4 * row, last_rows, few_bytes);
    }
  }
  _tile_release();
}
