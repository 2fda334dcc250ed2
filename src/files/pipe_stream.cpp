#include "base/clock.h"
#include "base/messages.h"
#include "files/growing_text.h"
#include "files/stream.h"
#include "kernels/scan.h"

namespace shoal {
namespace {

/// Follows standard input or a named pipe, until its writer closes it.
class PipeStream final : public DataStream {
 public:
  PipeStream(const fs::path& path, const TextOptions& options) : DataStream(options), pipe_(File::open_pipe(path)) {}

  std::string name() const override { return shown(pipe_.name()); }
  bool is_closed() const override { return is_closed_; }
  bool has_ended() const override { return is_closed_ && pending_.empty(); }

  std::optional<std::uint64_t> next(const ReadPlan& plan, const ConsumerFactory& consumers,
                                    const Context& context) override {
    receive();
    if (pending_.empty()) return std::nullopt;
    if (!text_ || !text_->has_layout()) text_.emplace(peek()[0], options(), plan, context);
    std::size_t length = text_->whole_records(pending_, line_);
    if (is_closed_) length = pending_.size();
    if (!text_->has_layout() && is_closed_) pending_.clear();
    is_within_long_record_ = length == 0 || !text_->has_layout();
    if (is_within_long_record_) return std::nullopt;
    const std::string_view records = std::string_view(pending_).substr(0, length);
    text_->read(records, line_, consumers, context);
    line_ += kernels::count_byte(records, '\n');
    pending_.erase(0, length);
    return 0;
  }

 private:
  std::vector<DataFile> peek() override {
    receive();
    if (!pending_.empty() && GrowingText::kind_of(pending_, options()) != GrowingText::Kind::kLines) {
      throw InputError(format_message(
          "{}: {--follow} takes from a pipe only plain UTF-8 with line feeds, without {--skip-lines}. Pass them "
          "through zcat, iconv, tr or tail first.",
          name()));
    }
    DataFile start = GrowingText::start_of(name(), pending_);
    is_within_long_record_ = start.size == 0;
    if (is_within_long_record_ && pending_.size() >= TextFile::kLongestRecord) TextFile::throw_too_long(name(), line_);
    return {std::move(start)};
  }

  /// Takes what the pipe has. Once something has come, it goes on for a moment, so that rows that trickle in share a
  /// batch.
  void receive() {
    constexpr double kGatheringSeconds = 0.05;
    const std::size_t most = is_within_long_record_ ? TextFile::kLongestRecord : GrowingText::kPartBytes;
    std::array<char, 64 << 10> bytes;
    const double deadline = now() + kGatheringSeconds;
    for (double seconds = 0; !is_closed_ && pending_.size() < most && seconds >= 0; seconds = deadline - now()) {
      const std::optional<std::size_t> count = pipe_.read_some(bytes, seconds);
      if (!count) return;
      pending_.append(bytes.data(), *count);
      is_closed_ = *count == 0;
      if (is_closed_ && !pending_.empty() && !pending_.ends_with('\n')) pending_ += '\n';
    }
  }

  File pipe_;
  std::string pending_;  ///< This has come, and is in no part yet.
  std::uint64_t line_ = 1;
  bool is_closed_ = false;
  bool is_within_long_record_ = false;
  std::optional<GrowingText> text_;
};

}  // namespace

std::unique_ptr<DataStream> open_pipe_stream(const fs::path& path, const TextOptions& options) {
  return std::make_unique<PipeStream>(path, options);
}

}  // namespace shoal
