#pragma once

#include "data/source.h"
#include "model/frozen_model.h"

// These functions import and export embeddings together with the text of their ids.

namespace shoal {

/// Fills in the ids and the values from a table whose first column has the ids.
void read_vectors(const Source& source, VectorOptions& vectors, const Context& context);

/// Returns the field of that name, or throws if its ids have no rows of their own. `option` is the option that names
/// it.
Field field_with_ids(const Schema& schema, const std::string& name, std::string_view option);

/// Returns the number of the table that holds a field's ids.
std::size_t table_of(const FrozenModel& model, const Field& field);

/// Returns the ids that a model has kept, and those of `source` if that is given. Throws if there is neither.
std::shared_ptr<const Dictionary> known_ids(const FrozenModel& model, const Source* source, std::size_t threads,
                                            const Context& context);

/// Calls `use(id, key)` for each id of a field that preprocessing leaves as it is. Missing is the empty id.
void for_each_known_id(const FrozenModel& model, const Field& field, const Dictionary& ids,
                       const std::function<void(std::string_view, std::uint64_t)>& use);

/// Calls `use(id, table row)` for each of those ids that has a row.
void for_each_known_row(const FrozenModel& model, const Field& field, const Dictionary& ids,
                        const std::function<void(std::string_view, std::span<const float>)>& use);

}  // namespace shoal
