// The ranks of a run, over MPI. Every rank must make the same calls in the same order.

#pragma once

#include "lib/support/text.h"

#include <stdint.h>

typedef struct {
  int rank, size;
} AsWorld;

// Starts MPI, unless it runs already.
AsWorld as_world_join(void);
void as_world_leave(void);

// Returns whether every rank is `ok`. If not, only the first rank that failed keeps its errors, and
// all take its status, so a fault is reported once.
bool as_world_agree(const AsWorld *world, bool ok, AsDiag *diag);
// Prints this rank's messages and ends every rank, for a fault that cannot wait to be agreed on.
_Noreturn void as_world_abort(AsDiag *diag);

// These copy from rank 0 to the others.
void as_world_share(void *data, int64_t bytes);
void as_world_share_text(const AsWorld *world, AsText *text);

double as_world_max(double value);
// Seconds on this rank's clock, once all ranks have come here.
double as_world_time(void);

typedef struct {
  int peer;
  const char *sent;
  char *received;
  int64_t sent_bytes, received_bytes;
} AsTransfer;

// Sends and receives all at once. Each peer must have the matching transfer.
void as_world_exchange(const AsTransfer *transfers, int count);
