#include "files/synth.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <functional>

#include "base/checks.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/messages.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/range.h"
#include "base/report.h"
#include "files/output_file.h"
#include "files/synth_shop.h"
#include "shoal/error.h"

namespace shoal {
namespace {

constexpr std::size_t kCounts = 13;
/// These are the numbers of distinct values in the categorical columns of Criteo's display advertising set.
constexpr std::array<std::uint32_t, 26> kCriteoSizes = {
    1460, 583,   10131227, 2202608, 305,  24,   12517, 633,     3,  93145, 5683,   8351593, 3194,
    27,   14992, 5461306,  10,      5652, 2173, 4,     7046547, 18, 15,    286181, 105,     142572};
/// The ids of these pairs of columns interact in the hidden model.
constexpr std::array<std::array<std::size_t, 2>, 6> kPairs = {{{5, 13}, {16, 21}, {22, 24}, {8, 4}, {19, 1}, {7, 16}}};
constexpr std::size_t kFactors = 2;

/// Makes up Criteo-shaped rows as CSV text. Each row is a pure function of the seed and the row's number.
class ClickGenerator {
 public:
  ClickGenerator(std::uint32_t most_ids, std::uint64_t seed) : rows_(Random(seed, Stream::kSynth).at(1)) {
    for (std::size_t i = 0; i < kCriteoSizes.size(); ++i)
      log_sizes_[i] = std::log(std::min(kCriteoSizes[i], most_ids) + 1.0);
  }

  void append_row(std::uint64_t index, std::string& text) const {
    const Random row = rows_.at(index);
    std::uint64_t draws = 0;
    const auto draw = [&] { return row.uniform(draws++); };
    const std::size_t label_at = text.size();
    text += '0';
    double logit = -1.6;

    for (std::size_t i = 0; i < kCounts; ++i) {
      text += ',';
      const double level = draw();
      if (draw() < 0.1 * static_cast<double>(i % 3)) continue;
      fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}"),
                     static_cast<int>(std::expm1(level * static_cast<double>(3 + i % 7))));
      logit += 0.8 * truth_.symmetric(i) * (level - 0.5);
    }

    std::array<std::uint64_t, kCriteoSizes.size()> ids{};
    for (std::size_t i = 0; i < ids.size(); ++i) {
      text += ',';
      const auto rank = static_cast<std::uint32_t>(std::exp(draw() * log_sizes_[i]));
      const bool empty = i % 4 == 2 && draw() < 0.03;
      ids[i] = i << 32U | (empty ? 0 : rank);
      logit += 0.2 * truth_.at(ids[i]).symmetric(0);
      // An odd multiplier scatters the ranks and keeps them distinct.
      const auto id = static_cast<std::uint32_t>((rank + (i << 24U)) * 2654435761U);
      for (unsigned shift = 32; !empty && shift > 0; shift -= 4) text += "0123456789abcdef"[id >> (shift - 4) & 15U];
    }
    for (const auto& [a, b] : kPairs) {
      for (std::size_t k = 1; k <= kFactors; ++k) {
        logit += 1.3 * truth_.at(ids[a]).symmetric(k) * truth_.at(ids[b]).symmetric(k);
      }
    }
    if (draw() < 1 / (1 + std::exp(-logit))) text[label_at] = '1';
    text += '\n';
  }

 private:
  Random rows_;
  Random truth_ = Random(0, Stream::kSynth).at(0);
  std::array<double, kCriteoSizes.size()> log_sizes_{};
};

/// A CSV file to generate.
struct GeneratedFile {
  std::string path;
  std::string header;
  std::size_t rows;
  std::function<void(std::uint64_t index, std::string& text)> append_row;
};

/// The output file and the progress that the threads writing generated rows share.
struct WriteState {
  const GeneratedFile& content;
  OutputFile file;
  const Context& context;
  std::size_t taken = 0;
  double start = now();
};

/// Does one thread's part in writing synthetic rows: takes a range of row numbers, generates their text, and writes it
/// in order.
class RowWriter final : public PipelineStage {
 public:
  explicit RowWriter(WriteState& state) : state_(state) {}

  bool take() override {
    constexpr std::size_t kPieceRows = 4096;
    piece_ = {state_.taken, std::min(state_.taken + kPieceRows, state_.content.rows)};
    state_.taken = piece_.end;
    return piece_.size() > 0;
  }

  void process() override {
    text_ = piece_.begin == 0 ? state_.content.header + "\n" : "";
    for (std::size_t row = piece_.begin; row < piece_.end; ++row) state_.content.append_row(row, text_);
    state_.file.encode(text_);
  }

  void deliver() override { state_.file.write(text_); }

  void report() override {
    report_progress(state_.context,
                    {.stage = Progress::Stage::kWriting,
                     .fraction = static_cast<double>(piece_.end) / static_cast<double>(state_.content.rows),
                     .rows = piece_.end,
                     .seconds = now() - state_.start});
  }

 private:
  WriteState& state_;
  Range piece_;
  std::string text_;
};

std::vector<GeneratedFile> files_of_shop(const SynthOptions& options) {
  const fs::path folder = options.out;
  if (folder == "-" || folder.extension() == ".csv")
    throw InputError(format_message("a shop is three files, so {--out} must name a folder."));
  const auto rows = static_cast<std::size_t>(options.rows);
  std::vector<GeneratedFile> files = {
      {folder / "users.csv", "user,age,city", ShopGenerator::kUsers, ShopGenerator::append_user},
      {folder / "items.csv", "item,kind,price", ShopGenerator::kItems, ShopGenerator::append_item},
      {folder / "log.csv", "time,user,item,click,buy", rows,
       std::bind_front(&ShopGenerator::append_event, ShopGenerator(rows, options.seed))}};
  for (const GeneratedFile& file : files) {
    if (std::error_code ignored; fs::exists(file.path, ignored))
      throw InputError(format_message("{}: exists already. Remove it, or choose another {--out}.", shown(file.path)));
  }
  make_folder(folder, folder);
  return files;
}

GeneratedFile file_of_clicks(const SynthOptions& options) {
  std::string header = "label";
  for (std::size_t i = 1; i <= kCounts; ++i) header += fmt::format(",I{}", i);
  for (std::size_t i = 1; i <= kCriteoSizes.size(); ++i) header += fmt::format(",C{}", i);
  const ClickGenerator generator(options.workload == "small" ? 100'000 : 1'000'000, options.seed);
  return {options.out, header, static_cast<std::size_t>(options.rows),
          std::bind_front(&ClickGenerator::append_row, generator)};
}

}  // namespace

void write_synthetic_rows(const SynthOptions& options, std::size_t threads, const Context& context) {
  require(options.rows >= 1, "--rows", "at least 1", options.rows);
  require_choice("--workload", options.workload, {"small", "standard", "shop"});
  for (const GeneratedFile& content :
       options.workload == "shop" ? files_of_shop(options) : std::vector{file_of_clicks(options)}) {
    WriteState state{content, OutputFile(content.path), context};
    run_pipeline(threads, [&] { return std::make_unique<RowWriter>(state); });
    state.file.commit();
  }
}

}  // namespace shoal
