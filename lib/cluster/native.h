// Our own cluster format.

#pragma once

#include "lib/cluster/presets.h"
#include "lib/support/xml.h"

// Reads a <cluster> document. `preset` may be NULL; otherwise it replaces the one in the file.
bool as_native_read(AsCluster *cluster, AsXml *xml, const AsPreset *preset);
