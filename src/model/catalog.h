#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/schema.h"
#include "model/click_model.h"

// The built-in models by name: which parts each has, and so which options it takes.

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

LogitTerms logit_terms_of(const ModelOptions& options);
inline bool is_regression(const ModelOptions& options) { return options.task == "regression"; }

/// Returns how many values of a table row the model reads as an id's embedding.
std::size_t embedding_width(const ModelOptions& options);

/// Returns a text such as "deepfm: embeddings of 8, layers of 256, 128".
std::string describe(const ModelOptions& options);

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema);

}  // namespace shoal
