#pragma once

#include "serving/scoring_call.h"

// These functions give the answers of the Open Inference Protocol's REST form, which KServe's and Triton's clients
// speak, with its extension for tensors as bytes. Each column is an input tensor.

namespace shoal {

std::string server_metadata();
std::string model_metadata(const ServedModel& served, std::string_view name);
/// `json_length` is as in `HttpHead`.
HttpResponse infer(ScoringCall& call, std::string_view name, std::string_view body, std::string_view json_length);

}  // namespace shoal
