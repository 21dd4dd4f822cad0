/* What the CPU kernels share: vectors, threads, and the handshake of an XLA FFI handler. */
#pragma once
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "xla/ffi/api/c_api.h"

#if defined(__AVX512F__)
#define WIDEST 16
#else
#define WIDEST 8
#endif
#define UNROLLED _Pragma("GCC unroll 64")

/* Room that is not cleared, on huge pages where the system has them. */
static inline void *allocate(size_t bytes) {
  void *room = NULL;
  if (posix_memalign(&room, bytes < 1 << 21 ? 64 : 1 << 21, bytes + 64)) return NULL;
#ifdef MADV_HUGEPAGE
  if (bytes >= 1 << 21) madvise(room, bytes, MADV_HUGEPAGE);
#endif
  return room;
}

typedef void Work(void *job, int part);
typedef struct {
  Work *work;
  void *job;
  int part;
} Part;

static void *start_part(void *given) {
  const Part *part = given;
  part->work(part->job, part->part);
  return NULL;
}

/* Do each part in a thread of its own, or in this one if none can be had. No part may wait for another. */
static void in_parallel(Work *work, void *job, int parts) {
  pthread_t threads[parts];
  Part jobs[parts];
  int started[parts];
  for (int part = 1; part < parts; part++) {
    jobs[part] = (Part){.work = work, .job = job, .part = part};
    started[part] = !pthread_create(&threads[part], NULL, start_part, &jobs[part]);
  }
  work(job, 0);
  for (int part = 1; part < parts; part++) started[part] ? (void)pthread_join(threads[part], NULL) : work(job, part);
}

/* How a kernel ended. The bindings check ranks and sizes, but only the kernel sees the values of its ids. */
enum { NO_ROOM, DONE, OUT_OF_RANGE };

/* Whether every entry of an int32 array is from 0 to `most`. */
static inline int in_range(const XLA_FFI_Buffer *array, int64_t most) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < array->rank; axis++) count *= array->dims[axis];
  const uint32_t *values = array->data;
  uint32_t largest = 0;
  for (int64_t at = 0; at < count; at++) largest = values[at] > largest ? values[at] : largest;
  return largest <= most;
}

/* `run` takes the arguments and the results, and returns one of the endings above. Calls take turns. */
static XLA_FFI_Error *handle(XLA_FFI_CallFrame *frame, int run(XLA_FFI_Buffer **, XLA_FFI_Buffer **)) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *about = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    about->api_version =
        (XLA_FFI_Api_Version){.struct_size = XLA_FFI_Api_Version_STRUCT_SIZE, .extension_start = 0,
      .major_version = XLA_FFI_API_MAJOR, .minor_version = XLA_FFI_API_MINOR};
    about->traits = 0, about->state_type_id = (XLA_FFI_TypeId){0};
    return NULL;
  }
  pthread_mutex_lock(&lock);
  const int ending = run((XLA_FFI_Buffer **)frame->args.args, (XLA_FFI_Buffer **)frame->rets.rets);
  pthread_mutex_unlock(&lock);
  XLA_FFI_Error_Create_Args error = {.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE,
      .message = "no room for a kernel's work", .errc = XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
  if (ending == OUT_OF_RANGE)
    error.message = "a kernel was given an id or a count that is out of range", error.errc = XLA_FFI_Error_Code_INVALID_ARGUMENT;
  return ending == DONE ? NULL : frame->api->XLA_FFI_Error_Create(&error);
}
