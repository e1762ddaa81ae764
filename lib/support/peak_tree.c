// A segment tree over the changes in memory from one time to the next. A change only marks its
// ancestors stale, so a batch of changes costs at most one pass over the tree.

#include "lib/support/peak_tree.h"

AsLedger as_ledger_create(int time_count, AsArena *arena) {
  int leaf_count = 1;
  while (leaf_count <= time_count)
    leaf_count *= 2;
  return (AsLedger){time_count, leaf_count, AS_NEW(arena, AsLedgerSpan, 2 * (size_t)leaf_count)};
}

static void change_at(AsLedger *ledger, int time, int64_t bytes) {
  AsLedgerSpan *leaf = &ledger->spans[ledger->leaf_count + time];
  leaf->rise = leaf->change += bytes;
  for (int i = (ledger->leaf_count + time) / 2; i && !ledger->spans[i].stale; i /= 2)
    ledger->spans[i].stale = true;
}

void as_ledger_set(AsLedger *ledger, const int64_t *bytes_by_time) {
  int64_t before = 0;
  for (int t = 0; t <= ledger->time_count; t++) {
    int64_t now = t < ledger->time_count ? bytes_by_time[t] : 0;
    int64_t difference = now - before - ledger->spans[ledger->leaf_count + t].change;
    if (difference)
      change_at(ledger, t, difference);
    before = now;
  }
}

void as_ledger_add(AsLedger *ledger, int start, int end, int64_t bytes) {
  change_at(ledger, start, bytes);
  change_at(ledger, end, -bytes);
}

static void refresh(AsLedgerSpan *spans, int i) {
  AsLedgerSpan *left = &spans[2 * i], *right = left + 1;
  if (left->stale)
    refresh(spans, 2 * i);
  if (right->stale)
    refresh(spans, 2 * i + 1);
  spans[i] = (AsLedgerSpan){left->change + right->change,
                            AS_MAX(left->rise, left->change + right->rise), false};
}

int64_t as_ledger_peak(AsLedger *ledger) {
  if (ledger->spans[1].stale)
    refresh(ledger->spans, 1);
  return ledger->spans[1].rise;
}

int as_ledger_peak_time(AsLedger *ledger) {
  as_ledger_peak(ledger);
  int i = 1;
  while (i < ledger->leaf_count)
    i = 2 * i + (ledger->spans[2 * i].rise != ledger->spans[i].rise);
  return i - ledger->leaf_count;
}
