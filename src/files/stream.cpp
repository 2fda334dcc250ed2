#include "files/stream.h"

#include <fmt/format.h>

#include <thread>

#include "base/clock.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/url.h"

namespace shoal {
namespace {

/// Returns how many of the source's first rows its sample has, which is 0 if it has no rows.
std::size_t count_sampled_rows(const FileSource& source) {
  try {
    const Sample sample = source.sample(kRevision, {});
    return sample.is_large() ? SIZE_MAX : sample.rows();
  } catch (const EmptyData&) {
    return 0;
  }
}

}  // namespace

std::unique_ptr<DataStream> DataStream::open(const std::string& path, const TextOptions& options) {
  if (is_url(path))
    throw InputError(format_message("{--follow} takes a folder of this machine or a pipe, but no URL."));
  return is_pipe(path) ? open_pipe_stream(path, options) : open_folder_stream(path, options);
}

FileSource DataStream::first_rows(const Context& context) {
  constexpr std::size_t kEnoughRows = 1000;
  constexpr double kMostSecondsAfterARow = 3;
  const double began_at = now();
  bool has_told = false;
  for (double deadline = INFINITY;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    throw_if_cancelled(context);
    FileSource source(name(), peek(), options_);
    const std::size_t rows = count_sampled_rows(source);
    if (rows >= kEnoughRows || is_closed()) return source;
    if (rows > 0) deadline = std::min(deadline, now() + kMostSecondsAfterARow);
    if (now() > deadline) {
      warn(context, fmt::format("{}: the roles and the scaling of the columns rest on the first {}. Name the roles, or "
                                "start from a trained model.",
                                name(), counted(rows, "row")));
      return source;
    }
    if (rows == 0 && now() > began_at + 1 && !std::exchange(has_told, true))
      inform(context, fmt::format("waiting  for rows from {}", name()));
  }
}

}  // namespace shoal
