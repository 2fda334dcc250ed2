#include "cli/learning_flags.h"

#include "model/catalog.h"
#include "optim/optimizer.h"

namespace shoal::cli {
namespace {

void add_sizes(Flags& flags, const std::string& flag, std::vector<int>& sizes, const std::string& help) {
  flags.custom(flag, "N,M", fmt::format("{} [{}]", help, fmt::join(sizes, ",")),
               [flag, &sizes](const std::string& value) {
                 sizes.clear();
                 for (const std::string& size : split_list(value))
                   sizes.push_back(to_number<int>("each size in " + flag, size));
               });
}

/// Such as "sgd:momentum=0.9,nesterov".
OptimizerOptions parse_optimizer(const std::string& flag, const std::string& text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  OptimizerOptions options = optimizer_named(flag, text.substr(0, colon));
  for (const std::string& item : split_list(text.substr(std::min(colon + 1, text.size())))) {
    const std::size_t equals = item.find('=');
    const std::string name = item.substr(0, equals);
    require(equals != std::string::npos || name == "nesterov", "each setting in " + flag, "NAME=NUMBER",
            in_quotes(item));
    set_setting(
        options, name,
        equals == std::string::npos ? 1 : to_number<double>(printable(name) + " in " + flag, item.substr(equals + 1)));
  }
  return options;
}

/// The rate's flag comes second, so that it counts wherever it stands on the line.
void add_optimizer(Flags& flags, const std::string& prefix, OptimizerOptions& options, const std::string& help) {
  const std::string flag = prefix + "optimizer";
  flags.custom(flag, "NAME", help,
               [flag, &options](const std::string& value) { options = parse_optimizer(flag, value); });
  flags.number(prefix + "lr", "X", options.lr, "Its learning rate [suits the optimizer]");
}

void add_schedule(Flags& flags, ScheduleOptions& options) {
  flags.text("--schedule", "NAME", options.name, "For all rates: constant, step, cosine or plateau");
  flags.number("--warmup", "STEPS", options.warmup, "In which the rates rise to their full size");
  flags.number("--decay", "F", options.decay, "The factor of step and plateau [0.1]; where cosine ends [0]");
  flags.number("--decay-every", "STEPS", options.decay_every, "For step [an epoch]");
  flags.number("--decay-patience", "N", options.decay_patience, "For plateau: validations that may be no better [0]");
}

}  // namespace

void add_model_options(Flags& flags, TrainOptions& options) {
  ModelOptions& model = options.model;
  flags.group(fmt::format("Model, one of {}", fmt::join(model_names(), ", ")));
  flags.text("--model", "NAME", model.name, "The built-in model");
  flags.text("--task", "NAME", model.task, "binary or regression");
  flags.number("--dim", "N", model.dim, "Size of an id's embedding");
  add_sizes(flags, "--hidden", model.hidden, "Sizes of the hidden layers");
  flags.text("--activation", "NAME", model.activation, "relu, leaky-relu, silu, tanh or sigmoid");
  flags.number("--dropout", "P", model.dropout, "Share of hidden units dropped in training");
  flags.toggle("--batch-norm", "Normalize hidden units over the whole batch", [&] { model.batch_norm = true; });
  flags.text("--pooling", "NAME", model.pooling, "For lists of ids: mean, sum or max");
  flags.number("--l2-wide", "X", model.l2_wide, "Penalty on the squares of the linear weights");
  flags.number("--l2-embedding", "X", model.l2_embedding, "On those of the embeddings");
  flags.number("--l2-deep", "X", model.l2_deep, "On those of the layers");
  flags.text("--product", "NAME", model.product, "For pnn: inner, outer or both");
  flags.text("--wide", "NAME", model.wide, "For wide-and-deep: linear or fm");
  flags.number("--cross-layers", "N", model.cross_layers, "For dcnv2");
  add_sizes(flags, "--bottom", model.bottom, "For dlrm: layers for the dense columns");
}

void add_table_options(Flags& flags, TrainOptions& options) {
  TableOptions& tables = options.tables;
  flags.group("Table");
  flags.repeated("--share", "C,D", "Columns in which the same id has the same row",
                 [&](const std::string& value) { options.columns.share.push_back(split_list(value)); });
  flags.number("--min-count", "N", options.min_count, "Ids seen less often share a row for each column");
  flags.number("--admit-after", "N", tables.admit_after, "An id gets a row once N batches have had it");
  flags.custom(
      "--table-cap", "ROWS", "The table never has more; none lifts a warm start's cap", [&](const std::string& value) {
        tables.cap = value == "none" ? std::nullopt : std::optional(to_number<std::int64_t>("--table-cap", value));
      });
  flags.text("--evict", "NAME", tables.evict, "Which rows then make room: age or frequency");
  flags.custom("--table-precision", "NAME", "Of stored weights: fp32 or fp16 [fp32]", [&](const std::string& value) {
    tables.fp16 = require_choice("--table-precision", value, {"fp32", "fp16"}) == 1;
  });
  flags.repeated(
      "--vectors", "COL=FILE", "Start from these: a table of an id and its vector", [&](const std::string& value) {
        const std::size_t equals = value.find('=');
        require(equals > 0 && equals < value.size() - 1 && !value.empty(), "--vectors", "COL=FILE", in_quotes(value));
        tables.vectors.push_back({value.substr(0, equals), value.substr(equals + 1)});
      });
  flags.list("--freeze", "A,B", options.freeze, "Do not train: wide, embedding, deep, or a COL's vectors");
  flags.toggle("--keep-ids", "Store the ids' text in the model, for exports", [&] { tables.keep_ids = true; });
}

void add_training_options(Flags& flags, TrainOptions& options) {
  LoopOptions& loop = options.loop;
  flags.group("Training");
  flags.number("--epochs", "N", loop.epochs, "[until validation stops improving, 20 at most]");
  flags.number("--max-steps", "N", loop.max_steps, "Stop after so many steps");
  flags.number("--batch-size", "N", loop.batch_size, "Rows in a step, over all workers");
  flags.custom("--precision", "NAME", "Of matrix products: fp32 or bf16 [fp32]", [&](const std::string& value) {
    options.precision =
        require_choice("--precision", value, {"fp32", "bf16"}) == 0 ? Precision::kFp32 : Precision::kBf16;
  });
  flags.number("--seed", "N", loop.seed, "For the weights, the order, dropout and the split");
  flags.toggle("--no-shuffle", "Train in file order", [&] { loop.shuffle = false; });
  flags.number("--keep-negatives", "F", options.keep_negatives, "Train on this share of them; predictions stay true");

  flags.group("Optimizers: sgd, adagrad, rowwise-adagrad, adam, adamw, ftrl; settings as in sgd:momentum=0.9");
  add_optimizer(flags, "--", options.optimizer, "For layers [adam]");
  add_optimizer(flags, "--sparse-", options.sparse_optimizer, "For tables [adagrad]");
  add_optimizer(flags, "--wide-", options.wide_optimizer, "For the linear weights [those two]");
  flags.number("--clip-norm", "X", options.clip.norm, "Of the gradients of all layers, and of each table row");
  flags.number("--clip-value", "X", options.clip.value, "Of each gradient");
  add_schedule(flags, loop.schedule);

  flags.group("Validation; the best model is kept");
  flags.paths("--valid", options.valid, "Rows to validate on")->option_text("DATA...");
  flags.number("--valid-fraction", "F", options.valid_fraction, "Or hold out this share of the data [0.1]");
  flags.text("--split", "HOW", options.split, "Which: random, stratified, group:COL, time or time:COL");
  flags.toggle("--progressive", "Or make one pass in order, and score each batch first",
               [&] { loop.progressive = true; });
  flags.number("--validate-every", "STEPS", loop.validate_every, "Besides at the end of each epoch");
  flags.number("--patience", "N", loop.patience, "Stop after N validations that are no better");
  flags.text("--group", "COL", options.group, "Also measure AUC within each of its values");
}

void resolve_flags(const CLI::App& command, TrainOptions& options) {
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() > 0) options.given.push_back(option->get_name());
  }
  if (!options.warm_start.empty() && command.count("--task") == 0) options.model.task.clear();
  if (!options.warm_start.empty() && command.count("--model") == 0) return options.model.name.clear();
  for (const std::string& flag : options.given) refuse_if_idle(options.model.name, flag);
}

}  // namespace shoal::cli
