// A fused projection whose parts differ in size, as queries do from fewer keys and values, has no
// placement that gives each rank its share of every part. So each part gets a product of its own,
// with a slice of the weight. The weight can then be stored split along its other dimension.

#pragma once

#include "dialect/aten/aten.h"
#include "lib/search/graph.h"

// `ops` and `values` are those of the graph. Returns whether the function has changed.
bool as_aten_unfuse(MlirOperation function, const AsGraph *graph, const MlirOperation *ops,
                    const MlirValue *values);
