// The headline facts of a plan, which the summary and the page both give.

#pragma once

#include "passes/analysis/predict.h"
#include "passes/analysis/unknowns.h"

typedef struct {
  const char *strategy; // as in "FSDP" or "tensor + sequence parallel"
  int launch_count;     // of the collectives that span this axis, alone or with others
  double seconds;       // of those
} AsAxisOverview;

// A plan that people write by hand.
typedef struct {
  const char *name;
  double step_seconds;
  int64_t peak_bytes;
} AsNamedBaseline;

// A size that varies from run to run.
typedef struct {
  const char *name;
  const char *place;        // as in "input_ids[1]", or else the name
  int64_t example, largest; // at which it was planned, and up to which it fits or else 0
} AsSizeOverview;

typedef struct {
  int rank;                               // of the pipeline
  const char *first_module, *last_module; // of its forward ops; "" if it has none
  double seconds;                         // that it runs in a step
  int64_t sent_bytes;                     // by one rank in a step
} AsStageOverview;

// A figure that the function does not record is NAN.
typedef struct {
  AsAxisOverview axes[AS_MAX_AXES];
  double utilisation; // the share of the mesh's peak FLOP/s
  double mfu;         // the same, for the model's own products
  double cost_seconds, bound_seconds, step_bound_seconds;
  AsUnknowns unknowns;
  int microbatches;
  AsAxes routed_axes; // along which tokens travel to their experts
  // The most that activations ever take, if that is well over their part of the peak, as when
  // gradients take their place. Otherwise 0.
  int64_t most_activation_bytes;
  AS_LIST(AsNamedBaseline) baselines;
  AS_LIST(AsSizeOverview) sizes;
  AS_LIST(AsStageOverview) stages;
} AsOverview;

AsOverview as_overview_read(AsPass *pass, const AsPrediction *prediction);
