#include "api/csv_output.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"

namespace shoal {

CsvFile::CsvFile(const std::string& out, const PredictOptions& options, const Context& context)
    : file(out), cells(options.verbatim) {
  if (lower(out).ends_with(".parquet"))
    warn(context, format_message("{--out}: {} is written as CSV, whatever its name.", shown(out)));
}

void CsvFile::flush() {
  file.encode(text);
  file.write(text);
  text.clear();
}

void CsvFile::commit(const Context& context) {
  if (!text.empty()) flush();
  file.commit();
  cells.report(context);
}

PredictionWriter::PredictionWriter(CsvFile& csv, const Heads& heads, const std::vector<std::string>& keep)
    : csv_(csv), heads_(heads), kept_(keep.size()) {
  // The header waits for the first block, so that a file with the wrong columns prints nothing.
  for (const std::string& name : keep) add_cell(name);
  const std::vector<std::string> names = output_names(heads);
  for (const Head& head : heads) {
    if (head.task == Task::kMulticlass) add_cell(head.column);
    for (const std::string& name : std::span(names).subspan(head.first, head.width)) add_cell(name);
  }
  csv_.text.back() = '\n';
}

void PredictionWriter::write(const ScoredBlock& block) {
  predictions_.assign(block.scores.begin(), block.scores.end());
  to_predictions(heads_, predictions_);
  auto cell = block.rows.texts.begin();
  for (std::size_t at = 0; at < predictions_.size(); at += count_outputs(heads_)) {
    for (std::size_t i = 0; i < kept_; ++i) add_cell(*cell++);
    for (const Head& head : heads_) add_head(head, std::span(predictions_).subspan(at + head.first, head.width));
    csv_.text.back() = '\n';
    if (csv_.is_full()) csv_.flush();
  }
  if (!csv_.text.empty()) csv_.flush();
}

void PredictionWriter::add_cell(std::string_view text) {
  csv_.cells.append(csv_.text, text);
  csv_.text += ',';
}

void PredictionWriter::add_head(const Head& head, std::span<const float> values) {
  if (head.task == Task::kMulticlass) add_cell(likeliest_class(head, values).value_or(""));
  for (const float value : values)
    fmt::format_to(std::back_inserter(csv_.text), FMT_COMPILE("{},"), std::isnan(value) ? NAN : value);
}

}  // namespace shoal
