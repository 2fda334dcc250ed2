#include "prepare/passes.h"

#include "base/checks.h"
#include "base/memory.h"

namespace shoal {
namespace {

using Visit = std::function<Continuation(Rows&, std::size_t)>;

/// Does one thread's part of `scan`: reads a piece of stored rows, visits it, and runs the visit's continuation.
class ScanStage final : public PipelineStage {
 public:
  ScanStage(const RowStore& rows, std::size_t piece_rows, std::size_t& taken, const Context& context,
            const Visit& visit)
      : rows_(rows), piece_rows_(piece_rows), taken_(taken), context_(context), visit_(visit) {}

  bool take() override {
    range_ = {taken_, std::min(taken_ + piece_rows_, rows_.size())};
    taken_ = range_.end;
    return range_.size() > 0;
  }

  void process() override {
    rows_.read(range_, piece_);
    continuation_ = visit_(piece_, range_.begin);
  }

  void deliver() override {
    if (continuation_.in_order) continuation_.in_order();
  }

  void follow_up() override {
    if (continuation_.afterwards) continuation_.afterwards();
  }

  void report() override { throw_if_cancelled(context_); }

 private:
  const RowStore& rows_;
  std::size_t piece_rows_;
  std::size_t& taken_;
  const Context& context_;
  const Visit& visit_;
  Range range_;
  Rows piece_;
  Continuation continuation_;
};

}  // namespace

std::size_t threads_within(std::optional<std::uint64_t> memory_limit, std::size_t threads) {
  constexpr std::uint64_t kLeastLimit = 64'000'000;
  constexpr std::uint64_t kThreadBytes = 16'000'000;
  if (!memory_limit) return threads;
  require(*memory_limit >= kLeastLimit, "--memory-limit", "at least " + in_bytes(kLeastLimit), in_bytes(*memory_limit));
  return std::min<std::uint64_t>(threads, *memory_limit / 2 / kThreadBytes);
}

PassContext::PassContext(std::size_t most_threads, const Context& own_context, const Hosts& all_hosts,
                         std::optional<std::uint64_t> memory_limit, const fs::path& folder)
    : threads(threads_within(memory_limit, most_threads)),
      context(own_context),
      hosts(all_hosts),
      limits{memory_limit ? 0 : available_memory() / 2, folder, memory_limit.value_or(UINT64_MAX) / 8} {
  if (!folder.empty()) make_folder(folder, folder);
}

void scan(const RowStore& rows, const PassContext& passes, const Visit& visit) {
  scan(rows, rows.piece_rows(), passes, visit);
}

void scan(const RowStore& rows, std::size_t piece_rows, const PassContext& passes, const Visit& visit) {
  std::size_t taken = 0;
  run_pipeline(std::min(passes.threads, divide_up(rows.size(), piece_rows)),
               [&] { return std::make_unique<ScanStage>(rows, piece_rows, taken, passes.context, visit); });
}

void rewrite(RowStore& rows, const PassContext& passes, const RowTransform& change) {
  rewrite(rows, 0, passes, [&](Rows& piece, std::size_t /*first*/) {
    change(piece);
    return Continuation();
  });
}

void rewrite(RowStore& rows, std::size_t added, const PassContext& passes, const Visit& visit) {
  RowShape shape = rows.shape();
  shape.dense_width += added;
  std::optional<RowStore> wider;
  if (added > 0) wider.emplace(shape, passes.limits).resize(rows.size());
  const std::size_t piece_rows = std::min(rows.piece_rows(), RowStore::piece_rows(shape.bytes()));
  scan(rows, piece_rows, passes, [&](Rows& piece, std::size_t first) {
    Continuation rest = visit(piece, first);
    (wider ? *wider : rows).write(first, piece);
    if (!wider) return rest;
    const auto in_order = [&rows, own = std::move(rest.in_order), end = first + piece.size()] {
      if (own) own();
      rows.discard_before(end);
    };
    return Continuation(in_order, std::move(rest.afterwards));
  });
  if (wider) rows = std::move(*wider);
}

}  // namespace shoal
