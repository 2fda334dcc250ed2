#pragma once

#include <functional>

#include "train/trainable.h"

namespace shoal {

/// What all hosts must know of a validation.
struct ValidationRequest {
  bool calibrates = false;
  bool saves_memory = false;
  bool wants_outputs = false;  ///< Whether the first host is to get the outputs of all rows.
  int top = 0;                 ///< If this is above 0, the rows of each group are ranked too.
};

/// The outputs, labels, weights and groups of validation rows, in order.
struct ValidationOutputs {
  void append(const Scored& scored);
  Scored view() const;

  std::size_t rows = 0;
  std::vector<float> outputs;
  std::vector<float> labels;
  std::vector<float> weights;
  std::vector<std::uint64_t> groups;
};

/// What a validation has found in the rows of all hosts. Only the first host gets the histograms and the outputs.
struct ValidationResult {
  Metrics metrics;
  std::vector<TaskHistogram> histograms;
  bool has_one_class = false;  ///< Whether the model has one output, for classes, of which the rows show just one.
  ValidationOutputs outputs;
};

/// Scores a host's validation rows, and passes them to `use` in order, a few at a time.
using ScoreRows = std::function<void(const std::function<void(const Scored&)>& use)>;

/// Measures this host's rows, and merges the result with those of the other hosts. They all call it together.
ValidationResult validate_rows(const ValidationRequest& request, const ScoreRows& score, Trainable& trainable,
                               const Hosts& hosts);

}  // namespace shoal
