#include "options/table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/checks.h"
#include "graph/catalog.h"
#include "options/declaration.h"

// To add an option, give it a member with its default in include/shoal/options.h, and declare it here.
// options/declaration.h explains the properties.

namespace shoal {
namespace {

using Section = Option::Section;
using Syntax = Option::Syntax;

void declare_general_options(TableBuilder& declare) {
  declare.section(Section::kGeneral, "Options");
  declare("DATA ...", SHOAL_MEMBER(data),
          "CSV, Parquet, JSON Lines, libsvm, libffm or VW: files, folders, globs, URLs or -")
      .written_as(Syntax::kPaths)
      .stored_always()
      .changes_rows()
      .not_in_python()
      .details("[Data](data.md) says how they are read. In Python they are `dataset`.");
  declare("--out DIR", SHOAL_MEMBER(out), "The run folder, or its URL, where the model is saved")
      .written_as(Syntax::kPath)
      .details(
          "Without a [run folder](formats.md) or [URL](ray.md#run-folders), nothing is saved. Two runs cannot hold a "
          "folder at once.");
  declare("--overwrite", SHOAL_MEMBER(overwrite), "Replace the run that the run folder holds")
      .called_in_python("overwrite=True")
      .details("Other files there stay.");
  declare("--profile", SHOAL_MEMBER(loop.profile), "Show where each worker's time goes, and save a trace")
      .compared_between_ranks()
      .details("See [Profiles](profiles.md#profiles).");
  declare.without_flag(SHOAL_MEMBER(invocation), "The command or the call, which the run's report shows");
  declare.without_flag(
      SHOAL_MEMBER(given),
      "The flags whose members a warm start must not take from its model, though they hold their defaults");
}

void declare_column_options(TableBuilder& declare) {
  declare.section(Section::kColumns, "Columns, by name or by position from 1; the rest are inferred");
  declare("--label A[,B]", SHOAL_MEMBER(columns.label),
          "What to predict: 0/1, -1/1, yes/no, two words, a number or a class")
      .changes_rows()
      .in_dataset_options("label_column")
      .details("See [Roles](data.md#roles) and [Labels](labels.md).");
  declare.without_flag(SHOAL_MEMBER(columns.labels), "The labels, with one name in each entry, in place of the label")
      .changes_rows();
  declare("--user ID[,COL]", SHOAL_MEMBER(columns.user), "For retrieval: the user's id, and any more of its columns")
      .stored()
      .changes_rows()
      .in_dataset_options("user_columns")
      .details("See [Retrieval](retrieval.md).");
  declare("--item ID[,COL]", SHOAL_MEMBER(columns.item), "For retrieval: the item's id, and any more of its columns")
      .stored()
      .changes_rows()
      .in_dataset_options("item_columns");
  declare("--dense A,B", SHOAL_MEMBER(columns.dense), "Quantities, such as counts and prices")
      .changes_rows()
      .in_dataset_options("dense_columns");
  declare("--sparse C,D", SHOAL_MEMBER(columns.sparse), "Ids and categories")
      .changes_rows()
      .in_dataset_options("sparse_columns");
  declare("--multi G,H[=N]", SHOAL_MEMBER(columns.multi),
          "Lists of ids, such as Action|Comedy; a cap N keeps the last N of each")
      .changes_rows()
      .in_dataset_options("multi_columns")
      .details("Python also takes a dict of the caps.");
  declare("--time T,U[=FORMAT]", SHOAL_MEMBER(columns.time),
          "Times, of which the hour and the weekday count; as in day=%d/%m/%Y")
      .changes_rows()
      .in_dataset_options("time_columns")
      .details("Python also takes a dict of their [formats](data.md#dates).");
  declare("--weight COL", SHOAL_MEMBER(columns.weight), "How much each row counts, in training and in the metrics")
      .changes_rows()
      .in_dataset_options("weight_column");
  declare("--classes NO,YES", SHOAL_MEMBER(columns.classes),
          "The labels for 0 and 1 [the later word is 1], or all classes")
      .changes_rows()
      .in_dataset_options()
      .details("With several labels, `A=NO,YES` names those of label A. See [Classes](labels.md#classes).");
  declare("--ignore E,F", SHOAL_MEMBER(columns.ignore), "Columns to leave out")
      .changes_rows()
      .in_dataset_options("ignore_columns");
  declare("--na X,Y", SHOAL_MEMBER(columns.na), "Spellings of missing")
      .compared_between_ranks()
      .changes_rows()
      .in_dataset_options()
      .details("They replace [the usual list](data.md#cells), so `--na \"\"` leaves only the empty cell.");
  declare("--join FILE:KEY", SHOAL_MEMBER(columns.join), "Add the columns of a table of users or items, by its key")
      .changes_rows()
      .in_dataset_options()
      .details("See [Joins](joins.md#tables-of-users-and-items). Python also takes a dict of tables by their keys.");
  declare("--history ITEM:USER[=N]", SHOAL_MEMBER(columns.history),
          "Add ITEM.history, the user's last N items before the row's --time [50]")
      .changes_rows()
      .in_dataset_options()
      .details("See [Histories](joins.md#histories).");
  declare("--history-if COL", SHOAL_MEMBER(columns.history_if),
          "Only rows in which this label or column is true add to histories")
      .changes_rows()
      .in_dataset_options();
}

void declare_file_options(TableBuilder& declare) {
  declare.section(Section::kFiles, "Files");
  declare("--separator CHAR", SHOAL_MEMBER(text.separator), "What separates cells, or \"tab\" [found in each file]")
      .stored_always()
      .changes_rows()
      .in_dataset_options();
  declare("--header", SHOAL_MEMBER(text.header), "The first line names the columns [found in each file]")
      .stored_always()
      .changes_rows()
      .in_dataset_options();
  declare("--no-header", SHOAL_MEMBER(text.header), "The first line is a row")
      .not_in_python()
      .called_in_python("header=False");
  declare("--names A,B", SHOAL_MEMBER(text.names),
          "The columns of a file without a header, or keys that first come late")
      .stored()
      .changes_rows()
      .in_dataset_options();
  declare("--format NAME", SHOAL_MEMBER(text.format),
          "csv, parquet, jsonl, libsvm, libsvm-bag, libffm or vw [found in each file]")
      .one_of({"csv", "jsonl", "libsvm", "libsvm-bag", "libffm", "vw", "parquet"})
      .stored()
      .changes_rows()
      .in_dataset_options()
      .details("See [Files](data.md#files).");
  declare("--encoding NAME", SHOAL_MEMBER(text.encoding), "Such as Shift_JIS [UTF-8, UTF-16 or Latin-1, as found]")
      .stored()
      .changes_rows()
      .in_dataset_options();
  declare("--decimal CHAR", SHOAL_MEMBER(text.decimal), "The decimal mark, \".\" or \",\" [found in each file]")
      .character_among(".,")
      .stored()
      .changes_rows()
      .in_dataset_options();
  declare("--skip-lines N", SHOAL_MEMBER(text.skip_lines), "Lines above the table [found in each file]")
      .at_least(0)
      .stored()
      .changes_rows()
      .in_dataset_options();
  declare("--on-bad-rows WHAT", SHOAL_MEMBER(text.skip_bad_rows), "error, or skip and count them")
      .one_of({"error", "skip"})
      .stored()
      .changes_rows()
      .in_dataset_options()
      .details("See [Bad rows](data.md#bad-rows-and-limits).");
  declare("--cache DIR", SHOAL_MEMBER(text.cache), "Keep the encoded rows in this folder, for later runs")
      .written_as(Syntax::kPath)
      .changes_rows()
      .in_dataset_options()
      .details("See [The cache](large-data.md#the-cache).");
  declare("--memory-limit SIZE", SHOAL_MEMBER(memory_limit), "Such as 512MB, the model aside; rows then stay on disk")
      .written_as(Syntax::kByteSize)
      .changes_rows()
      .details(
          "See [Large data](large-data.md). `512MB` is 512 · 10⁶ bytes, `512MiB` or `512M` is 512 · 2²⁰, and a plain "
          "number is bytes.");
  declare.without_flag(SHOAL_MEMBER(text.pipe_timeout),
                       "Seconds for which a pipe may give nothing; training uses its timeout");
}

void declare_preprocessing_steps(TableBuilder& declare) {
  declare.section(Section::kPreprocessing,
                  "Preprocessing, in the order given; it is fitted on the training rows and saved");
  const auto step = [&](const char* usage, const char* python_class, const char* help) {
    return declare(usage, SHOAL_MEMBER(columns.preprocess), help)
        .changes_rows()
        .not_in_python()
        .called_in_python(python_class);
  };
  step("--impute A,B[=X]", "SimpleImputer", "Fill in what is missing: mean, median or a number [mean]")
      .details("See [Steps](preprocessing.md#steps).");
  step("--log A,B", "Log", "The signed log(1 + x)");
  step("--standardize A,B", "StandardScaler", "To a mean of 0 and a deviation of 1");
  step("--min-max A,B", "MinMaxScaler", "To between 0 and 1");
  step("--buckets A,B[=N]", "QuantileBuckets", "Add A.bucket, the quantile of N that a value is in [16]");
  step("--vocabulary C,D[=N]", "Vocabulary", "Ids seen under N times become one [2]");
  step("--hash C,D=N", "Hasher", "Put the ids in N buckets");
  step("--cross C,D[=N]", "Cross", "Add C+D, their combination, perhaps in N buckets");
}

void declare_model_options(TableBuilder& declare) {
  std::vector<std::string> models;
  for (const CatalogEntry& entry : catalog()) models.emplace_back(entry.name);
  models.emplace_back(kAutoModel);
  declare.section(Section::kModel, fmt::format("Model, one of {}", fmt::join(models, ", ")));
  declare("--model NAME", SHOAL_MEMBER(model.name),
          "The model. shoal train uses auto unless another flag is about the model")
      .one_of(models)
      .in_models()
      .stored_always()
      .not_in_python()
      .details(
          "See [Models](models.md) and [Which model is trained](command.md#which-model-is-trained). In Python it is "
          "the class that `module` names.");
  // The order of the choices is that of `Task`, which lacks the last because that has no label.
  declare("--task NAME[,NAME]", SHOAL_MEMBER(model.task),
          "binary, regression, multiclass or soft-binary, for each label; or retrieval")
      .several_of({"binary", "regression", "multiclass", "soft-binary", std::string(kRetrievalTask)})
      .changes_rows()
      .in_models()
      .details("One name applies to all labels. See [Labels](labels.md) and [Retrieval](retrieval.md).");
  declare("--dim N", SHOAL_MEMBER(model.dim), "Size of an id's embedding")
      .between(1, 4096)
      .for_models_with("embedding")
      .in_models("embedding_dim")
      .stored_always()
      .details("For two-tower it is 64. Python's default is that of the sparse features, if they are given.");
  declare("--column-dim COL=N", SHOAL_MEMBER(model.column_dims), "That size for single columns, as in user=32,city=4")
      .for_each_column_between(1, 4096)
      .for_models_with("embedding")
      .in_models("column_dims")
      .details("Python takes a dict. See [Widths](tables.md#a-width-for-each-column).");
  declare("--hidden N,M", SHOAL_MEMBER(model.hidden), "Sizes of the hidden layers")
      .layer_sizes(1)
      .for_models_with("deep")
      .in_models("dnn_hidden_units")
      .stored_always();
  declare("--activation NAME", SHOAL_MEMBER(model.activation), "relu, leaky-relu, silu, tanh or sigmoid")
      .one_of({op::kActivations.begin(), op::kActivations.end()})
      .for_models_with("deep")
      .in_models("dnn_activation")
      .details("Python also takes that class of `torch.nn`.");
  declare("--dropout P", SHOAL_MEMBER(model.dropout), "Share of hidden units dropped in training")
      .must_be("at least 0 and below 1", [](double share) { return share >= 0 && static_cast<float>(share) < 1; })
      .for_models_with("deep")
      .in_models("dnn_dropout")
      .stored_always()
      .inherited_by_warm_start();
  declare("--batch-norm", SHOAL_MEMBER(model.batch_norm), "Normalize hidden units over the whole batch")
      .for_models_with("deep")
      .in_models("dnn_use_bn");
  declare("--pooling NAME", SHOAL_MEMBER(model.pooling), "For lists of ids: mean, sum or max")
      .one_of({op::kPoolings.begin(), op::kPoolings.end()})
      .in_models();
  declare("--knots N", SHOAL_MEMBER(model.knots), "Give numbers embeddings that bend at N quantiles; 0 is none")
      .must_be("0, or from 2 to 1024", [](double count) { return count == 0 || (count >= 2 && count <= 1024); })
      .changes_rows()
      .in_models()
      .details("See [Knots](features.md#knots).");
  declare("--statistics A,B+C", SHOAL_MEMBER(model.statistics),
          "Add counts and label rates for columns and crosses. It also takes all, pairs and triples")
      .changes_rows()
      .in_models()
      .inherited_by_warm_start()
      .details("See [Statistics](features.md#statistics).");
  declare("--product NAME", SHOAL_MEMBER(model.product), "For pnn: inner, outer or both")
      .one_of({"inner", "outer", "both"})
      .for_models({"pnn"})
      .in_models();
  declare("--wide NAME", SHOAL_MEMBER(model.wide), "For wide-and-deep: linear or fm")
      .one_of({"linear", "fm"})
      .for_models({"wide-and-deep"})
      .in_models();
  declare("--cross-layers N", SHOAL_MEMBER(model.cross_layers), "For dcnv2: the number of cross layers")
      .between(1, 64)
      .for_models({"dcnv2"})
      .in_models();
  declare("--bottom N,M", SHOAL_MEMBER(model.bottom), "For dlrm: layers for the dense columns")
      .layer_sizes(0)
      .for_models({"dlrm"})
      .in_models("bottom_hidden_units");
  declare("--experts N", SHOAL_MEMBER(model.experts), "For mmoe and ple: the experts that all labels share")
      .between(1, 256)
      .for_models({"mmoe", "ple"})
      .in_models("num_experts");
  declare("--label-experts N", SHOAL_MEMBER(model.label_experts), "For ple: each label's own experts")
      .between(1, 256)
      .for_models({"ple"})
      .in_models("num_label_experts");
  declare("--tower N,M", SHOAL_MEMBER(model.tower),
          "For shared-bottom, mmoe and ple: each label's own layers; for two-tower, each side's")
      .layer_sizes(0)
      .for_models({"shared-bottom", "mmoe", "ple", std::string(kRetrievalModel)})
      .in_models("tower_hidden_units")
      .details("By default, two-tower has none.");
  declare("--temperature X", SHOAL_MEMBER(model.temperature), "For two-tower: the softmax divides the scores by this")
      .between(0.001, 1000)
      .for_models({std::string(kRetrievalModel)})
      .in_models()
      .inherited_by_warm_start()
      .details("See [The loss](retrieval.md#the-model-and-its-loss).");
  declare("--negatives N", SHOAL_MEMBER(model.negatives), "For two-tower: items that a step draws from the catalogue")
      .between(0, 0x1p20)
      .for_models({std::string(kRetrievalModel)})
      .in_models()
      .inherited_by_warm_start();
  declare("--attention N,M", SHOAL_MEMBER(model.attention), "For din: the layers that weigh an item of a history")
      .layer_sizes(1)
      .for_models({"din"})
      .in_models("attention_hidden_units");
  declare("--l2-wide X", SHOAL_MEMBER(model.l2_wide), "Penalty on the squares of the linear weights")
      .between(0, 1e6)
      .for_models_with("wide")
      .in_models("l2_reg_linear")
      .inherited_by_warm_start();
  declare("--l2-embedding X", SHOAL_MEMBER(model.l2_embedding), "Penalty on the squares of the embeddings")
      .between(0, 1e6)
      .for_models_with("embedding")
      .in_models("l2_reg_embedding")
      .inherited_by_warm_start();
  declare("--l2-deep X", SHOAL_MEMBER(model.l2_deep), "Penalty on the squares of the layers' weights")
      .between(0, 1e6)
      .for_models_with("deep")
      .in_models("l2_reg_dnn")
      .inherited_by_warm_start();
}

void declare_table_options(TableBuilder& declare) {
  declare.section(Section::kTable, "Embedding table");
  declare("--share C,D", SHOAL_MEMBER(columns.share), "Columns in which the same id has the same row")
      .changes_rows()
      .in_dataset_options("shared_columns")
      .details("For several groups, repeat the flag, or pass Python a list of lists.");
  declare("--min-count N", SHOAL_MEMBER(min_count), "Ids seen less often share a row for each column")
      .at_least(1)
      .stored_always()
      .fixed_on_resume()
      .inherited_by_warm_start()
      .changes_rows()
      .in_dataset_options();
  declare("--admit-after N", SHOAL_MEMBER(tables.admit_after), "An id gets a row once so many batches have had it")
      .between(1, 1e6)
      .engine_only()
      .fixed_on_resume()
      .inherited_by_warm_start()
      .details("See [Tables](tables.md).");
  declare("--table-cap ROWS", SHOAL_MEMBER(tables.cap),
          "The embedding table never has more rows; none lifts a warm start's cap")
      .written_as(Syntax::kLimit)
      .between(1, 0x1p40)
      .engine_only()
      .fixed_on_resume()
      .inherited_by_warm_start();
  declare("--evict NAME", SHOAL_MEMBER(tables.evict), "Which rows make room at the cap: age or frequency")
      .one_of({"age", "frequency"})
      .engine_only()
      .in_effect_if([](const TrainOptions& options) { return options.tables.cap.has_value(); })
      .stored_always()
      .fixed_on_resume()
      .inherited_by_warm_start();
  declare("--table-precision NAME", SHOAL_MEMBER(tables.fp16), "Of stored weights: fp32 or fp16")
      .one_of({"fp32", "fp16"})
      .engine_only()
      .fixed_on_resume()
      .inherited_by_warm_start();
  declare("--vectors COL=FILE", SHOAL_MEMBER(tables.vectors), "Start from these: a table of an id and its vector")
      .for_models_with("embedding")
      .engine_only()
      .fixed_on_resume()
      .details(
          "Python takes a dict by column, of a file or `(ids, matrix)`. See [Vectors](tables.md#vectors-in-and-out).");
  declare("--freeze A,B", SHOAL_MEMBER(freeze), "Do not train: wide, embedding, deep, or a column's vectors")
      .engine_only()
      .fixed_on_resume();
  declare("--keep-ids", SHOAL_MEMBER(tables.keep_ids), "Store the ids' text in the model, for exports")
      .stored()
      .changes_rows()
      .called_in_python("keep_ids=True");
}

void declare_training_options(TableBuilder& declare) {
  declare.section(Section::kTraining, "Training");
  declare("--epochs N", SHOAL_MEMBER(loop.epochs),
          "Passes over the rows [until validation stops improving, 20 at most]")
      .at_least(1)
      .stored_always()
      .details("See [When training ends](command.md#when-training-ends-and-which-model-is-kept).");
  declare("--max-steps N", SHOAL_MEMBER(loop.max_steps), "Stop after so many steps, even inside an epoch")
      .at_least(1)
      .stored_always();
  declare("--batch-size N", SHOAL_MEMBER(loop.batch_size), "Rows in a step, over all workers")
      .details("For retrieval the default is 256.")
      .between(1, 0x1p24)
      .stored_always()
      .fixed_on_resume();
  declare("--precision NAME", SHOAL_MEMBER(precision), "Of matrix products: fp32, bf16, auto or, on GPUs, tf32")
      .one_of({"fp32", "bf16", "tf32", "auto"})
      .for_models_with("deep")
      .engine_only()
      .stored_always()
      .details(
          "`bf16` rounds the operands of [most matrix products](architecture.md#matrix-products) in training. Without "
          "AVX-512 bf16 it warns and uses fp32. `auto` takes bf16 [where that is faster](cpus.md#precision). On "
          "[GPUs](gpus.md#precision) it applies to any module.");
  declare("--seed N", SHOAL_MEMBER(loop.seed), "For the weights, the order, dropout and the split")
      .stored_always()
      .fixed_on_resume();
  declare("--no-shuffle", SHOAL_MEMBER(loop.shuffle), "Train in file order")
      .details("Under the listwise loss, groups come in the order of their first rows.")
      .stored_always()
      .fixed_on_resume("shuffling");
  declare("--keep-negatives F", SHOAL_MEMBER(keep_negatives),
          "Train on this share of the rows with label 0; predictions stay true")
      .must_be("above 0 and at most 1", [](double share) { return share > 0 && share <= 1; })
      .fixed_on_resume()
      .changes_rows()
      .details("See [Sampling](preprocessing.md#splits-and-sampling).");
  declare("--label-weight X,Y", SHOAL_MEMBER(label_weights), "How much the loss of each of several labels counts [1]")
      .between(0, 1e6)
      .fixed_on_resume()
      .changes_rows()
      .in_trainer("label_weights")
      .details("A warm start keeps its model's, unless others are given. See [Labels](labels.md#the-loss).");
  declare("--loss NAME", SHOAL_MEMBER(listwise), "pointwise, or listwise for a softmax over the rows of each group")
      .one_of({"pointwise", "listwise"})
      .engine_only()
      .fixed_on_resume()
      .changes_rows()
      .details("See [The listwise loss](ranking.md#the-listwise-loss).");
  declare("--pointwise-weight X", SHOAL_MEMBER(pointwise_weight), "Add so much of each row's own loss to the listwise")
      .between(0, 1e6)
      .engine_only()
      .fixed_on_resume();
}

void declare_optimizer_options(TableBuilder& declare) {
  declare.section(Section::kOptimizers,
                  "Optimizers: sgd, adagrad, rowwise-adagrad, adam, adamw, ftrl; settings as in sgd:momentum=0.9");
  // Flags are applied in the order of the table, so a learning rate counts wherever it stands on the command line.
  declare("--optimizer NAME", SHOAL_MEMBER(optimizer), "The optimizer for the dense parameters")
      .engine_only()
      .stored_always()
      .fixed_on_resume()
      .not_in_python()
      .called_in_python("optimizer")
      .details(
          "See [Optimizers](models.md#optimizers). A resumed run may change an optimizer's settings, with a warning.");
  declare("--lr X", SHOAL_MEMBER(optimizer.lr), "The dense parameters' learning rate [suits the optimizer]")
      .not_in_python()
      .details("In Python it is among `optimizer_args`.");
  declare("--sparse-optimizer NAME", SHOAL_MEMBER(sparse_optimizer), "The optimizer for the embedding tables")
      .engine_only()
      .stored_always()
      .fixed_on_resume()
      .not_in_python()
      .called_in_python("sparse_optimizer");
  declare("--sparse-lr X", SHOAL_MEMBER(sparse_optimizer.lr), "The embeddings' learning rate [suits the optimizer]")
      .not_in_python()
      .called_in_python("the tables' lr")
      .details("In Python it is among `sparse_optimizer_args`.");
  declare("--wide-optimizer NAME", SHOAL_MEMBER(wide_optimizer), "The optimizer for the linear weights [the other two]")
      .for_models_with("wide")
      .engine_only()
      .fixed_on_resume()
      .not_in_python()
      .called_in_python("an optimizer for the wide part")
      .details("In Python it is part of [an `OptimizerStack`](models.md#in-python).");
  declare("--wide-lr X", SHOAL_MEMBER(wide_optimizer.lr), "The linear weights' learning rate [suits the optimizer]")
      .not_in_python()
      .called_in_python("the wide part's lr");

  const auto is_finite_and_positive = [](double bound) { return bound > 0 && bound < 1e30; };
  declare("--clip-norm X", SHOAL_MEMBER(clip.norm),
          "Bounds the norm of the gradients of all layers, and of each table row")
      .must_be("a finite number above 0", is_finite_and_positive)
      .stored();
  declare("--clip-value X", SHOAL_MEMBER(clip.value), "Bounds each gradient")
      .must_be("a finite number above 0", is_finite_and_positive)
      .stored();

  // The order of the choices is that of `Schedule::Kind`.
  declare("--schedule NAME", SHOAL_MEMBER(loop.schedule.name), "For all rates: constant, step, cosine or plateau")
      .one_of({"constant", "step", "cosine", "plateau"})
      .stored()
      .in_trainer("scheduler");
  declare("--warmup STEPS", SHOAL_MEMBER(loop.schedule.warmup), "In which the rates rise to their full size")
      .at_least(0)
      .stored()
      .in_scheduler_args();
  declare("--decay F", SHOAL_MEMBER(loop.schedule.decay), "The factor of step and plateau [0.1]; where cosine ends [0]")
      .between(0, 1)
      .stored()
      .in_scheduler_args();
  declare("--decay-every STEPS", SHOAL_MEMBER(loop.schedule.decay_every), "For step: steps between decays [an epoch]")
      .at_least(1)
      .stored()
      .in_scheduler_args();
  declare("--decay-patience N", SHOAL_MEMBER(loop.schedule.decay_patience),
          "For plateau: validations that may be no better [0]")
      .at_least(0)
      .stored()
      .in_scheduler_args();

  declare("--average EPOCHS", SHOAL_MEMBER(average), "Keep a moving average of the weights over so many epochs")
      .between(0, 1e6)
      .engine_only()
      .fixed_on_resume()
      .inherited_by_warm_start()
      .details("See [Averaging and decay](models.md#averaging-and-decay).");
  declare("--rare-decay X", SHOAL_MEMBER(rare_decay), "Shrink an id's weights by this share for each epoch without it")
      .between(0, 1e6)
      .engine_only()
      .fixed_on_resume()
      .inherited_by_warm_start()
      .details("See [Averaging and decay](models.md#averaging-and-decay).");
}

void declare_validation_options(TableBuilder& declare) {
  declare.section(Section::kValidation, "Validation; the best model is kept");
  declare("--valid DATA...", SHOAL_MEMBER(valid), "Rows to validate on")
      .written_as(Syntax::kPaths)
      .stored_always()
      .changes_rows()
      .not_in_python()
      .called_in_python("a validation set");
  declare("--valid-fraction F", SHOAL_MEMBER(valid_fraction),
          "Without a validation set, hold out this share of the data [0.1]")
      .must_be("at least 0 and below 1", [](double share) { return share >= 0 && share < 1; })
      .stored_always()
      .changes_rows()
      .details("The number of rows is rounded down.");
  declare("--split HOW", SHOAL_MEMBER(split), "Which rows to hold out: random, stratified, group:COL, time or time:COL")
      .fixed_on_resume()
      .changes_rows()
      .details("See [Splits](preprocessing.md#splits-and-sampling).");
  declare("--progressive", SHOAL_MEMBER(loop.progressive),
          "Hold out nothing: make one pass in order, and score each batch first")
      .fixed_on_resume()
      .changes_rows()
      .details("See [Metrics](using-models.md#metrics).");
  declare("--validate-every STEPS", SHOAL_MEMBER(loop.validate_every),
          "Validate so often, besides at the end of each epoch")
      .at_least(1)
      .stored_always();
  declare("--patience N", SHOAL_MEMBER(loop.patience), "Stop after N validations in a row that are no better")
      .at_least(1)
      .stored_always()
      .not_in_python()
      .details("In Python it is among `early_stopping_args`.");
  declare("--select METRIC", SHOAL_MEMBER(loop.select), "What picks the best model, such as logloss, auc or auc_click")
      .fixed_on_resume()
      .details("See [The best model](labels.md#the-best-model).");
  declare("--calibrate", SHOAL_MEMBER(loop.calibrate), "Scale and shift the logits to fit the validation rows")
      .engine_only()
      .fixed_on_resume()
      .details("See [Calibration](using-models.md#calibration).");
  declare("--group COL", SHOAL_MEMBER(group), "Also measure AUC, or rank the rows, within each value of this column")
      .stored()
      .changes_rows();
  declare("--top K", SHOAL_MEMBER(loop.top), "Measure NDCG@K, which picks the best model, MRR and hit rate in groups")
      .at_least(1)
      .fixed_on_resume()
      .changes_rows()
      .details("Under the listwise loss the default is 10, and for retrieval 20. See [Ranking](ranking.md).");
  declare.without_flag(SHOAL_MEMBER(loop.keep_best), "False keeps the last model, not the best, and never stops early")
      .stored_always()
      .details("In Python it is `use_early_stopping`.");
}

void declare_worker_options(TableBuilder& declare) {
  declare.section(Section::kWorkers, "Workers");
  declare("--workers N|MIN:MAX", SHOAL_MEMBER(resources.workers), "Processes that train together")
      .written_as(Syntax::kWorkers)
      .in_trainer("num_workers")
      .details("With a range, which is `(least, most)` in Python, the run is [elastic](recovery.md#elastic-runs).");
  declare.without_flag(SHOAL_MEMBER(recovery.min_workers), "The least number of workers of an elastic run");
  declare("--device NAME", SHOAL_MEMBER(device), "What the workers compute on: cpu, or cuda for a GPU each")
      .one_of({"cpu", "cuda"})
      .engine_only()
      .compared_between_ranks()
      .not_in_python()
      .called_in_python("use_gpu")
      .details("See [GPUs](gpus.md).");
  declare("--threads N", SHOAL_MEMBER(resources.threads), "Threads for each worker [the workers share the cores]")
      .in_trainer("num_threads")
      .details("The default also leaves each thread at least 32 rows of a batch.");
  declare("--timeout SECONDS", SHOAL_MEMBER(timeout), "Replace a worker that makes no progress for so many seconds")
      .above(0)
      .details("A pipe may give nothing for as long.");
  declare("--max-restarts N", SHOAL_MEMBER(recovery.max_restarts), "Go on after so many losses of workers")
      .at_least(0)
      .compared_between_ranks()
      .details("See [Lost workers](recovery.md#lost-workers).");
  declare("--cool-down SECONDS", SHOAL_MEMBER(recovery.cool_down), "Seconds before an elastic run grows back").above(0);
  declare("--join-timeout SECONDS", SHOAL_MEMBER(join_timeout),
          "Wait so many seconds for all ranks, or for room on Ray [60]")
      .above(0)
      .details(
          "The default is the timeout, if that is less, and longer while Ray's autoscaler starts nodes. See "
          "[Hosts](hosts.md) and [Ray](ray.md#workers).");
}

void declare_strategy_options(TableBuilder& declare) {
  const std::vector<std::string> strategies = {"allreduce", "sharded", "ps-sync", "ps-async"};
  declare.section(Section::kStrategy, "Strategy; by default the fastest synchronous one");
  declare("--dense-strategy NAME", SHOAL_MEMBER(strategy.dense),
          "For the dense parameters: allreduce, ps-sync or ps-async")
      .one_of(strategies)
      .compared_between_ranks()
      .not_in_python()
      .details("See [Strategies](strategies.md). In Python both parts are in `heterogeneous_strategy`.");
  declare("--sparse-strategy NAME", SHOAL_MEMBER(strategy.sparse),
          "For the embedding tables: allreduce, sharded, ps-sync or ps-async")
      .one_of(strategies)
      .compared_between_ranks()
      .not_in_python();
  declare("--servers N", SHOAL_MEMBER(strategy.servers), "Parameter servers [one for each host]")
      .compared_between_ranks()
      .in_strategy("num_servers");
  declare("--max-staleness N", SHOAL_MEMBER(strategy.max_staleness),
          "Steps that ps-async may lag [4, or 4 a worker if both parts do]")
      .at_least(0)
      .compared_between_ranks()
      .in_strategy();
}

void declare_checkpoint_options(TableBuilder& declare) {
  declare.section(Section::kCheckpoints, "Checkpoints, in the run folder; also taken after each epoch and on Ctrl-C");
  declare("--checkpoint-every STEPS", SHOAL_MEMBER(checkpoints.every), "Steps between checkpoints")
      .at_least(1)
      .details("See [Checkpoints](recovery.md#checkpoints).");
  declare("--checkpoint-seconds S", SHOAL_MEMBER(checkpoints.seconds), "Seconds between checkpoints").above(0);
  declare("--keep-checkpoints K", SHOAL_MEMBER(checkpoints.keep), "Keep the last so many and the best; 0 takes none")
      .at_least(0);
  declare("--resume", SHOAL_MEMBER(resume), "Go on from the run folder's latest checkpoint, if there is one")
      .called_in_python("resume=True");
  declare("--resume-from DIR", SHOAL_MEMBER(resume_from), "Go on from this checkpoint, or from another run's latest")
      .written_as(Syntax::kPath)
      .not_in_python()
      .called_in_python("run(checkpoint=...)");
  declare("--warm-start DIR", SHOAL_MEMBER(warm_start), "Start a new run from a finished model")
      .written_as(Syntax::kPath)
      .stored()
      .changes_rows()
      .details("See [Retraining](retraining.md).");
}

void declare_stream_options(TableBuilder& declare) {
  declare.section(Section::kStream, "Streams");
  declare("--follow", SHOAL_MEMBER(follow), "Train without end on a folder that gains files, or on a pipe")
      .engine_only()
      .fixed_on_resume()
      .called_in_python("follow=True")
      .details("See [Learning from a stream](streams.md).");
  declare("--publish-seconds S", SHOAL_MEMBER(publish_seconds), "Write what has changed to the run folder so often")
      .between(0, 1e6)
      .engine_only()
      .stored();
  declare("--window ROWS", SHOAL_MEMBER(window), "The metrics that it prints are of about so many of the latest rows")
      .at_least(1)
      .engine_only()
      .stored();
}

std::vector<Option> declare_options() {
  TableBuilder table;
  declare_general_options(table);
  declare_column_options(table);
  declare_file_options(table);
  declare_preprocessing_steps(table);
  declare_model_options(table);
  declare_table_options(table);
  declare_training_options(table);
  declare_optimizer_options(table);
  declare_validation_options(table);
  declare_worker_options(table);
  declare_strategy_options(table);
  declare_checkpoint_options(table);
  declare_stream_options(table);
  return table.take_options();
}

}  // namespace

const std::vector<Option>& option_table() {
  static const std::vector<Option> table = declare_options();
  return table;
}

const Option* find_option(std::string_view flag) {
  const auto found = std::ranges::find(option_table(), flag, &Option::flag);
  return found == option_table().end() ? nullptr : &*found;
}

const std::vector<std::string>& choices_of(std::string_view flag) { return find_option(flag)->choices; }

std::size_t choice_index(std::string_view flag, std::string_view name) {
  return require_choice(flag, name, choices_of(flag));
}

}  // namespace shoal
