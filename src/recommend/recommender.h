#pragma once

#include "prepare/queries.h"
#include "recommend/item_index.h"
#include "recommend/ranker.h"
#include "recommend/user_batches.h"

namespace shoal {

/// The sources of a call that recommends, which a front end has opened. Only the users must be there.
struct RecommendSources {
  const Source& users;
  const Source* items = nullptr;
  const Source* exclude = nullptr;
  std::shared_ptr<const FrozenModel> rank_with{};
};

/// Says which further inputs an evaluation has. The command names files for them, and Python gives objects.
struct EvaluationInputs {
  bool compare = false;
  bool items = false;
  bool exclude = false;
  bool rank_with = false;
};

/// Throws if an evaluation has an option or an input that is for the other kind of model.
void check_evaluation(bool is_for_retrieval, const PredictOptions& options, const EvaluationInputs& given);

/// Finds users' top items: by a retrieval model, by a ranking model, or by the one and then the other.
class Recommender {
 public:
  /// Gets a user's id and top items, whose numbers are those of `items`.
  using Sink = std::function<void(const std::string& user, std::span<const kernels::Match> matches)>;

  /// Reads the items and what to exclude. Of the `options`, it takes `top`, `candidates`, `user`, `item`, `device`,
  /// `precision` and the part. It borrows the sources and the context.
  Recommender(std::shared_ptr<const FrozenModel> model, const RecommendSources& sources, const PredictOptions& options,
              std::size_t threads, const Context& context);

  const Dictionary& items() const { return items_.ids; }

  /// Passes on each distinct user in order, in bounded memory, and returns their number.
  std::uint64_t recommend(const Sink& use);
  /// Takes the users' source for a log, and measures how well their top items foresee it.
  Metrics evaluate();

 private:
  using Lists = ItemIndex::Lists;

  void choose_columns(const PredictOptions& options);
  void read_items();
  void warn_of_unknown_items() const;
  void read_exclusions();
  SideReader user_reader(bool is_log) const;
  std::size_t batch_users() const;
  std::span<const std::uint64_t> excluded_for(const Rows& users, std::size_t row) const;
  Lists top_items(const Rows& users);
  void rank(const Rows& users, Lists& lists);
  void report(std::uint64_t users) const;

  std::shared_ptr<const FrozenModel> model_;
  RecommendSources sources_;
  std::size_t threads_;
  const Context& context_;
  std::size_t top_;
  std::size_t candidates_;
  UserPart part_;

  Schema schema_;  ///< A ranking model alone has one of just the two ids.
  Field user_id_;
  std::optional<Ranker> ranker_;
  ItemSet items_;
  std::optional<ItemIndex> index_;  ///< A ranking model alone has none.
  SetsByKey excluded_;
  bool has_exclusions_ = false;
  bool has_excluded_ = false;  ///< Whether any exclusion was for one of the users.
  UnknownUsers unknown_users_;
};

}  // namespace shoal
