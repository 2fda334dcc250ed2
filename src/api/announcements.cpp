#include "api/announcements.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "api/devices.h"
#include "api/flag_values.h"
#include "base/report.h"
#include "base/text.h"
#include "model/column_widths.h"
#include "model/model_options.h"
#include "model/precision.h"
#include "train/builtin_parts.h"

namespace shoal {

void announce_choice(const AutoChoice& choice, bool is_resumed, const Context& context) {
  std::vector<std::string> lines(is_resumed ? 0 : choice.trials.size());
  for (std::size_t i = 0; i < lines.size(); ++i) lines[i] = choice.trials[i].flags;
  lines = without_common_flags(lines);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::optional<double>& loss = choice.trials[i].loss;
    inform(context, fmt::format("trial    on {}: {}{}{}", counted(choice.trial_rows, "row"),
                                loss ? fmt::format("valid loss {:.4f}", *loss) : "failed",
                                lines[i].empty() ? "" : ", with ", lines[i]));
  }
  inform(context, fmt::format("auto     {}{}", is_resumed ? "resumed with " : "", printable(choice.flags)));
}

void announce_model(const TrainOptions& options, const Context& context) {
  inform(context, fmt::format("model    {}, {}", describe(options.model),
                              name_of(resolve_auto_precision(options.precision, uses_gpus(options)))));
  const OptimizerOptions& wide = options.wide_optimizer;
  inform(context,
         fmt::format("updates  {} at {} for layers, {} at {:.3} for tables, {}batches of {}", options.optimizer.name,
                     *options.optimizer.lr, options.sparse_optimizer.name, *options.sparse_optimizer.lr,
                     wide.name.empty() ? "" : fmt::format("{} at {:.3} for the wide part, ", wide.name, *wide.lr),
                     with_commas(static_cast<std::uint64_t>(options.loop.batch_size))));
  if (options.average > 0)
    inform(context, fmt::format("average  over {} epoch{}", options.average, options.average == 1 ? "" : "s"));
  if (options.rare_decay > 0)
    inform(context, fmt::format("decay    {} of an id's weights for each epoch without it", options.rare_decay));
}

void announce_table_caps(const TrainOptions& options, const Schema& schema, const Context& context) {
  const std::vector<std::size_t> tables = table_widths(options.model, schema);
  if (!options.tables.cap || tables.size() == 1) return;
  const std::size_t share = TablePolicy(options.tables, tables.size()).most_rows;
  const std::vector<std::size_t> widths = field_widths(options.model, schema);
  const std::vector<std::string> fields = schema.field_names();
  for (const std::size_t width : tables) {
    std::vector<std::string> names;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (widths[i] == width) names.push_back(fields[i]);
    }
    inform(context, fmt::format("cap      {} of width {}, for {}", counted(share, "table row"), width, listed(names)));
  }
}

void announce_platt_scaling(const Heads& heads, const Context& context) {
  for (const Head& head : heads) {
    if (head.platt_scaling.is_identity()) continue;
    const auto [slope, shift] = head.platt_scaling;
    inform(context, fmt::format("logit    of {} is calibrated: times {:.3f}, {} {:.3f}", in_quotes(head.label), slope,
                                shift < 0 ? "minus" : "plus", std::abs(shift)));
  }
}

void announce_workers(const Placement& placement, const Hosts& hosts, bool warns, const Context& context) {
  inform(context, fmt::format("workers  {}{} with {}{}", hosts.workers(),
                              hosts.count() > 1 ? fmt::format(" on {} hosts, here", hosts.count()) : "",
                              counted(placement.threads, "thread"), placement.workers > 1 ? " each" : ""));
  if (!warns || placement.fits()) return;
  warn(context, fmt::format("{} will share {}, which is slower than one for each.",
                            counted(placement.replicas(), "thread"), counted(placement.cores, "core")));
}

}  // namespace shoal
