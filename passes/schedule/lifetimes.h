// The memory of an order, kept up to date as its tasks move.

#pragma once

#include "passes/schedule/order.h"

// Charges every buffer to the order's profile.
void as_ledger_open(AsOrder *order);

// After tasks have moved: begin once, and then update each of their ops.
void as_ledger_begin(AsOrder *order);
void as_ledger_update(AsOrder *order, int op);
