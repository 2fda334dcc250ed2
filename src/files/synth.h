#pragma once

#include "shoal/context.h"
#include "shoal/options.h"

namespace shoal {

/// Writes Criteo-shaped rows: a label, 13 counts and 26 ids by Zipf's law. The label follows a hidden model in
/// which pairs of ids matter more than single ones. The workload "shop" is a folder with the tables of a
/// `ShopGenerator` instead. The bytes depend on the options alone.
void write_synthetic_rows(const SynthOptions& options, std::size_t threads, const Context& context);

}  // namespace shoal
