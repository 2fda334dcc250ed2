#include "prepare/subsample.h"

#include <numeric>

#include "base/random.h"

namespace shoal {
namespace {

/// Moves the consecutive rows of all hosts to the first.
RowStore on_first_host(RowStore rows, const PassContext& passes) {
  if (passes.hosts.count() == 1) return rows;
  HostRows own(std::move(rows), passes.hosts);
  RowStore all(own.rows.shape(), passes.limits);
  if (passes.hosts.self() == 0) all.resize(own.total);
  RowRouting routing;
  routing.number_at = [&](std::size_t place) { return own.first + place; };
  routing.host_of = [](const Rows& /*piece*/, std::size_t /*row*/, std::uint64_t /*number*/) { return 0U; };
  routing.receive = [&](const Rows& piece, std::span<const std::uint64_t> numbers) {
    if (numbers[0] + piece.size() > all.size()) throw MalformedMessage("its rows are not this host's");
    all.write(numbers[0], piece);
  };
  send_rows(std::move(own.rows), routing, passes);
  return all;
}

RowStore draw_rows(const RowStore& rows, double share, bool keeps_groups_whole, const PassContext& passes) {
  const std::vector<std::size_t> sizes = passes.hosts.join(std::vector{rows.size()});
  const std::span earlier = std::span(sizes).first(passes.hosts.self());
  const std::size_t rows_before = std::reduce(earlier.begin(), earlier.end());
  const Random chance(0, Stream::kSample);
  RowStore drawn(rows.shape(), passes.limits);
  scan(rows, passes, [&](Rows& piece, std::size_t first) {
    const auto is_drawn = [&](std::size_t row) {
      const bool by_group = keeps_groups_whole && piece.grouped;
      return chance.uniform(by_group ? piece.groups[row] : rows_before + first + row) < share;
    };
    if (share < 1) piece.keep_if(is_drawn);
    return [&] { drawn.append(piece); };
  });
  return on_first_host(std::move(drawn), passes);
}

}  // namespace

SplitData subsample(const SplitData& split, const SubsampleShares& shares, const PassContext& passes) {
  const TrainingData& whole = split.data;
  HostRows train(draw_rows(split.train.rows, shares.train, shares.keeps_groups_whole, passes), Hosts());
  TrainingData data{.schema = whole.schema,
                    .train = RowStore(),
                    .train_rows = train.total,
                    .valid = draw_rows(whole.valid, shares.valid, shares.keeps_groups_whole, passes),
                    .as_read = whole.as_read,
                    .revision = whole.revision};
  data.valid_rows = data.valid.size();
  return {std::move(data), std::move(train), split.joins, split.is_held_out};
}

}  // namespace shoal
