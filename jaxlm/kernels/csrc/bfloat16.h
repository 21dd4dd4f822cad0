/* Products in bfloat16 with float32 sums. A lane holds a pair: the values at two neighbouring depths. */
#pragma once
#include "vectors.h"

#ifndef __AVX512BF16__
#error "this processor has no bfloat16 products"
#endif
#include <immintrin.h>

INLINE Vector rounded(Vector first, Vector second) { return (Vector)_mm512_cvtne2ps_pbh(second, first); }
INLINE Vector first_lanes(const float *from, int64_t count) {
  return _mm512_maskz_loadu_ps(count > 0 ? (1u << least(count, LANES)) - 1 : 0, from);
}

INLINE Vector paired(Vector first, Vector second) {
  const Bits lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (Vector)_mm512_permutexvar_epi16((__m512i)(lane | (lane + LANES) << 16), (__m512i)rounded(first, second));
}

INLINE Vector add_pairs(Vector sum, const float *pair, Vector pairs) {
  return _mm512_dpbf16_ps(sum, (__m512bh)pairs, (__m512bh)_mm512_set1_epi32(*(const Word *)pair));
}

/* Both of these fill out an odd depth with zeros. */
INLINE void seal(Vector *panel, int64_t depth) {
  for (int64_t k = 0; k < depth; k += 2)
    UNROLLED for (int v = 0; v < 4; v++)
      panel[2 * k + v] = paired(panel[4 * k + v], k + 1 < depth ? panel[4 * k + 4 + v] : (Vector){0});
}

/* How `pair_rows` lays out its copy of `a`: along the stride that is 1, in whole vectors. */
INLINE Matrix pairs_at(const Vector *copy, Matrix a, int64_t rows, int64_t depth) {
  if (a.across > 1) return (Matrix){.at = (const float *)copy, .down = 1, .across = pieces(rows, LANES) * LANES};
  return (Matrix){.at = (const float *)copy, .down = pieces(depth, 2 * LANES) * LANES, .across = 1};
}

INLINE Matrix pair_rows(Vector *to, Matrix a, int64_t rows, int64_t depth) {
  const Matrix pairs = pairs_at(to, a, rows, depth);
  if (a.across > 1)
    for (int64_t k = 0; k < depth; k += 2, a.at += 2 * a.across)
      for (int64_t i = 0; i < rows; i += LANES)
        *to++ = paired(first_lanes(a.at + i, rows - i), first_lanes(a.at + a.across + i, k + 1 < depth ? rows - i : 0));
  else
    for (int64_t i = 0; i < rows; i++, a.at += a.down)
      for (int64_t k = 0; k < depth; k += 2 * LANES)
        *to++ = rounded(first_lanes(a.at + k, depth - k), first_lanes(a.at + k + LANES, depth - k - LANES));
  return pairs;
}
