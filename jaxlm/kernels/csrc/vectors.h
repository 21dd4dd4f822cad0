/* Vectors, their exponential, and the matrices and panels that products are made of. */
#pragma once
#include "kernels.h"

/* A panel is WIDE columns of a matrix, row after row. A tile of the product, TALL rows of ACROSS vectors, stays in the
 * registers. Where those are few, the tile is narrow and not short, so that it reads the panel half as fast. */
enum { LANES = WIDEST, WIDE = 4 * LANES, TALL = 6, ACROSS = LANES == 16 ? 4 : 2, DEEP = 256 };
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Word __attribute__((may_alias));
#define INLINE static inline __attribute__((always_inline))

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t pieces(int64_t size, int64_t each) { return (size + each - 1) / each; }

/* Only the first `count` lanes touch memory. */
INLINE Vector load(const float *from, int64_t count) {
  if (count >= LANES) return *(const Vector *)from;
  Vector some = {0};
  if (count > 0) memcpy(&some, from, 4 * count);
  return some;
}

INLINE void store(float *to, Vector value, int64_t count) {
  if (count >= LANES) *(Vector *)to = value;
  else if (count > 0) memcpy(to, &(Vector[1]){value}, 4 * count);
}

INLINE Vector choose(Bits where, Vector a, Vector b) { return (Vector)((where & (Bits)a) | (~where & (Bits)b)); }
INLINE Vector larger(Vector a, Vector b) { return choose((Bits)(a < b), b, a); }

/* 2ⁿ times the Taylor series of what is left, to a relative 2e-7. NaN stays NaN. */
INLINE Vector exponential(Vector x) {
  const Bits tiny = (Bits)(x < -80);
  x = choose((Bits)(x > 80), (Vector){0} + 80, x);
  const Vector shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f; /* The sum rounds to a whole n. */
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const Vector tail = 1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f)));
  const Vector power = (1 + r * (1 + r * (0.5f + r * tail))) * (Vector)(((Bits)shifted + 127) << 23);
  return choose(tiny, (Vector){0}, power);
}

INLINE Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }
INLINE Vector squash(Vector x) { return 2 * sigmoid(2 * x) - 1; }

typedef struct {
  const float *at;
  int64_t down, across; /* The strides between rows and between columns. */
  const Vector *copy;   /* The whole matrix in bfloat16, if `reused` has made that. */
} Matrix;

INLINE Matrix from_entry(Matrix a, int64_t row, int64_t column) {
  return (Matrix){.at = a.at + row * a.down + column * a.across, .down = a.down, .across = a.across};
}

/* A panel must be sealed before it is a right side. In bfloat16 that rounds it in place, to half its size. */
INLINE const Vector *from_depth(const Vector *sealed, int64_t k) { return sealed + (4 * k >> BFLOAT16); }
