/* Character n-grams, as in ops/subwords.py. Each word of a batch has its vector made once, and its change spread once. */
#pragma once
#include "rows.h"

typedef struct {
  Row *own, *ngrams;
  const int32_t *starts, *members; /* A word's n-grams are members[starts[word]] up to members[starts[word + 1]]. */
  int64_t buckets, listed;         /* The rows of `ngrams`, and the length of `members`. */
  int64_t entries;                 /* How many n-grams the batch's words have together. */
  int threads;
  float max_repeats;
  float *uses; /* For each row of `ngrams`. */
  struct Entry { int32_t row, slot; } *room;
} Subwords;

/* The words of the batch. Their `sums` are first their vectors, and later their changes. */
static Gradient batch_words;

/* Fill `batch_words`, and check the n-grams of just those words. */
static int list_words(Subwords *s, const int32_t *ids, int64_t count) {
  for (int64_t at = 0; at < count; at++) {
    if (batch_words.slot_of[ids[at]]) continue;
    enter(&batch_words, ids[at]);
    const int32_t first = s->starts[ids[at]], end = s->starts[ids[at] + 1];
    if (first < 0 || end < first || end > s->listed) return OUT_OF_RANGE;
    uint32_t largest = 0;
    for (int32_t i = first; i < end; i++) largest = (uint32_t)s->members[i] > largest ? s->members[i] : largest;
    if (largest >= s->buckets) return OUT_OF_RANGE;
    s->entries += end - first;
  }
  s->uses = calloc(s->buckets, sizeof(float));
  s->room = malloc(s->threads * (s->entries + 1) * sizeof(struct Entry));
  return s->uses && s->room ? DONE : NO_ROOM;
}

static void compose(void *shared, int thread) {
  enum { AT_ONCE = 64 };
  const Subwords *s = shared;
  const int64_t stop = batch_words.used * (thread + 1) / s->threads;
  for (int64_t slot = batch_words.used * thread / s->threads; slot < stop; slot++) {
    const int32_t word = batch_words.word_of[slot], end = s->starts[word + 1];
    const int32_t next = batch_words.word_of[slot + 1 < stop ? slot + 1 : slot];
    for (int32_t i = s->starts[next]; i < s->starts[next + 1]; i++) prefetch(s->ngrams[s->members[i]]);
    const float share = 1.0f / (1 + end - s->starts[word]), *rows[AT_ONCE] = {s->own[word]};
    float weights[AT_ONCE];
    mix(batch_words.sums[slot], 0, rows, &share, 1);
    for (int32_t i = s->starts[word]; i < end;) {
      int count = 0;
      for (; count < AT_ONCE && i < end; count++, i++) rows[count] = s->ngrams[s->members[i]], weights[count] = share;
      mix(batch_words.sums[slot], 1, rows, weights, count);
    }
  }
}

/* Each thread changes its own stretch of the table, in an order that does not depend on the others. */
static void spread(void *shared, int thread) {
  const Subwords *s = shared;
  const int64_t low = s->buckets * thread / s->threads, high = s->buckets * (thread + 1) / s->threads;
  struct Entry *mine = s->room + thread * (s->entries + 1);
  int64_t count = 0;
  for (int64_t slot = 0; slot < batch_words.used; slot++) {
    if (!batch_words.uses[slot]) continue;
    const int32_t word = batch_words.word_of[slot];
    for (int32_t i = s->starts[word]; i < s->starts[word + 1]; i++) {
      mine[count] = (struct Entry){s->members[i], slot};
      count += (low <= s->members[i]) & (s->members[i] < high);
    }
  }
  for (int64_t i = 0; i < count; i++) s->uses[mine[i].row] += batch_words.uses[mine[i].slot];
  for (int64_t i = 0; i < count; i++) {
    if (i + AHEAD < count) prefetch(s->ngrams[mine[i + AHEAD].row]);
    const float damping = damping_for(s->uses[mine[i].row], s->max_repeats), *change = batch_words.sums[mine[i].slot];
    mix(s->ngrams[mine[i].row], 1, &change, &damping, 1);
  }
}
