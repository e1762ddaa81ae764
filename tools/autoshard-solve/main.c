// autoshard-solve: reads a problem in the IOPDDL format, and prints a strategy for each node.

#include "lib/solver/iopddl.h"
#include "lib/solver/solver.h"
#include "lib/support/units.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char program[] = "autoshard-solve";

static const char usage[] =
    "usage: autoshard-solve PROBLEM.json SECONDS\n"
    "\n"
    "Chooses a strategy for each node of a problem in the IOPDDL format, within SECONDS of\n"
    "starting. The last line of output is the choice, as [0, 3, 1], or [] if none fits.\n"
    "\n"
    "Example:\n"
    "  autoshard-opt model.pt2 --mesh dp=2,tp=4 --emit=problem -o problem.json\n"
    "  autoshard-solve problem.json 10\n"
    "\n"
    "Exit status: 0 done, 1 bad input, 2 bad usage.\n";

static void show_progress(void *context, const AsSolveProgress *progress) {
  (void)context;
  fprintf(stderr, "\r%.0f s: cost %.6g, bound %.6g\033[K", progress->seconds, progress->cost,
          progress->bound);
}

static void print_solution(const AsProblem *problem, const AsSolution *solution) {
  bool fits = solution->peak_bytes <= problem->limit_bytes;
  if (!fits)
    printf("# nothing found fits; the smallest peak is %" PRId64 "\n", solution->peak_bytes);
  else if (solution->status == AS_SOLVE_FORBIDDEN)
    printf("# every choice found has a forbidden cost\n");
  else
    printf("# cost %.0f, bound %.0f, peak %" PRId64 "\n", solution->cost, floor(solution->bound),
           solution->peak_bytes);
  putchar('[');
  for (int n = 0; fits && n < problem->node_count; n++)
    printf(n ? ", %d" : "%d", solution->choice[n]);
  puts("]");
}

static void solve(const char *path, double deadline_seconds, AsDiag *diag) {
  AsArena arena = {0};
  AsProblem problem;
  if (as_iopddl_read(&problem, path, &arena, diag)) {
    AsSolveOptions options = {.time_limit_seconds =
                                  fmax(deadline_seconds - as_clock_seconds(), 1e-6),
                              .progress = isatty(STDERR_FILENO) ? show_progress : NULL};
    AsSolution solution = as_solve(&problem, &options, &arena);
    if (options.progress)
      fputs("\r\033[K", stderr);
    print_solution(&problem, &solution);
    if (fflush(stdout) != 0 || ferror(stdout))
      as_diag_report(diag, AS_ERROR, NULL, "cannot write the answer: %s", strerror(errno));
  }
  as_arena_release(&arena);
}

int main(int argc, char **argv) {
  double start_seconds = as_clock_seconds();
  if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)) {
    fputs(usage, stdout);
    return AS_OK;
  }
  if (argc == 2 && strcmp(argv[1], "--version") == 0) {
    printf("%s %s\n", program, AUTOSHARD_VERSION);
    return AS_OK;
  }
  if (argc != 3) {
    fputs(usage, stderr);
    return AS_BAD_USAGE;
  }

  AsDiag diag = {0};
  double seconds;
  if (!as_seconds_parse(argv[2], &seconds)) {
    as_diag_report(&diag, AS_ERROR, NULL, "SECONDS must be a positive number, not '%s'", argv[2]);
    diag.status = AS_BAD_USAGE;
  } else {
    // The last step of the search and the printing need time too.
    double margin_seconds = fmin(0.2 * seconds, 0.3 + 0.02 * seconds);
    solve(argv[1], start_seconds + seconds - margin_seconds, &diag);
  }
  AsStatus status = diag.status;
  as_diag_flush(&diag, program, stderr);
  as_diag_release(&diag);
  return (int)status;
}
