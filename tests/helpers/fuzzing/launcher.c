/* Calls a kernel through the interface in docs/guide/running.md, for a processor that is emulated.
 *
 * Its argument is a shared library with the kernel. Standard input holds 64-bit counts of scratch entries, sizes, inputs
 * and results; the sizes; each input's length and bytes; and each result's length. The results go to standard output,
 * and the kernel's status is the exit status. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { ALIGNMENT = 128, CANNOT_LOAD = 255 };
struct slot { void *data; int64_t bytes; };

static void *allocate(int64_t bytes) { return aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT); }

static void *receive(int64_t bytes) {
  void *data = allocate(bytes);
  if (fread(data, 1, bytes, stdin) != (size_t)bytes) abort();
  return data;
}

static int64_t number(void) { return *(int64_t *)receive(sizeof(int64_t)); }

bool eqsat_grow(struct slot *slot, int64_t bytes) {
  free(slot->data);
  *slot = (struct slot){allocate(bytes), bytes};
  return slot->data;
}

int eqsat_parallel(int (*task)(void *, void *, int64_t, int64_t), void *captured, void *scratch, int64_t trips) {
  return trips > 0 ? task(captured, scratch, 0, trips) : 0;
}

int main(int count, char **words) {
  void *library = dlopen(words[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), CANNOT_LOAD;
  int (*kernel)(void *, void *, void *, void *, void *) = dlsym(library, "eqsat_kernel_main");
  int64_t slots = number(), size_count = number(), input_count = number(), result_count = number();
  void *sizes = receive(size_count * sizeof(int64_t)), *inputs[input_count + 1], *results[result_count];
  int64_t lengths[result_count];
  for (int n = 0; n < input_count; n++) inputs[n] = receive(number());
  for (int n = 0; n < result_count; n++) results[n] = allocate(lengths[n] = number());
  int status = kernel(inputs, sizes, results, NULL, calloc(slots + 1, sizeof(struct slot)));
  for (int n = 0; n < result_count; n++) fwrite(results[n], 1, lengths[n], stdout);
  return status;
}
