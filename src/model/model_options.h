#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/schema.h"
#include "graph/catalog.h"
#include "operators/network.h"

// These functions check a built-in model's options against the parts that it has, and build its network for some data.

namespace shoal {

/// Throws an `InputError` if a value is not allowed, or if an option is set that the model has no use for.
void check(const ModelOptions& options);
/// Throws an `InputError` if any option differs from its default although the run's model has no use for it.
void require_model_takes(const TrainOptions& options);
/// Throws an `InputError` if the model has no use for the option with this flag.
void require_model_takes(const std::string& model, std::string_view flag);
/// Throws an `InputError` if the model lacks the part that `--freeze` names: "wide", "embedding" or "deep".
void require_part_to_freeze(const std::string& model, const std::string& part);
/// Returns the names of the models that have a use for the option with this flag.
std::vector<std::string> models_that_take(std::string_view flag);

/// Returns a text such as "deepfm: embeddings of 8, layers of 256, 128".
std::string describe(const ModelOptions& options);

/// Names the dense values that a model gets of a preprocessed row. They lie in the order of the members.
struct DenseInputs {
  std::vector<std::string> columns;
  std::vector<std::string> statistics{};
  std::vector<std::string> positions{};  ///< Each position among knots has the name of its column.
};

DenseInputs dense_inputs(const ModelOptions& options, const Schema& schema);

/// Returns what a model with these options gets of rows with this schema, and what it predicts.
ModelInputs model_inputs(const ModelOptions& options, const Schema& schema);

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema);

}  // namespace shoal
