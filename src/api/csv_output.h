#pragma once

#include "files/csv_cell_writer.h"
#include "files/output_file.h"
#include "predict/scoring.h"

namespace shoal {

/// Writes a CSV file whose lines are collected in `text`. The file appears only on `commit`.
struct CsvFile {
  CsvFile(const std::string& out, const PredictOptions& options, const Context& context);

  void flush();
  bool is_full() const { return text.size() > 1U << 20U; }
  void commit(const Context& context);

  OutputFile file;
  CsvCellWriter cells;
  std::string text;
};

/// Writes the columns of a model's predictions, after any that are kept.
class PredictionWriter {
 public:
  PredictionWriter(CsvFile& csv, const Heads& heads, const std::vector<std::string>& keep);

  void write(const ScoredBlock& block);

 private:
  void add_cell(std::string_view text);
  void add_head(const Head& head, std::span<const float> values);

  CsvFile& csv_;
  const Heads& heads_;
  std::size_t kept_;
  std::vector<float> predictions_;
};

}  // namespace shoal
