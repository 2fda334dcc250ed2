#include "cli/train_output.h"

#include <fmt/format.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/metrics_output.h"
#include "train/profile.h"

namespace shoal::cli {
namespace {

using Count = std::uint64_t;

/// Shows the main metric of one of several labels, whose keys in `record` have that prefix and suffix.
std::string format_label(const std::string& label, const Json& record, const std::string& prefix = {},
                         const std::string& suffix = {}) {
  if (record.value(prefix + "rows" + suffix, Json()) == 0) return "";
  const std::string main = main_metric(record, prefix, suffix);
  return fmt::format("  {} {} {}", printable(label), main, format_figure(record.value(prefix + main + suffix, Json())));
}

/// `part` starts the keys and the words.
std::string format_metrics(const Json& record, const std::string& part) {
  const std::string prefix = part.empty() ? "" : part + "_";
  const auto figure = [&](const std::string& key) { return record.value(prefix + key, Json()); };
  std::string of_labels;
  for (const std::string& label : labels_in(record)) of_labels += format_label(label, record, prefix, "_" + label);
  const Json tasks = record.value("tasks", Json::object());
  for (const auto& task : tasks.items()) of_labels += format_label(task.key(), task.value());
  std::vector<std::string> keys = {of_labels.empty() ? main_metric(record, prefix) : "loss"};
  if (of_labels.empty() && keys[0] != "rmse" && keys[0] != "recall") keys.insert(keys.begin(), "logloss");
  std::string text;
  for (const std::string& key : keys)
    text += fmt::format("  {}{}{} {}", part, part.empty() ? "" : " ", key, format_figure(figure(key)));
  if (const Json grouped = figure("grouped_auc"); !grouped.is_null()) text += "  grouped " + format_figure(grouped);
  if (const Json ndcg = figure("ndcg"); !ndcg.is_null()) text += "  ndcg " + format_figure(ndcg);
  if (const Json baseline = figure("popularity_recall"); !baseline.is_null())
    text += "  recall by popularity " + format_figure(baseline);
  return text.substr(2) + of_labels;
}

std::string format_validation(const Json& record) { return format_metrics(record, "valid"); }

std::string describe_effort(const Json& report) {
  const Count steps = report["steps"];
  if (report["resumed_at"] == steps)
    return fmt::format("trained  no further: the run had ended after {}\n", counted(steps, "step"));
  const Count earlier = report["resumed_at"].is_null() ? 0 : report["resumed_at"].get<Count>();
  return fmt::format("trained  {} in {}, at {} rows/s{}\n", counted(steps - earlier, "step"),
                     format_duration(report["seconds"]), with_commas(report["rows_per_second"].get<Count>()),
                     report["stop_reason"] == "early_stopping" ? ", until validation stopped improving" : "");
}

std::string describe_staleness(const Json& stale) {
  const Count repeated = stale["repeated_batches"];
  return fmt::format("stale    {:.1f} steps on average and {} at most{}\n", stale["mean"].get<double>(),
                     stale["max"].get<Count>(),
                     repeated > 0 ? fmt::format("; {} of the batches were computed again", with_commas(repeated)) : "");
}

}  // namespace

void TrainOutput::on_publication(const Publication& publication) {
  console_.print(fmt::format("rows     {}  last {}: {}  published {} with {}, {}", with_commas(publication.rows),
                             with_commas(publication.window.rows), format_metrics(to_json(publication.window), ""),
                             publication.is_whole ? "a model" : "an update", counted(publication.table_rows, "id"),
                             in_bytes(publication.bytes)));
}

void TrainOutput::print_validation(const Json& record, bool is_best) {
  mark_ = is_best ? "  best" : "";
  if (command_.options.loop.validate_every)
    console_.print(fmt::format("step {:<22} {}{}", record["step"].get<Count>(), format_validation(record), mark_));
}

void TrainOutput::print_epoch(const Json& record) {
  console_.print(fmt::format(
      "epoch {:<2} train loss {}{}{}", record["epoch"].get<int>(), format_figure(record["train_loss"]),
      record["valid_logloss"].is_null() && !record.contains("valid_loss") && !record.contains("valid_recall")
          ? ""
          : "  " + format_validation(record),
      mark_));
}

void TrainOutput::print_result(const Json& report, std::uint64_t ids) {
  if (command_.json) return console_.print_result(to_text(report));
  std::string text = describe_effort(report);
  if (report["restarts"] > 0) text += fmt::format("survived {}\n", counted(report["restarts"].get<Count>(), "restart"));
  if (!report["staleness"].is_null()) text += describe_staleness(report["staleness"]);
  if (const std::optional<std::int64_t> cap = command_.options.tables.cap) {
    text += fmt::format("evicted  {}, to stay within {}\n", counted(report["evictions"].get<Count>(), "table row"),
                        with_commas(static_cast<Count>(*cap)));
  }
  if (const Json& early = report["progressive"]; !early.is_null())
    text += fmt::format("scored   {} before training on them: {}\n", counted(early["rows"].get<Count>(), "row"),
                        format_metrics(early, ""));
  if (const Json& best = report["best"]; !best.is_null()) {
    text += fmt::format("kept     epoch {}, step {}: {}\n", best["epoch"].get<int>(), best["step"].get<Count>(),
                        format_validation(best));
  }
  const std::string& out = command_.options.out;
  text += out.empty() ? "saved    nothing: pass --out DIR to keep the model\n"
                      : fmt::format("saved    {}, with {}\n", shown(out), counted(ids, "id"));
  if (report.contains("profile")) {
    text += "\n" + describe_profile(report["profile"]);
    text += out.empty() ? "With --out, a trace is saved too.\n"
                        : fmt::format("Perfetto opens {}/profile/trace.json.\n", shown(out));
  }
  console_.print_result(text);
}

}  // namespace shoal::cli
