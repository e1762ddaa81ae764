// The bytes in use at each time, with quick changes over intervals and a quick peak.

#pragma once

#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int64_t change; // from before the span to its end
  int64_t rise;   // from before the span to its highest point
  bool stale;
} AsLedgerSpan;

typedef struct {
  int time_count, leaf_count;
  AsLedgerSpan *spans; // a binary tree rooted at 1, with a leaf for each time
} AsLedger;

AsLedger as_ledger_create(int time_count, AsArena *arena);
void as_ledger_set(AsLedger *ledger, const int64_t *bytes_by_time);
void as_ledger_add(AsLedger *ledger, int start, int end, int64_t bytes);
int64_t as_ledger_peak(AsLedger *ledger);
int as_ledger_peak_time(AsLedger *ledger);
