#include "python/heads.h"

#include <fmt/format.h>

#include "base/text.h"
#include "shoal/error.h"

namespace shoal::python {
namespace {

Array<float> predictions_of(const Heads& heads, const Input<float>& scores) {
  const std::size_t outputs = heads.empty() ? 0 : count_outputs(heads);
  if (outputs == 0 || scores.size() % outputs != 0) throw InputError("the scores do not fit the model's labels.");
  Array<float> predictions = copy_rows(values_of(scores), outputs);
  to_predictions(heads, {predictions.data(), predictions.size()});
  return predictions;
}

}  // namespace

void check_heads(const Heads& heads, const Schema& schema) {
  const auto layout = [](const Head& head) {
    return std::tuple(head.first, head.width, head.task == Task::kMulticlass);
  };
  if (!std::ranges::equal(heads, heads_of(schema.labels), {}, layout, layout))
    throw InputError("the heads do not fit the data's labels.");
}

std::span<const float> scores_in(const Input<float>& scores, std::size_t rows, const Heads& heads) {
  if (scores.size() == rows * count_outputs(heads)) return values_of(scores);
  throw InputError(fmt::format("the module gives {} for {}, but the labels need {} for each row.",
                               counted(scores.size(), "score"), counted(rows, "row"), count_outputs(heads)));
}

void bind_heads(nb::module_& module) {
  nb::class_<Head>(module, "Head")
      .def_ro("label", &Head::label)
      .def_prop_rw(
          "task", [](const Head& head) { return task_name(head.task); },
          [](Head& head, std::string_view name) { head.task = task_named(name); })
      .def_ro("classes", &Head::classes)
      .def_ro("column", &Head::column)
      .def_ro("first", &Head::first)
      .def_ro("width", &Head::width)
      .def_rw("weight", &Head::weight)
      .def_rw("mean", &Head::mean)
      .def_rw("scale", &Head::scale)
      .def_prop_ro(
          "platt_scaling",
          [](const Head& head) { return std::pair(head.platt_scaling.slope, head.platt_scaling.shift); },
          "The slope and the shift that turn the output for a binary label into its logit.");
  module.def("loss_factor", loss_factor, "heads"_a, "index"_a,
             "Returns what the engine multiplies the loss of this label by, in the loss of a model.");
  module.def("to_predictions", predictions_of, "heads"_a, "scores"_a,
             "Turns logits into probabilities. The values of a regression stay as they are.");
}

}  // namespace shoal::python
