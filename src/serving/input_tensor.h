#pragma once

#include <string>
#include <vector>

#include "serving/scoring_call.h"

namespace shoal {

/// One input of a request in the Open Inference Protocol, as the text of a cell for each row.
struct InputTensor {
  /// Reads an entry of the request's "inputs". If its values are given as bytes, it takes those from the start of
  /// `bytes`. Throws an `InputError` if anything does not fit.
  static InputTensor read(const Json& entry, std::string_view& bytes, const ScoringCall& call);

  std::string name;
  std::vector<std::string> cells;
  bool has_lists = false;  ///< Each row has several values, which its cell lists.
};

}  // namespace shoal
