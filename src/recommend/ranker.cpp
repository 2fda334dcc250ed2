#include "recommend/ranker.h"

#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "data/names.h"

namespace shoal {

Ranker::Ranker(const std::shared_ptr<const FrozenModel>& model, const std::vector<std::string>& users,
               const std::vector<std::string>& items, const std::string& item_id)
    : predictor_(model) {
  if (model->heads[0].task == Task::kMulticlass)
    throw InputError(fmt::format("the classes of {} cannot order items.", in_quotes(model->heads[0].label)));
  std::vector<std::string> lacking;
  for (const std::string& name : predictor_.columns()) {
    if (equal_ignoring_case(name, item_id)) {
      origins_.push_back({Origin::Kind::kItemId});
    } else if (NameIndex(users).find(name)) {
      origins_.push_back({Origin::Kind::kUser, user_columns_.size()});
      user_columns_.push_back(name);
    } else if (NameIndex(items).find(name)) {
      origins_.push_back({Origin::Kind::kItem, item_columns_.size()});
      item_columns_.push_back(name);
    } else {
      origins_.push_back({Origin::Kind::kEmpty});
      if (std::ranges::count(predictor_.optional_columns(), name) == 0) lacking.push_back(name);
    }
  }
  if (!lacking.empty()) {
    throw InputError(format_message("the ranking model needs the column{} {}, from the users or from {--items}.",
                                    lacking.size() == 1 ? "" : "s", listed(lacking)));
  }
  if (item_columns_.empty() && std::ranges::count(origins_, Origin::Kind::kItemId, &Origin::kind) == 0) {
    throw InputError(fmt::format("the ranking model takes no column of the items, such as {}. It takes {}.",
                                 in_quotes(item_id), listed(predictor_.columns())));
  }
}

void Ranker::score(std::span<const std::string> user, const ItemSet& items, std::span<kernels::Match> matches) {
  const Context context{.warn = [this](const Message& each) { std::call_once(has_warned_, [&] { warning_ = each; }); }};
  RowRequest request{.origin = "the candidates"};
  for (std::size_t column = 0; column < origins_.size(); ++column) {
    if (origins_[column].kind == Origin::Kind::kUser) request.shared.push_back({column, user[origins_[column].place]});
  }
  for (const kernels::Match& match : matches) {
    for (std::size_t column = 0; column < origins_.size(); ++column) {
      const auto [kind, place] = origins_[column];
      if (kind == Origin::Kind::kItem)
        request.cells.push_back({column, items.cells[match.number * item_columns_.size() + place]});
      if (kind == Origin::Kind::kItemId) request.cells.push_back({column, items.ids.text(match.number)});
    }
    request.end_row();
  }
  std::vector<float> predictions(matches.size() * predictor_.outputs());
  predictor_.predict(request, predictions, context);
  for (std::size_t i = 0; i < matches.size(); ++i) matches[i].score = predictions[i * predictor_.outputs()];
}

void Ranker::report(const Context& context) const {
  if (warning_) warn(context, format_message("for one of the users, {}", *warning_));
}

}  // namespace shoal
