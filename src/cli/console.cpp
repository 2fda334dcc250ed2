#include "cli/console.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/signals.h"
#include "shoal/error.h"

namespace shoal::cli {
namespace {

constexpr double kBarSeconds = 0.1;
constexpr double kLineSeconds = 10;

/// A closed standard error must not end a run.
void put(std::string_view text) {
  const WithoutSigpipe guard;
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

/// Whether standard output is a pipe whose reader has left, or a terminal that has hung up.
bool output_has_no_reader() {
  pollfd output{.fd = STDOUT_FILENO};
  return poll(&output, 1, 0) > 0 && (output.revents & (POLLERR | POLLHUP)) != 0;
}

/// A file that is opened later would take the number of a closed stream, and messages would be written into it.
void hold_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // It gets the lowest free number. It is opened for the other direction, so that using it still fails.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

bool can_redraw() {
  const char* term = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): no thread has started yet
  return isatty(STDERR_FILENO) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string title_of(const Progress& progress) {
  if (progress.stage == Progress::Stage::kTraining) return fmt::format("epoch {}", progress.epoch);
  if (progress.stage == Progress::Stage::kTrials) return "trials";
  return progress.stage == Progress::Stage::kReading ? "reading" : "writing";
}

std::string figures_of(const Progress& progress) {
  std::string text = fmt::format("{:3}%", static_cast<int>(100 * progress.fraction));
  if (progress.fraction > 0 && progress.seconds > 0) {
    const auto rate = static_cast<std::uint64_t>(static_cast<double>(progress.rows) / progress.seconds);
    text += fmt::format("  {} rows/s  {} left", with_commas(rate),
                        format_duration(progress.seconds * (1 / progress.fraction - 1)));
  }
  if (progress.loss) text += fmt::format("  loss {:.4f}", *progress.loss);
  return text;
}

}  // namespace

Console::Console() : is_terminal_(can_redraw()), shown_at_(now()) { hold_closed_streams(); }

Context Console::context() {
  return {.log =
              [this](Severity severity, std::string_view message) {
                print(fmt::format("{}{}", severity == Severity::kWarning ? "warning: " : "", message));
              },
          .progress = [this](const Progress& progress) { show(progress); },
          .cancelled = [] { return received_signal() != 0; }};
}

void Console::print(std::string_view line) {
  clear();
  put(fmt::format("{}\n", line));
  shown_at_ = now();
}

void Console::print_result(std::string_view text) {
  clear();
  const WithoutSigpipe guard;
  try {
    File::standard_output().write(text);
  } catch (const Error&) {
    if (!output_has_no_reader()) throw;
  }
}

void Console::clear() {
  if (std::exchange(bar_is_shown_, false)) put("\r\x1b[K");
}

void Console::show(const Progress& progress) {
  if (now() - shown_at_ < (is_terminal_ ? kBarSeconds : kLineSeconds)) return;
  const std::string title = title_of(progress);
  const std::string figures = figures_of(progress);
  if (!is_terminal_) return print(fmt::format("{:<8} {}", title, figures));

  // The bar gets what the text leaves at its longest, so that it does not jump. A full line would wrap.
  constexpr std::size_t kTextWidth = 64;
  const std::size_t width = terminal_width() - 1;
  const std::size_t cells = std::clamp(width, kTextWidth, kTextWidth + 30) - kTextWidth;
  const std::string filled(static_cast<std::size_t>(std::min(progress.fraction, 1.0) * static_cast<double>(cells)),
                           '#');
  const std::string bar = cells < 5 ? "" : fmt::format("[{:.<{}}] ", filled, cells);
  put(fmt::format("\r{}\x1b[K", fmt::format("{:<8} {}{}", title, bar, figures).substr(0, width)));
  bar_is_shown_ = true;
  shown_at_ = now();
}

}  // namespace shoal::cli
