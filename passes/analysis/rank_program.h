// A per-rank function read into arrays and checked, for whatever measures, reorders or emits it.

#pragma once

#include "passes/analysis/signature.h"

// Values are numbered in order, the arguments first.
typedef struct {
  MlirValue value;
  int producer;  // an op, or AS_NONE for an argument
  int base;      // the value whose memory this is: itself, unless it is a view or was waited for
  int64_t bytes; // of a base, on the rank that has most of it
  // Of a base that is an argument or a result, if its placement has owners; else NULL.
  const AsPlacement *owners;
} AsListedValue;

typedef struct {
  MlirOperation op;
  int operand_count, result_count;
  int *operands; // its own, then the values that its regions capture
  int first_result;
  const AsHop *hop;   // NULL unless it is a hop of a reshard
  AsLayouts *layouts; // of a hop
  bool aliases, is_wait;
  bool backward;  // see cut.h
  double seconds; // on the device's compute stream
  int64_t scratch_bytes;
  // Of a collective in a bucket, and of its wait: the members are `bucket_size` ops in a row, and
  // so are their waits. The size is 0 for any other op.
  int bucket_size, first_member, first_wait;
} AsListedOp;

typedef struct {
  MlirOperation function;
  AsSignature signature;
  bool scheduled; // it says so, or has buckets
  int op_count, value_count;
  AsListedOp *ops; // all but the return
  AsListedValue *values;
  int *results;
} AsListing;

// Also checks each hop of each reshard, and each bucket.
bool as_listing_read(AsListing *listing, AsPass *pass, MlirOperation function);

static inline bool as_listed_is_collective(const AsListedOp *op) {
  return op->hop && op->hop->kind < AS_COLLECTIVE_COUNT;
}

// Whether a collective cannot share a launch: an all-to-all, or one with an owner at either end.
bool as_listed_travels_alone(const AsListedOp *op);
// Other collectives can share a launch if these are equal.
int as_listed_bucket_key(const AsListedOp *op);
