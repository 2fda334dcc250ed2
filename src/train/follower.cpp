#include "train/follower.h"

#include <thread>

#include "base/clock.h"
#include "train/run_folder.h"

namespace shoal {

Follower::Follower(const TrainOptions& options, StreamRows& rows, const FrozenModel& model, Exchange& exchange,
                   Publisher::SaveWhole save_whole, const Context& context)
    : rows_(rows),
      exchange_(exchange),
      batch_size_(static_cast<std::uint64_t>(options.loop.batch_size)),
      publish_seconds_(options.publish_seconds),
      staged_(exchange.group().arena(), batch_size_),
      window_(model.heads, static_cast<std::uint64_t>(options.window)),
      drift_(model, static_cast<std::uint64_t>(options.window), context),
      publisher_(fs::path(options.out) / RunFolder::kModelFolder, model, exchange, std::move(save_whole)) {}

std::uint64_t Follower::stage(std::uint64_t most_batches) {
  constexpr std::uint64_t kMostRows = 1U << 16U;
  const std::uint64_t batches =
      std::min<std::uint64_t>(most_batches, divide_up(std::min(window_.slice_rows(), kMostRows), batch_size_));
  if (!rows_.peek(batches * batch_size_, segment_rows_)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    // A worker that dies meanwhile is replaced, and a signal is noticed.
    exchange_.group().supervise();
    return 0;
  }
  drift_.add_inputs(segment_rows_, exchange_);
  publisher_.add(segment_rows_);
  return staged_.stage(segment_rows_);
}

void Follower::advance(std::uint64_t rows, const std::vector<Histogram>& histograms, std::uint64_t total) {
  rows_.use(rows);
  window_.add(histograms, rows);
  drift_.add_results(histograms, rows, total);
  has_changes_ = true;
}

bool Follower::is_publication_due(bool is_last) const { return has_changes_ && (is_last || now() >= publish_at_); }

Publication Follower::publish(std::uint64_t step, std::uint64_t total) {
  const double began_at = now();
  Publication publication{.step = step, .rows = total, .window = window_.metrics()};
  publisher_.publish(publication);
  has_changes_ = false;
  // However long that took, training gets as much time before the next.
  publish_at_ = std::max(began_at + publish_seconds_, 2 * now() - began_at);
  return publication;
}

}  // namespace shoal
