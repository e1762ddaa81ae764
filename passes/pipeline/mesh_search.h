// Chooses the mesh for a count of devices.

#pragma once

#include "passes/analysis/pass.h"

// Plans a copy of the module on each mesh that suits the cluster, notes their ranking, and sets the
// best in place of the count. Fails with AS_NO_FIT if the model fits on none.
bool as_module_choose_mesh(MlirOperation module, const AsHost *host);
