#include "tools/driver/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_STREAM_BYTES = 2000 << 20 };

static bool read_stream(Input *input, int file) {
  char chunk[1 << 16];
  ssize_t bytes;
  while ((bytes = read(file, chunk, sizeof chunk)) > 0) {
    if (input->text.length > MAX_STREAM_BYTES) {
      errno = EFBIG;
      return false;
    }
    as_text_append(&input->text, chunk, (size_t)bytes);
  }
  input->data = input->text.data ? input->text.data : "";
  input->bytes = input->text.length;
  return bytes == 0;
}

bool input_open(Input *input, const char *path, AsDiag *diag) {
  bool is_stdin = strcmp(path, "-") == 0;
  *input = (Input){is_stdin ? "<stdin>" : path};
  int file = is_stdin ? STDIN_FILENO : open(path, O_RDONLY);
  struct stat status;
  bool ok = file >= 0 && fstat(file, &status) == 0;
  if (ok && !is_stdin && S_ISREG(status.st_mode) && status.st_size > 0) {
    input->bytes = (size_t)status.st_size;
    input->data = mmap(NULL, input->bytes, PROT_READ, MAP_PRIVATE, file, 0);
    ok = input->mapped = input->data != MAP_FAILED;
  } else if (ok) {
    ok = read_stream(input, file);
  }
  if (!ok)
    as_diag_error(diag, input->name, "cannot read it: %s", strerror(errno));
  if (!is_stdin && file >= 0)
    close(file);
  return ok;
}

void input_close(Input *input) {
  if (input->mapped)
    munmap((void *)input->data, input->bytes);
  as_text_release(&input->text);
}

// A signal handler can reach the unfinished file only through a global.
static char unfinished[PATH_MAX + 16];

static void remove_unfinished(int signal_number) {
  unlink(unfinished);
  signal(signal_number, SIG_DFL);
  raise(signal_number);
}

static bool write_and_close(FILE *stream, void (*write)(FILE *, void *), void *context) {
  if (!stream)
    return false;
  write(stream, context);
  bool ok = !ferror(stream);
  return fclose(stream) == 0 && ok;
}

static bool replace_file(const char *path, mode_t mode, void (*write)(FILE *, void *),
                         void *context) {
  char target[PATH_MAX];
  if (realpath(path, target)) // write through a symbolic link
    path = target;
  snprintf(unfinished, sizeof unfinished, "%s.XXXXXX", path);
  int file = mkstemp(unfinished);
  if (file < 0)
    return false;
  const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
  for (int i = 0; i < AS_COUNT(signals); i++)
    signal(signals[i], remove_unfinished);
  fchmod(file, mode);
  if (write_and_close(fdopen(file, "wb"), write, context) && rename(unfinished, path) == 0)
    return true;
  int cause = errno;
  unlink(unfinished);
  errno = cause;
  return false;
}

bool output_write(const char *path, void (*write)(FILE *stream, void *context), void *context,
                  AsDiag *diag) {
  struct stat status;
  mode_t mask = umask(0);
  umask(mask);
  bool ok;
  if (!path || strcmp(path, "-") == 0) {
    path = "<stdout>";
    ok = write_and_close(stdout, write, context);
  } else if (stat(path, &status) != 0) {
    ok = replace_file(path, 0666 & ~mask, write, context);
  } else if (S_ISREG(status.st_mode)) {
    ok = replace_file(path, status.st_mode & 07777, write, context);
  } else {
    ok = write_and_close(fopen(path, "wb"), write, context);
  }
  return ok || as_diag_error(diag, path, "cannot write it: %s", strerror(errno));
}
