#include "graph/catalog.h"
#include "python/bindings.h"
#include "recommend/recommender.h"
#include "train/report_json.h"

// These bindings find users' top items, and evaluate those.

namespace shoal::python {
namespace {

using ModelPointer = std::shared_ptr<const FrozenModel>;

/// Returns the users, the number of items of each, the distinct items, and each match's place among those and its
/// score.
auto recommend(const ModelPointer& model, const Source& users, const Source* items, const Source* exclude,
               const ModelPointer& rank_with, const PredictOptions& options, std::size_t threads,
               const Context& context) {
  std::vector<std::string> user_ids;
  std::vector<std::int64_t> counts;
  std::vector<std::string> item_ids;
  std::vector<std::int64_t> places;
  std::vector<float> scores;
  {
    const nb::gil_scoped_release release;
    Recommender recommender(model, {users, items, exclude, rank_with}, options, threads, context);
    KeyIndex distinct;
    recommender.recommend([&](const std::string& user, std::span<const kernels::Match> matches) {
      user_ids.push_back(user);
      counts.push_back(std::ssize(matches));
      for (const auto [score, number] : matches) {
        places.push_back(distinct.insert(recommender.items().keys()[number]));
        if (distinct.size() > item_ids.size()) item_ids.emplace_back(recommender.items().text(number));
        scores.push_back(score);
      }
    });
  }
  const auto array_of = [](const auto& values) { return copy_array(values.data(), {values.size()}); };
  return std::tuple(to_list(user_ids), array_of(counts), to_list(item_ids), array_of(places), array_of(scores));
}

std::string evaluate_retrieval(const ModelPointer& model, const Source& log, const Source* items, const Source* exclude,
                               const ModelPointer& rank_with, const PredictOptions& options, std::size_t threads,
                               const Context& context) {
  return to_text(to_json(Recommender(model, {log, items, exclude, rank_with}, options, threads, context).evaluate()));
}

}  // namespace

void bind_recommendations(nb::module_& module) {
  module.attr("RETRIEVAL_MODEL") = kRetrievalModel;
  module.attr("RETRIEVAL_TASK") = kRetrievalTask;
  module.def("recommend", recommend, "model"_a, "users"_a, "items"_a.none(), "exclude"_a.none(), "rank_with"_a.none(),
             "options"_a, "threads"_a, "context"_a);
  module.def("evaluate_retrieval", evaluate_retrieval, "model"_a, "log"_a, "items"_a.none(), "exclude"_a.none(),
             "rank_with"_a.none(), "options"_a, "threads"_a, "context"_a, WithoutGil());
  module.def(
      "check_evaluation",
      [](bool is_for_retrieval, const PredictOptions& options, bool compare, bool items, bool exclude, bool rank_with) {
        check_evaluation(is_for_retrieval, options, {compare, items, exclude, rank_with});
      },
      "is_for_retrieval"_a, "options"_a, "compare"_a, "items"_a, "exclude"_a, "rank_with"_a);
  module.def(
      "is_id_of_tower",
      [](const FrozenModel& model, const std::string& column) { return side_with_id(model, column).has_value(); },
      "model"_a, "column"_a);
  nb::borrow<nb::class_<FrozenModel>>(module.attr("Model"))
      .def_prop_ro("is_for_retrieval", [](const FrozenModel& model) { return model.catalog != nullptr; })
      .def_prop_ro("id_columns", [](const FrozenModel& model) {
        return std::pair(model.schema.id_of(Side::kUser).name, model.schema.id_of(Side::kItem).name);
      });
}

}  // namespace shoal::python
