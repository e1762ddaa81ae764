#include "tools/common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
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
    input->bytes = input->mapped_bytes = (size_t)status.st_size;
    void *mapping = mmap(NULL, input->bytes, PROT_READ, MAP_PRIVATE, file, 0);
    ok = mapping != MAP_FAILED;
    input->data = input->mapping = ok ? mapping : NULL;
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
  if (input->mapping)
    munmap(input->mapping, input->mapped_bytes);
  as_text_release(&input->text);
}

bool input_is_whole_file(const Input *input) {
  return input->mapping && input->data == input->mapping && input->bytes == input->mapped_bytes;
}

bool file_is_stdout(const char *path) {
  return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0 ||
         strcmp(path, "/dev/fd/1") == 0;
}

static const char *folder_of(const char *path, AsArena *arena) {
  return dirname(as_arena_string(arena, path, strlen(path)));
}

static bool report_unwritable(const char *path, AsDiag *diag) {
  return as_diag_error(diag, path, "cannot write it: %s", strerror(errno));
}

static bool find_regular(const char *path, int standard, struct stat *status) {
  return (strcmp(path, "-") == 0 ? fstat(standard, status) : stat(path, status)) == 0 &&
         S_ISREG(status->st_mode);
}

bool file_check_distinct(const char *output, const char *input, AsDiag *diag) {
  struct stat written, source;
  if (!find_regular(output, STDOUT_FILENO, &written) ||
      !find_regular(input, STDIN_FILENO, &source) || written.st_dev != source.st_dev ||
      written.st_ino != source.st_ino)
    return true;
  as_diag_error(diag, file_is_stdout(output) ? "<stdout>" : output,
                "the output would overwrite the input '%s'",
                strcmp(input, "-") ? input : "<stdin>");
  as_diag_hint(diag, "write to another file");
  diag->status = AS_BAD_USAGE;
  return false;
}

bool file_check_writable(const char *path, AsDiag *diag) {
  struct stat status;
  if (file_is_stdout(path))
    return true;
  if (stat(path, &status) != 0)
    return (errno == ENOENT && *path && access(folder_of(path, &diag->arena), W_OK) == 0) ||
           report_unwritable(path, diag);
  errno = EISDIR;
  return (!S_ISDIR(status.st_mode) && access(path, W_OK) == 0) || report_unwritable(path, diag);
}

static bool write_and_close(FILE *stream, Writer writer, void *context) {
  if (!stream)
    return false;
  writer(stream, context);
  bool ok = !ferror(stream);
  int cause = errno;
  if (fclose(stream) != 0)
    return false;
  errno = cause;
  return ok;
}

// What to undo if a write does not finish. A signal handler can reach it only through a global.
static struct {
  char path[PATH_MAX];   // a temporary file to remove, unless this is empty
  bool stdout_was_empty; // it is a file, to be emptied again
} unfinished;

static void undo_write(void) {
  if (unfinished.path[0])
    unlink(unfinished.path);
  if (unfinished.stdout_was_empty && ftruncate(STDOUT_FILENO, 0) == 0)
    lseek(STDOUT_FILENO, 0, SEEK_SET);
}

static void undo_and_die(int signal_number) {
  undo_write();
  signal(signal_number, SIG_DFL);
  raise(signal_number);
}

static void catch_signals(void) {
  const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
  for (int i = 0; i < AS_COUNT(fatal); i++)
    if (signal(fatal[i], undo_and_die) == SIG_IGN) // as under nohup
      signal(fatal[i], SIG_IGN);
  signal(SIGXFSZ, SIG_IGN); // the write then fails, and is reported
}

static bool write_stdout(Writer writer, void *context) {
  struct stat status;
  if (fstat(STDOUT_FILENO, &status) != 0)
    return false;
  unfinished.stdout_was_empty = S_ISREG(status.st_mode) && status.st_size == 0;
  int copy = dup(STDOUT_FILENO); // closing a file is what reports some of its faults
  return copy >= 0 && write_and_close(fdopen(copy, "wb"), writer, context);
}

static bool replace_file(const char *path, mode_t mode, Writer writer, void *context,
                         AsArena *arena) {
  char target[PATH_MAX];
  if (realpath(path, target)) // write through a symbolic link
    path = target;
  snprintf(unfinished.path, sizeof unfinished.path, "%s/.autoshard-XXXXXX", folder_of(path, arena));
  int file = mkstemp(unfinished.path);
  if (file < 0) {
    unfinished.path[0] = '\0';
    return false;
  }
  fchmod(file, mode);
  return write_and_close(fdopen(file, "wb"), writer, context) && rename(unfinished.path, path) == 0;
}

bool file_write(const char *path, Writer writer, void *context, AsDiag *diag) {
  struct stat status;
  mode_t mask = umask(0);
  umask(mask);
  catch_signals();
  bool ok;
  if (file_is_stdout(path)) {
    path = "<stdout>";
    ok = write_stdout(writer, context);
  } else if (stat(path, &status) != 0) {
    ok = replace_file(path, 0666 & ~mask, writer, context, &diag->arena);
  } else if (S_ISREG(status.st_mode)) {
    ok = replace_file(path, status.st_mode & 07777, writer, context, &diag->arena);
  } else {
    ok = write_and_close(fopen(path, "wb"), writer, context);
  }
  if (!ok) {
    report_unwritable(path, diag);
    undo_write();
  }
  unfinished.path[0] = '\0';
  unfinished.stdout_was_empty = false;
  return ok;
}
