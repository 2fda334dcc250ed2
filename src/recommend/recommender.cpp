#include "recommend/recommender.h"

#include <numeric>

#include "base/checks.h"
#include "base/messages.h"
#include "base/parallel.h"
#include "base/report.h"
#include "data/names.h"
#include "metrics/retrieval_metrics.h"
#include "prepare/ranking_options.h"
#include "recommend/user_batches.h"

namespace shoal {
namespace {

constexpr int kUsualCandidates = 100;

void check(const FrozenModel& model, const RecommendSources& sources, const PredictOptions& options) {
  if (options.top) require(*options.top >= 1, "--top", "at least 1", *options.top);
  const auto refuse_if = [](bool is_given, const char* flag, const Message& reason) {
    if (is_given) throw InputError(format_message("{} {}.", Message::option(flag), reason));
  };
  refuse_if(options.device != "cpu", "--device", "does not apply, because recommendations are computed on the CPU");
  refuse_if(options.precision != Precision::kFp32, "--precision", "does not apply, because the top items are exact");
  refuse_if(options.candidates && !sources.rank_with, "--candidates", format_message("needs {--rank-with}"));
  if (const int top = options.top.value_or(kUsualRetrievalTop); options.candidates)
    require(*options.candidates >= top, "--candidates", format_message("at least {--top}, which is {}", top),
            *options.candidates);
  refuse_if(sources.rank_with && sources.rank_with->catalog, "--rank-with",
            "needs a ranking model, but that one is for retrieval");
  refuse_if(sources.rank_with && !model.catalog, "--rank-with",
            "orders what a retrieval model finds, but this one ranks");
  for (const auto& [flag, name] : {std::pair("--user", options.user), std::pair("--item", options.item)})
    refuse_if(model.catalog && !name.empty(), flag, "is for a ranking model. A retrieval model knows its columns");
  if (!model.catalog && sources.items == nullptr)
    throw InputError(
        format_message("a ranking model has no catalogue. Give it the items to choose from with {--items}."));
}

/// Returns the names of a source's columns. One without a header has only the `id`.
std::vector<std::string> columns_of(const Source* source, const Schema& schema, const std::string& id) {
  const std::optional<Sample> sample = source != nullptr ? sample_of(*source, schema) : std::nullopt;
  if (!sample && source != nullptr) return schema.names();
  return sample && sample->named ? sample->names : std::vector{id};
}

/// Returns the id column of a ranking model's users or items: the one that is `named`, or else the source's first.
Column id_column(Side side, const std::string& named, const Source& source, const Schema& model) {
  const Sample sample = source.sample(model.revision, model.names());
  if (!sample.named)
    throw InputError(fmt::format("{}: needs a header that names the ranking model's columns.", source.name()));
  const std::size_t first = sample.is_by_product(0) && sample.names.size() > 1 ? 1 : 0;
  return {.name = named.empty() ? sample.names[first] : named, .role = Role::kSparse, .side = side, .is_id = true};
}

}  // namespace

void check_evaluation(bool is_for_retrieval, const PredictOptions& options, const EvaluationInputs& given) {
  using Flags = std::vector<std::pair<const char*, bool>>;
  const Flags of_ranking = {{"--group", !options.group.empty()},
                            {"--by", !options.by.empty()},
                            {"--importance", options.importance},
                            {"--intervals", options.intervals},
                            {"--compare", given.compare}};
  const Flags of_retrieval = {{"--items", given.items},
                              {"--exclude", given.exclude},
                              {"--rank-with", given.rank_with},
                              {"--candidates", options.candidates.has_value()}};
  for (const auto& [flag, is_given] : is_for_retrieval ? of_ranking : of_retrieval) {
    if (!is_given) continue;
    throw InputError(format_message("{} applies {} the evaluation of a retrieval model.", Message::option(flag),
                                    is_for_retrieval ? "to rows with labels, and not to" : "only to"));
  }
}

Recommender::Recommender(std::shared_ptr<const FrozenModel> model, const RecommendSources& sources,
                         const PredictOptions& options, std::size_t threads, const Context& context)
    : model_(std::move(model)),
      sources_(sources),
      threads_(threads),
      context_(context),
      top_(static_cast<std::size_t>(options.top.value_or(kUsualRetrievalTop))),
      candidates_(sources.rank_with
                      ? std::max(top_, static_cast<std::size_t>(options.candidates.value_or(kUsualCandidates)))
                      : top_),
      part_{static_cast<std::size_t>(options.part), static_cast<std::size_t>(options.parts)} {
  check(*model_, sources, options);
  choose_columns(options);
  read_items();
  if (sources.exclude != nullptr) read_exclusions();
}

void Recommender::choose_columns(const PredictOptions& options) {
  const Schema& own = model_->schema;
  if (model_->catalog) {
    schema_ = own;
  } else {
    schema_ = {.columns = {id_column(Side::kUser, options.user, sources_.users, own),
                           id_column(Side::kItem, options.item, *sources_.items, own)},
               .na = own.na,
               .revision = own.revision};
    if (equal_ignoring_case(schema_.columns[0].name, schema_.columns[1].name)) {
      throw InputError(
          format_message("column {} cannot name both the users and the items. Name theirs with {--user} and {--item}.",
                         in_quotes(schema_.columns[0].name)));
    }
  }
  user_id_ = schema_.id_of(Side::kUser);
  const std::shared_ptr<const FrozenModel>& ranking = model_->catalog ? sources_.rank_with : model_;
  if (!ranking) return;
  const std::string item_id = schema_.id_of(Side::kItem).name;
  std::vector<std::string> of_users = columns_of(&sources_.users, ranking->schema, user_id_.name);
  const std::vector<std::string> of_items = columns_of(sources_.items, ranking->schema, item_id);
  // A log also has the columns of the items that were chosen, which must not describe the others.
  if (NameIndex(of_users).find(item_id)) {
    std::erase_if(of_users, [&](const std::string& name) {
      const auto column = std::ranges::find(schema_.columns, name, &Column::name);
      return column != schema_.columns.end() && column->side ? column->side == Side::kItem
                                                             : NameIndex(of_items).find(name).has_value();
    });
  }
  ranker_.emplace(ranking, of_users, of_items, item_id);
}

void Recommender::read_items() {
  const std::shared_ptr<const ItemCatalog> current = model_->catalog ? current_catalog(*model_, context_) : nullptr;
  const ItemCatalog* catalog = current.get();
  if (sources_.items != nullptr) {
    SideReader reader{schema_, catalog != nullptr ? model_->preprocessor.joins.get() : nullptr, Side::kItem, threads_,
                      context_};
    if (ranker_) reader.cells = ranker_->item_columns();
    items_ = ItemSet::read(*sources_.items, reader, catalog);
  } else {
    items_.ids = catalog->ids;
  }
  if (catalog == nullptr) return;
  if (sources_.items != nullptr) warn_of_unknown_items();
  index_.emplace(*model_, sources_.items != nullptr ? items_.rows : catalog->rows, threads_);
}

void Recommender::warn_of_unknown_items() const {
  const UnknownRows unknown(*model_, Side::kItem);
  std::uint64_t count = 0;
  for (std::size_t row = 0; row < items_.size(); ++row) count += unknown.contains(items_.rows, row) ? 1 : 0;
  if (count == 0) return;
  warn(context_, fmt::format("{}: the model knows nothing of {} of {}, so their scores say nothing of them.",
                             sources_.items->name(), with_commas(count), counted(items_.size(), "item")));
}

void Recommender::read_exclusions() {
  const Schema log = with_only_ids(schema_);
  const Field user = log.id_of(Side::kUser);
  const Field item = log.id_of(Side::kItem);
  std::vector<SetsByKey::Entry> entries;
  const SideReader reader{log, nullptr, Side::kUser, threads_, context_, {}, true};
  const std::uint64_t rows = reader.read(*sources_.exclude, [&](const Rows& block) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      const std::uint32_t number = items_.ids.find(item.keys_in(block, row)[0]);
      if (number != KeyIndex::kAbsent) entries.push_back({user.keys_in(block, row)[0], number});
    }
  });
  has_exclusions_ = !entries.empty();
  if (rows > 0 && entries.empty())
    warn(context_,
         format_message("{--exclude}: {} has none of the items, so nothing is excluded.", sources_.exclude->name()));
  excluded_ = SetsByKey(std::move(entries));
}

SideReader Recommender::user_reader(bool is_log) const {
  return {schema_,     index_ ? model_->preprocessor.joins.get() : nullptr,
          Side::kUser, threads_,
          context_,    ranker_ ? ranker_->user_columns() : std::vector<std::string>(),
          is_log};
}

std::size_t Recommender::batch_users() const {
  // So many users repay reading the items' vectors, and their own still fit in the second cache.
  constexpr std::size_t kUsersOfThread = 768;
  constexpr std::size_t kMostMatchesOfThread = 1U << 20U;
  const std::size_t matches = index_ ? std::min(candidates_, items_.size()) : items_.size();
  return threads_ * std::clamp<std::size_t>(kMostMatchesOfThread / matches, 1, kUsersOfThread);
}

std::span<const std::uint64_t> Recommender::excluded_for(const Rows& users, std::size_t row) const {
  return excluded_.of(user_id_.keys_in(users, row)[0]);
}

Recommender::Lists Recommender::top_items(const Rows& users) {
  throw_if_cancelled(context_);
  for (std::size_t row = 0; row < users.size(); ++row) has_excluded_ |= !excluded_for(users, row).empty();
  const auto excluded = [&](std::size_t row) { return excluded_for(users, row); };
  Lists lists = index_ ? index_->search(users, candidates_, excluded, threads_, unknown_users_) : Lists(users.size());
  if (ranker_) rank(users, lists);
  return lists;
}

void Recommender::rank(const Rows& users, Lists& lists) {
  parallel_for(users.size(), threads_, [&](std::size_t row) {
    std::vector<kernels::Match>& matches = lists[row];
    for (std::uint32_t number = 0; !index_ && number < items_.size(); ++number) {
      if (!std::ranges::binary_search(excluded_for(users, row), number)) matches.push_back({0, number});
    }
    ranker_->score(std::span(users.texts).subspan(row * users.text_width + 1, users.text_width - 1), items_, matches);
    std::ranges::stable_sort(matches, std::greater(), &kernels::Match::score);
    matches.resize(std::min(matches.size(), top_));
  });
}

void Recommender::report(std::uint64_t users) const {
  if (ranker_) ranker_->report(context_);
  if (has_exclusions_ && !has_excluded_ && users > 1) {
    warn(context_,
         format_message("{--exclude}: {} has none of the users, so nothing is excluded.", sources_.exclude->name()));
  }
  unknown_users_.report(sources_.users.name(), users, context_);
}

std::uint64_t Recommender::recommend(const Sink& use) {
  std::uint64_t count = 0;
  std::uint64_t with_none = 0;
  read_users(sources_.users, user_reader(false), batch_users(), part_, [&](const Rows& users) {
    const Lists lists = top_items(users);
    for (std::size_t row = 0; row < users.size(); ++row) use(users.texts[row * users.text_width], lists[row]);
    count += users.size();
    with_none += static_cast<std::uint64_t>(std::ranges::count(lists, 0, std::ranges::size));
  });
  report(count);
  if (count == 0 && part_.number == 0)
    warn(context_, fmt::format("{}: the data is empty: it has no rows.", sources_.users.name()));
  if (with_none > 0)
    warn(context_,
         format_message("{--exclude} leaves no item for {} of {}.", with_commas(with_none), counted(count, "user")));
  return count;
}

Metrics Recommender::evaluate() {
  /// A query whose top items are known, though later rows may still add to those that it chose.
  struct RankedQuery {
    std::uint64_t query;
    std::span<const std::uint64_t> excluded;
    std::vector<std::uint32_t> found{};
  };
  std::vector<RankedQuery> answers;
  std::vector<SetsByKey::Entry> choices;
  const Field item = schema_.id_of(Side::kItem);
  std::uint64_t out_of_reach = 0;
  const auto answer = [&](const Rows& users) {
    const Lists lists = top_items(users);
    for (std::size_t row = 0; row < users.size(); ++row) {
      answers.push_back({users.groups[row], excluded_for(users, row)});
      for (const kernels::Match& match : lists[row]) answers.back().found.push_back(match.number);
    }
  };
  read_queries(sources_.users, user_reader(true), batch_users(), answer,
               [&](const Rows& block, std::span<const std::uint64_t> queries) {
                 for (std::size_t row = 0; row < block.size(); ++row) {
                   if (!is_choice(item, block, row)) continue;
                   choices.push_back({queries[row], item.keys_in(block, row)[0]});
                   const std::uint32_t number = items_.ids.find(choices.back().member);
                   if (number == KeyIndex::kAbsent || std::ranges::binary_search(excluded_for(block, row), number))
                     ++out_of_reach;
                 }
               });
  const std::uint64_t rows = choices.size();
  if (answers.empty()) throw_empty(sources_.users);
  if (rows == 0) throw InputError(fmt::format("{}: no row has an item and a weight above 0.", sources_.users.name()));
  report(answers.size());
  inform(context_, fmt::format("metrics  of the top {} of {}", with_commas(top_), counted(items_.size(), "item")));
  if (out_of_reach > 0) {
    inform(context_,
           fmt::format("note     the item of {} of {} is excluded or not among the items, and counts as missed.",
                       with_commas(out_of_reach), counted(rows, "row")));
  }
  const SetsByKey relevant(std::move(choices));
  RetrievalMetrics metrics(items_.ids, top_);
  for (const auto& [query, excluded, found] : answers) {
    if (!relevant.of(query).empty()) metrics.add(found, relevant.of(query), excluded);
  }
  return metrics.finish(rows);
}

}  // namespace shoal
