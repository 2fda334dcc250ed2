#pragma once

#include <nlohmann/json.hpp>

#include "data/schema.h"
#include "model/click_model.h"

// The built-in models, by name, and their options.

namespace shoal {

const std::vector<std::string>& model_names();

void check(const ModelOptions& options);
/// Throws if `flag` is a setting that this model has no use for. A part is named as "--freeze deep".
void refuse_if_idle(const std::string& model, std::string_view flag);

LogitTerms logit_terms_of(const ModelOptions& options);
inline bool is_regression(const ModelOptions& options) { return options.task == "regression"; }

/// The name, `dim`, `hidden` and `dropout`, and the others if they differ from their defaults or `all` are wanted.
nlohmann::ordered_json to_json(const ModelOptions& options, bool all = false);
ModelOptions model_from_json(const nlohmann::ordered_json& json);
/// The flag for one of those keys.
std::string flag_of(std::string key);

/// Such as "deepfm: embeddings of 8, layers of 256, 128".
std::string describe(const ModelOptions& options);

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema);

}  // namespace shoal
