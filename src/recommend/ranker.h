#pragma once

#include <mutex>

#include "kernels/top_k.h"
#include "predict/row_predictor.h"
#include "recommend/item_set.h"

namespace shoal {

/// Scores pairs of a user and an item with a ranking model. Each of the model's columns comes from the users' source,
/// or else from the items'.
class Ranker {
 public:
  /// `users` and `items` are the columns that those sources have. Throws if the model needs one that is in neither.
  Ranker(const std::shared_ptr<const FrozenModel>& model, const std::vector<std::string>& users,
         const std::vector<std::string>& items, const std::string& item_id);

  /// Return the columns whose cells `score` needs.
  const std::vector<std::string>& user_columns() const { return user_columns_; }
  const std::vector<std::string>& item_columns() const { return item_columns_; }

  /// Gives each match the prediction for the model's first label. Threads may call it at once.
  void score(std::span<const std::string> user, const ItemSet& items, std::span<kernels::Match> matches);
  /// Passes on the first warning that scoring has had, if any.
  void report(const Context& context) const;

 private:
  /// Says where the cell for one of the model's columns comes from.
  struct Origin {
    enum class Kind : std::uint8_t { kUser, kItem, kItemId, kEmpty };

    Kind kind;
    std::size_t place = 0;
  };

  RowPredictor predictor_;
  std::vector<Origin> origins_;
  std::vector<std::string> user_columns_;
  std::vector<std::string> item_columns_;
  std::once_flag has_warned_;
  std::optional<Message> warning_;
};

}  // namespace shoal
