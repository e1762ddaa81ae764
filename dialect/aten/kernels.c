#include "dialect/aten/kernels.h"

#include <string.h>

extern const char as_runtime_kernels[], as_runtime_kernels_norms[], as_runtime_kernels_indexing[],
    as_runtime_kernels_losses[], as_runtime_kernels_bags[], as_runtime_kernels_scores[],
    as_runtime_kernels_attention[];

// Every program gets the first. A file comes after those that it imports from.
static const char *const sources[] = {as_runtime_kernels,          as_runtime_kernels_norms,
                                      as_runtime_kernels_indexing, as_runtime_kernels_losses,
                                      as_runtime_kernels_bags,     as_runtime_kernels_scores,
                                      as_runtime_kernels_attention};
_Static_assert(AS_COUNT(sources) <= AS_MAX_KERNEL_FILES, "callers have room for every file");

// Finds the next public function from `*at` on, and leaves `*at` at its name.
static size_t next_kernel(const char **at) {
  do {
    *at = strstr(*at, "\ndef ");
    if (!*at)
      return 0;
    *at += strlen("\ndef ");
  } while (**at == '_');
  return strcspn(*at, "(");
}

bool as_kernel_exists(const char *name) {
  for (int i = 0; i < AS_COUNT(sources); i++) {
    const char *at = sources[i];
    for (size_t length; (length = next_kernel(&at));)
      if (strncmp(at, name, length) == 0 && name[length] == '\0')
        return true;
  }
  return false;
}

// Whether the text calls a function of this name, or passes it to a wrapper.
static bool calls(const char *text, const char *name, size_t length) {
  const char *end = text + strlen(text);
  for (const char *at = text; (at = memmem(at, (size_t)(end - at), name, length)); at++)
    if (at > text && strchr(" (", at[-1]) && at[length] && strchr("(,)", at[length]))
      return true;
  return false;
}

static bool calls_into(const char *text, const char *source) {
  for (size_t length; (length = next_kernel(&source));)
    if (calls(text, source, length))
      return true;
  return false;
}

int as_kernels_used(const char *program, const char *used[AS_MAX_KERNEL_FILES]) {
  int count = 0;
  for (int i = AS_COUNT(sources) - 1; i >= 0; i--) {
    bool needed = i == 0 || calls_into(program, sources[i]);
    for (int later = 0; later < count; later++)
      needed |= calls_into(used[later], sources[i]);
    if (needed) {
      memmove((void *)(used + 1), (const void *)used, count++ * sizeof *used);
      used[0] = sources[i];
    }
  }
  return count;
}
