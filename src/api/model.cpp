#include <fmt/compile.h>
#include <fmt/format.h>

#include "api/origin.h"
#include "base/cpu.h"
#include "base/report.h"
#include "cluster/placement.h"
#include "files/file_source.h"
#include "files/output_file.h"
#include "model/loss.h"
#include "model/model_folder.h"
#include "shoal/shoal.h"
#include "train/run_folder.h"
#include "train/scoring.h"

namespace shoal {
namespace {

std::size_t threads_for(const PredictOptions& options) {
  return threads_within(options.memory_limit, Placement(options.resources, usable_cores()).lanes());
}

}  // namespace

Model Model::load(const std::string& folder) {
  auto model = std::make_shared<FrozenModel>(load_model(RunFolder::find_model(folder)));
  if (!model->preprocessor.stages.empty()) throw_needs_python(folder);
  return Model(std::move(model));
}

void Model::save(const std::string& folder, bool overwrite) const { save_model(*frozen_, folder, overwrite); }

std::vector<float> Model::predict(const std::vector<std::string>& data, const PredictOptions& options,
                                  const Context& context) const {
  return predict_source(*frozen_, FileSource(data, options.text), threads_for(options), context);
}

std::uint64_t Model::predict_to_csv(const std::vector<std::string>& data, const std::string& out,
                                    const PredictOptions& options, const Context& context) const {
  const std::size_t threads = threads_for(options);
  const FileSource source(data, options.text);
  if (source.includes(out)) {
    throw InputError(fmt::format("--out: {} is one of the files to predict. Choose another name.", shown(out)));
  }
  OutputFile file(out);
  // The header waits for the first block, so that a file with the wrong columns prints nothing.
  std::string text = "prediction\n";
  const auto flush = [&] {
    file.encode(text);
    file.write(text);
    text.clear();
  };
  const std::uint64_t rows = score_source(
      *frozen_, source, false, threads, context, [&](const Rows& /*block*/, std::span<const float> logits) {
        for (const float logit : logits)
          fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}\n"), std::isnan(logit) ? NAN : sigmoid(logit));
        flush();
      });
  if (!text.empty()) flush();
  if (rows == 0) warn(context, fmt::format("{}: the data is empty: it has no rows.", source.name()));
  file.commit();
  return rows;
}

Metrics Model::evaluate(const std::vector<std::string>& data, const PredictOptions& options,
                        const Context& context) const {
  return evaluate_source(*frozen_, FileSource(data, options.text), threads_for(options), context,
                         options.memory_limit.has_value());
}

std::uint64_t Model::table_rows() const { return frozen_->table.rows(); }

}  // namespace shoal
