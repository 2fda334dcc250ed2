#include "recommend/item_index.h"

#include <fmt/format.h>

#include "base/parallel.h"
#include "base/report.h"
#include "base/text.h"

namespace shoal {

void UnknownUsers::report(const std::string& origin, std::uint64_t users, const Context& context) const {
  const std::uint64_t count = with_vector + without_vector;
  if (count == 0) return;
  warn(context,
       fmt::format("{}: the model knows nothing of {} of {}, so they get {} items.{}", origin, with_commas(count),
                   counted(users, "user"), with_vector == 0 ? "the most frequent" : "a new user's",
                   count == users && users > 1 ? " Are the ids written as they were in training?" : ""));
}

ItemIndex::ItemIndex(const FrozenModel& model, const Rows& items, std::size_t threads)
    : model_(model), user_tower_(model, Side::kUser), unknown_rows_(model, Side::kUser) {
  const Tower tower(model, Side::kItem);
  values_.resize(kernels::Panels::floats_for(items.size(), tower.dim()));
  std::fill(values_.end() - kernels::Panels::floats_for(1, tower.dim()), values_.end(), 0.0F);
  vectors_ = {values_.data(), items.size(), tower.dim()};
  compute_vectors(model, tower, items, threads,
                  [&](std::size_t first, kernels::ConstMatrix vectors) { vectors_.set(first, vectors); });
}

ItemIndex::Lists ItemIndex::search(const Rows& users, std::size_t top, const Exclusions& excluded, std::size_t threads,
                                   UnknownUsers& unknown) const {
  const std::size_t dim = vectors_.dim;
  Buffer<float> queries(users.size() * dim);
  compute_vectors(model_, user_tower_, users, threads, [&](std::size_t first, kernels::ConstMatrix vectors) {
    std::copy_n(vectors.data, vectors.rows * dim, &queries[first * dim]);
  });
  std::vector<kernels::TopK> tops;
  for (std::size_t row = 0; row < users.size(); ++row) {
    tops.emplace_back(top, excluded(row));
    if (std::ranges::all_of(std::span(&queries[row * dim], dim), [](float value) { return value == 0; })) {
      ++unknown.without_vector;
    } else if (unknown_rows_.contains(users, row)) {
      ++unknown.with_vector;
    }
  }
  Lists lists(users.size());
  const std::size_t parts = std::min(threads, users.size());
  parallel_for(parts, parts, [&](std::size_t part) {
    const Range mine = share({0, users.size()}, part, parts);
    kernels::find_top({&queries[mine.begin * dim], mine.size(), dim, dim}, vectors_,
                      std::span(tops).subspan(mine.begin, mine.size()));
    for (std::size_t row = mine.begin; row < mine.end; ++row) lists[row] = tops[row].finish();
  });
  return lists;
}

}  // namespace shoal
