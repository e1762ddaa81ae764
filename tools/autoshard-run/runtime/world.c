// MPI's default handler ends every rank on any failure, so no call here needs a check.

#include "tools/autoshard-run/runtime/world.h"

#include <mpi.h>
#include <stdlib.h>
#include <time.h>

// MPI counts in `int`.
enum { MAX_MESSAGE_BYTES = 1 << 30 };

static void finalize(void) {
  int ended;
  MPI_Finalized(&ended);
  if (!ended)
    MPI_Finalize();
}

AsWorld as_world_join(void) {
  AsWorld world;
  int started;
  MPI_Initialized(&started);
  if (!started) {
    MPI_Init(NULL, NULL);
    atexit(finalize);
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  return world;
}

void as_world_leave(void) {
  // mpirun ends every rank when one rank exits with a failure, so all must have printed by then.
  fflush(NULL);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}

// Waits for all ranks. MPI's own waits spin, which would take the cores from a rank that is still
// planning or compiling.
static void rest(void) {
  MPI_Request request;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  int done = 0;
  for (long nanoseconds = 0; !done; nanoseconds = AS_MIN(nanoseconds + 50000, 5000000)) {
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
}

bool as_world_agree(const AsWorld *world, bool ok, AsDiag *diag) {
  int first = ok ? world->size : world->rank;
  rest();
  MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (world->rank != 0 && world->rank != first)
    diag->messages.count = 0;
  if (first == world->size)
    return true;
  int status = diag->status ? (int)diag->status : AS_BAD_INPUT;
  MPI_Bcast(&status, 1, MPI_INT, first, MPI_COMM_WORLD);
  diag->status = (AsStatus)status;
  return false;
}

void as_world_abort(AsDiag *diag) {
  as_diag_flush(diag, "autoshard", stderr);
  MPI_Abort(MPI_COMM_WORLD, AS_BAD_INPUT);
  _Exit(AS_BAD_INPUT);
}

static int message_bytes(int64_t bytes, int64_t done) {
  return (int)AS_MIN(bytes - done, MAX_MESSAGE_BYTES);
}

void as_world_share(void *data, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += MAX_MESSAGE_BYTES)
    MPI_Bcast((char *)data + done, message_bytes(bytes, done), MPI_BYTE, 0, MPI_COMM_WORLD);
}

void as_world_share_text(const AsWorld *world, AsText *text) {
  int64_t length = (int64_t)text->length;
  as_world_share(&length, sizeof length);
  if (world->rank == 0) {
    as_world_share(text->data, length);
    return;
  }
  AsArena arena = {0};
  char *data = AS_NEW(&arena, char, length);
  as_world_share(data, length);
  as_text_append(text, data, (size_t)length);
  as_arena_release(&arena);
}

double as_world_max(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

double as_world_time(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Wtime();
}

void as_world_exchange(const AsTransfer *transfers, int count) {
  int64_t most = 0;
  for (const AsTransfer *t = transfers; t < transfers + count; t++)
    most += 2 + (t->sent_bytes + t->received_bytes) / MAX_MESSAGE_BYTES;
  AsArena arena = {0};
  MPI_Request *requests = AS_NEW(&arena, MPI_Request, most);
  int started = 0;
  for (const AsTransfer *t = transfers; t < transfers + count; t++) {
    for (int64_t done = 0; done < t->received_bytes; done += MAX_MESSAGE_BYTES)
      MPI_Irecv(t->received + done, message_bytes(t->received_bytes, done), MPI_BYTE, t->peer, 0,
                MPI_COMM_WORLD, &requests[started++]);
    for (int64_t done = 0; done < t->sent_bytes; done += MAX_MESSAGE_BYTES)
      MPI_Isend(t->sent + done, message_bytes(t->sent_bytes, done), MPI_BYTE, t->peer, 0,
                MPI_COMM_WORLD, &requests[started++]);
  }
  MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
  as_arena_release(&arena);
}
