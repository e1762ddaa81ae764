// Each file is written beside its target, and renamed once all are complete.

#include "tools/autoshard-run/outputs.h"

#include "tools/autoshard-run/npy.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  const char *target;
  const char *draft; // NULL for a device or a pipe, which is written in place
} Draft;

static bool write_draft(Draft *draft, const AsOutputFile *file, AsArena *arena) {
  char resolved[PATH_MAX];
  struct stat status;
  bool exists = stat(file->path, &status) == 0;
  FILE *stream;
  if (exists && !S_ISREG(status.st_mode)) {
    stream = fopen(file->path, "wb");
  } else {
    draft->target =
        as_arena_format(arena, "%s", realpath(file->path, resolved) ? resolved : file->path);
    const char *name = as_arena_format(arena, "%s.%d.%p", draft->target, getpid(), (void *)draft);
    stream = fopen(name, "wbx");
    draft->draft = stream ? name : NULL;
    if (stream && exists)
      fchmod(fileno(stream), status.st_mode & 07777);
  }
  if (!stream)
    return false;
  as_npy_write(stream, &file->shape, file->data);
  bool ok = !ferror(stream);
  return fclose(stream) == 0 && ok;
}

static bool report(const AsOutputFile *file, AsDiag *diag) {
  return as_diag_error(diag, file->path, "cannot write it: %s", strerror(errno));
}

bool as_outputs_write(const AsOutputFile *files, int count, AsDiag *diag) {
  Draft *drafts = AS_NEW(&diag->arena, Draft, count);
  bool ok = true;
  for (int i = 0; ok && i < count; i++)
    ok = write_draft(&drafts[i], &files[i], &diag->arena) || report(&files[i], diag);
  for (int i = 0; i < count; i++) {
    if (!drafts[i].draft)
      continue;
    ok = ok && (rename(drafts[i].draft, drafts[i].target) == 0 || report(&files[i], diag));
    if (!ok)
      unlink(drafts[i].draft);
  }
  return ok;
}
