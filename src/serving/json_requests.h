#pragma once

#include "files/json_objects.h"
#include "serving/scoring_call.h"

namespace shoal {

/// Answers the bodies of /predict and /recommend, on one thread. A row in them is read as a line of JSON Lines is.
class JsonRequests {
 public:
  /// Each returns the body of the answer.
  std::string predict(ScoringCall& call, std::string& body);
  std::string recommend(ScoringCall& call, std::string& body);

 private:
  using Value = simdjson::ondemand::value;

  /// Calls `use(key, value)` for each of the `keys` that the body has, and refuses any other. It must have the first.
  template <typename Use>
  void for_each_key(const ScoringCall& call, std::string& body, const std::vector<std::string>& keys, const Use& use);
  template <typename Use>
  void for_each_item(std::string_view key, Value& list, const Use& use);
  void add_cells(const ScoringCall& call, Value& object, bool is_shared);

  std::optional<ObjectReader> reader_;
  int revision_ = 0;
  RowRequest request_{.origin = ScoringCall::kOrigin};
};

/// Returns the body of /columns.
std::string describe_columns(const ServedModel& served);

}  // namespace shoal
