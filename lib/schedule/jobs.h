// The tasks of a program in the few and flat parts that a search over their order needs.
//
// A *job* is a task that takes time or has an effect, or several that stay together. The other
// tasks, such as views, follow the first job that needs them.

#pragma once

#include "lib/schedule/tasks.h"

typedef enum {
  AS_JOB_KERNELS,
  AS_JOB_START,
  AS_JOB_WAIT,
  AS_JOB_BLOCKING, // a start and its wait
} AsJobKind;

typedef struct {
  AsJobKind kind;
  bool is_fixed;   // such jobs keep their order among themselves
  int group;       // that it may not leave: a section, a part of one, or a border
  int partner;     // the wait of a start, and the start of a wait
  int first, last; // its tasks are the jobs' ones between these places in the given order
  const AsLaunch *launch;
  double seconds; // of kernels
  int64_t held_bytes, made_bytes;
  AsIndices needs; // jobs
} AsJob;

typedef struct {
  const AsOrder *order;
  AsIndices tasks;
  int *by_task; // its job, or AS_NONE
  int count;
  AsJob *items; // in the given order
} AsJobs;

// Fixed kernels in a row become one job while they take less than `grain_seconds`.
AsJobs as_jobs_find(const AsOrder *order, AsIndices tasks, double grain_seconds, AsArena *arena);

// All the tasks, for the jobs in another sequence.
AsIndices as_jobs_list_tasks(const AsJobs *jobs, const int *sequence, AsArena *arena);
