// Finds the bytes that choices really use.

#pragma once

#include "lib/solver/context.h"

enum { AS_METER_READINGS = 8 };

typedef struct {
  int32_t *choice;
  int64_t *bytes_by_time;
  int64_t peak_bytes;
  int64_t last_use; // 0 if empty
} AsReading;

typedef struct {
  AsSolveContext *context;
  const AsBlocks *blocks; // set if the choices are tied ones
  int64_t use_count;
  AsReading readings[AS_METER_READINGS];
} AsMeter;

AsMeter as_meter_create(AsSolveContext *context, const AsBlocks *blocks, AsArena *arena);

// The reading lasts until the next call. Adds what it took to `*work`.
const AsReading *as_meter_read(AsMeter *meter, const int32_t *choice, int64_t *work);
