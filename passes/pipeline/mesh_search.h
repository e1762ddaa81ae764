// Chooses the mesh for a count of devices, and the axis of a pipeline.

#pragma once

#include "passes/analysis/pass.h"

// Plans a copy of the module on each mesh that suits the cluster, notes their ranking, and sets the
// best in place of the count. Fails with AS_NO_FIT if the model fits on none. Does nothing if the
// settings leave no choice.
bool as_module_choose_mesh(MlirOperation module, const AsHost *host);
