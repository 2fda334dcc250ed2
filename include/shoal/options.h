#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// The manual's page of options gives the flag, the meaning and the bounds of each member, and errors name a member by
// that flag. Later releases add members, so set them by name.

namespace shoal {

/// Says how files are read. What is unset or empty is worked out from each file.
struct TextOptions {
  std::optional<char> separator{};
  std::optional<bool> header{};
  /// "csv" for any delimited text, "jsonl", "libsvm", "libsvm-bag", "libffm", "vw" or "parquet".
  std::string format{};
  std::string encoding{};  ///< Any name that iconv knows.
  std::optional<char> decimal{};
  std::optional<int> skip_lines{};
  bool skip_bad_rows = false;        ///< `--on-bad-rows skip`
  std::string cache{};               ///< A folder for encoded rows. Empty: none are kept.
  double pipe_timeout = 300;         ///< Seconds for which a pipe may give nothing.
  std::vector<std::string> names{};  ///< The columns of a file that has no header, or keys that its first rows lack.
};

/// Describes one step of preprocessing. `{"buckets", {"price"}, "16"}` is `--buckets price=16`.
struct StepOptions {
  std::string name{};
  std::vector<std::string> columns{};  ///< Empty: all columns of the kind that the step takes.
  std::string argument{};
};

/// Gives columns their roles, each by its name or by its position from 1. The roles of the others are inferred.
struct ColumnOptions {
  std::string label{};  ///< "click,buy" names two labels, unless a column has just that name.
  std::vector<std::string> dense{};
  std::vector<std::string> sparse{};
  std::vector<std::string> ignore{};
  /// What means "missing" besides an empty cell, in any letter case.
  std::vector<std::string> na = {"NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", "\\N", "?"};
  std::vector<std::string> multi{};  ///< "genres=32" also gives the most ids in a row.
  std::vector<std::string> time{};   ///< "shown=%d/%m/%Y" also gives the format of its dates.
  std::string weight{};
  /// The labels that mean 0 and 1, or all classes of a multi-class task. "kind=a" starts those of the label "kind".
  std::vector<std::string> classes{};
  std::vector<StepOptions> preprocess{};
  /// Each names columns in which the same id has the same table row.
  std::vector<std::vector<std::string>> share{};
  std::vector<std::string> labels{};   ///< Set this or `label`. It has one name in each entry.
  std::vector<std::string> join{};     ///< Each is a table and its key, as in "items.csv:item".
  std::vector<std::string> history{};  ///< "item:user=20" gives each row its user's last 20 items before it.
  std::string history_if{};            ///< Only the rows in which this column is true count for histories.
  std::vector<std::string> user{};     ///< For retrieval: the user's id, and then any other columns of the user.
  std::vector<std::string> item{};     ///< For retrieval: the item's id, and then any other columns of the item.
};

/// Chooses a built-in model and its shape.
///
/// A member that the model has no use for must keep its default. In a warm start, those that keep it are taken from the
/// earlier model, and so are an empty `name` and `task`.
struct ModelOptions {
  /// Or any other that the manual's page of models lists, such as "mmoe". "auto" chooses a DeepFM's options by trials.
  std::string name = "deepfm";
  int dim = 8;
  std::vector<int> hidden = {256, 128};
  double dropout = 0;
  /// Or "regression", "multiclass" or "soft-binary". "binary,regression" gives each label its own. "retrieval" has no
  /// label, and its model is "two-tower".
  std::string task = "binary";
  std::string activation = "relu";  ///< Or "leaky-relu", "silu", "tanh" or "sigmoid".
  bool batch_norm = false;
  std::string pooling = "mean";  ///< Or "sum" or "max".
  /// Each of these times the squares of that part's weights is added to the loss.
  double l2_wide = 0;
  double l2_embedding = 0;
  double l2_deep = 0;
  std::string product = "inner";          ///< PNN: or "outer" or "both".
  std::string wide = "linear";            ///< Wide and Deep: or "fm".
  int cross_layers = 2;                   ///< DCN v2.
  std::vector<int> bottom = {64};         ///< DLRM: the layers for the dense columns, before one of `dim` units.
  int experts = 3;                        ///< MMoE and PLE: the experts that all labels share.
  int label_experts = 1;                  ///< PLE: each label's own experts.
  std::vector<int> tower = {64};          ///< Shared bottom, MMoE and PLE: each label's own layers.
  std::vector<int> attention = {32, 16};  ///< DIN: the layers that weigh an item of a history.
  /// `--column-dim`: the widths of these columns' embeddings. The other columns have `dim`.
  std::map<std::string, int> column_dims{};
  /// Each dense column gets a piecewise-linear embedding, with knots at so many quantiles of its rows and as many of
  /// its distinct values. 0 means none.
  int knots = 0;
  /// These columns give their counts and label rates as inputs. "user+item" is a cross, "all" stands for every column
  /// that can have them, and "pairs" for every pair of columns of single ids.
  std::vector<std::string> statistics{};
  double temperature = 0.1;  ///< Two towers: the softmax gets the scores divided by this.
  int negatives = 128;       ///< Two towers: each step draws so many items from the catalogue, besides the batch's.
};

/// Chooses an optimizer and its settings.
///
/// The rules are PyTorch's, and FTRL is that of McMahan et al. (2013). In a table, they apply only to the rows that a
/// batch touches.
struct OptimizerOptions {
  std::string name{};                 ///< "sgd", "adagrad", "rowwise-adagrad", "adam", "adamw" or "ftrl".
  std::optional<double> lr{};         ///< Unset: a rate that suits the rule and the part of the model.
  std::optional<double> epsilon{};    ///< Unset: 1e-10 for Adagrad, 1e-8 for Adam. For FTRL it is beta: 0.003.
  double beta1 = 0.9;                 ///< Adam.
  double beta2 = 0.999;               ///< Adam.
  double initial_accumulator = 1e-5;  ///< Adagrad.
  double weight_decay = 0;            ///< This times a weight is added to its gradient. AdamW shrinks the weight.
  double momentum = 0;                ///< SGD.
  bool nesterov = false;              ///< SGD.
  double l1 = 0;                      ///< FTRL.
  double l2 = 0;                      ///< FTRL.
};

/// Bounds the gradients of a step, before penalties and weight decay are added.
struct ClipOptions {
  std::optional<double> norm{};   ///< `--clip-norm`: of all layers together, and of each table row.
  std::optional<double> value{};  ///< `--clip-value`
};

/// Says how all learning rates change during a run.
struct ScheduleOptions {
  std::string name = "constant";  ///< `--schedule`: or "step", "cosine" or "plateau".
  std::int64_t warmup = 0;        ///< Steps in which they rise to their full size.
  std::optional<double> decay{};  ///< What "step" and "plateau" multiply by (0.1), or where "cosine" ends (0).
  std::optional<std::int64_t> decay_every{};  ///< For "step", in steps. Unset: an epoch.
  std::optional<int> decay_patience{};        ///< For "plateau": validations in a row that may be no better (0).
};

/// Gives the embeddings that the ids of one column start from.
struct VectorOptions {
  std::string column{};
  std::string path{};  ///< A table of an id and then its vector. If it is empty, the next two members are used.
  std::vector<std::string> ids{};
  std::vector<float> values{};
};

/// Says which ids get rows in the embedding table, and how the rows are stored.
struct TableOptions {
  int admit_after = 1;                ///< An id gets a row once so many batches have had it.
  std::optional<std::int64_t> cap{};  ///< `--table-cap`: the table never has more rows.
  std::string evict = "age";          ///< Which rows then make room: or "frequency".
  bool fp16 = false;                  ///< `--table-precision fp16`
  std::vector<VectorOptions> vectors{};
  bool keep_ids = false;  ///< Store the text of the ids in the model, for exports.
};

/// The precision of the matrix products. Stored weights, updates and results are always fp32. Only GPUs have TF32, and
/// only prediction has int8. `kAuto` is bf16 where that is faster, and else fp32.
enum class Precision { kFp32, kBf16, kTf32, kAuto, kInt8 };

/// Says how many workers do the work, and how many threads each has.
struct Resources {
  int workers = 1;
  /// The threads of each worker. Unset: the workers share the cores that this process may use.
  std::optional<int> threads{};
};

/// How one part of a model is kept in step. docs/concepts/strategies.md helps to choose.
enum class Strategy {
  kAllReduce,  ///< Each host has a copy, and all apply the same summed gradients.
  kSharded,    ///< For tables: each worker owns some of the rows.
  kPsSync,     ///< Servers hold it, and apply the gradients of a step together.
  kPsAsync,    ///< Servers hold it, and apply gradients as they come.
};

/// Says how the workers keep the model's layers and its tables in step.
struct StrategyOptions {
  /// The strategies for the layers and for the tables. Unset: the fastest synchronous one for the run.
  std::optional<Strategy> dense{};
  std::optional<Strategy> sparse{};
  /// The number of parameter servers. Unset: one for each host, if a part is on servers.
  std::optional<int> servers{};
  /// The most steps whose updates may be missing from the weights behind a gradient. Unset: 4, and 4 for each worker if
  /// both parts are asynchronous.
  std::optional<int> max_staleness{};
};

/// Says how long a run trains, in which batches, and when it validates.
struct LoopOptions {
  /// Unset: as many as `max_steps` takes, or else up to 20 with early stopping, or 1 without validation rows.
  std::optional<int> epochs{};
  std::optional<std::int64_t> max_steps{};
  /// Rows in a step, over all workers together.
  std::int64_t batch_size = 512;
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Validate every so many steps, besides at the end of each epoch.
  std::optional<std::int64_t> validate_every{};
  /// Stop after so many validations in a row that are no better. Unset: never if `epochs` or `max_steps` is set, and
  /// otherwise after those of two epochs.
  std::optional<int> patience{};
  /// False keeps the last model, not the best, and never stops early.
  bool keep_best = true;
  ScheduleOptions schedule{};
  /// One pass in the order of the data, in which each batch is scored before it is trained on.
  bool progressive = false;
  /// Times the phases of each step, for the run folder's report and a trace.
  bool profile = false;
  /// The k of NDCG@k and of the hit rate. With it, validation ranks the rows of each `group`, and NDCG picks the best
  /// model. Unset: 10 under the listwise loss, and otherwise rows are not ranked.
  std::optional<int> top{};
  /// The validation metric that picks the best model, such as "logloss" or "auc_click". Empty: the usual one.
  std::string select{};
  /// Scales and shifts the logit of each binary label to fit the validation rows, as far as those prove the need.
  bool calibrate = false;
};

/// Says when a run that has a folder saves all its state. It also does so after each epoch, after each validation that
/// is the best so far, and when it ends.
struct CheckpointOptions {
  std::optional<std::int64_t> every{};  ///< `--checkpoint-every`: in steps.
  double seconds = 60;                  ///< `--checkpoint-seconds`
  int keep = 2;                         ///< `--keep-checkpoints`: the last so many, and the best. 0 takes none.
};

/// Says what happens when a worker, a server or a host is lost.
struct RecoveryOptions {
  int max_restarts = 10;
  /// The MIN of `--workers MIN:MAX`. Unset: the run needs all its workers.
  std::optional<int> min_workers{};
  /// Seconds until a run that has fewer tries to grow back. They double with each try that fails.
  double cool_down = 10;
};

/// Holds everything that decides a training run: the data, the model, the optimizers, the workers and the run folder.
struct TrainOptions {
  std::vector<std::string> data{};   ///< Files, folders or globs.
  std::vector<std::string> valid{};  ///< Files, folders or globs to validate on.
  /// The share of `data` held out for validation. Unset: a tenth, unless `valid` is given.
  std::optional<double> valid_fraction{};
  TextOptions text{};
  ColumnOptions columns{};
  /// Ids that occur less often in the training rows share one table row for each column.
  int min_count = 1;

  ModelOptions model{};
  OptimizerOptions optimizer = {.name = "adam"};
  OptimizerOptions sparse_optimizer = {.name = "adagrad"};
  Precision precision = Precision::kFp32;
  LoopOptions loop{};

  Resources resources{};
  /// Seconds in which the workers must make some progress.
  double timeout = 300;

  std::string out{};       ///< The run folder. Empty: nothing is written.
  bool overwrite = false;  ///< Replace the run that `out` holds.

  StrategyOptions strategy{};
  /// Under a launcher, seconds in which all ranks must find each other. Unset: 60, or `timeout` if that is less.
  std::optional<double> join_timeout{};

  CheckpointOptions checkpoints{};
  RecoveryOptions recovery{};
  bool resume = false;        ///< Go on from the latest checkpoint in `out`, if it has one.
  std::string resume_from{};  ///< Otherwise, from this checkpoint, or from the latest of this run folder.
  std::string warm_start{};   ///< A finished model, whose columns and weights a new run starts from.

  std::string split = "random";  ///< Which rows are held out: that, "stratified", "group:COL", "time" or "time:COL".
  double keep_negatives = 1;     ///< The share of the training rows with label 0 that is used.
  /// In bytes. With it, the rows are kept on disk. Without, only if they would take half of the free memory.
  std::optional<std::uint64_t> memory_limit{};

  /// For the wide part. Without a name, its dense weights follow `optimizer`, and those of ids `sparse_optimizer`.
  OptimizerOptions wide_optimizer{};
  ClipOptions clip{};
  TableOptions tables{};
  /// What does not learn: "wide", "embedding", "deep", or the `tables.vectors` of a column.
  std::vector<std::string> freeze{};
  std::string group{};       ///< A column, within whose values validation also measures AUC.
  std::string invocation{};  ///< The command or the call, which the run's report shows.
  /// The flags that the user gave, such as "--admit-after". In a warm start, their members count even where they hold
  /// their defaults, and are not taken from the earlier model.
  std::vector<std::string> given{};
  bool listwise = false;                ///< `--loss listwise`: a softmax over the rows of each `group`.
  double pointwise_weight = 0.1;        ///< This times each row's own loss is added to the listwise loss.
  std::vector<double> label_weights{};  ///< `--label-weight`: each label's loss is multiplied by its own. Empty: by 1.
  /// The model that is validated and kept is a moving average of the weights over about so many epochs. 0 means none.
  double average = 0;
  /// A table row shrinks by this share of its weights for each epoch's worth of steps in which no batch has it.
  double rare_decay = 0;
  std::string device = "cpu";  ///< Or "cuda", which gives each worker a GPU.

  /// Trains without end on `data`, which is a folder that gains files or a pipe, and publishes the model to `out`.
  bool follow = false;
  double publish_seconds = 1;    ///< The least time between two publications.
  std::int64_t window = 50'000;  ///< The metrics of a publication are of about so many of the latest rows.
};

/// Says how a trained model reads and scores rows, for predictions, metrics and exports.
struct PredictOptions {
  TextOptions text{};
  /// Scoring only reads the model, so its workers are threads of this process.
  Resources resources{};
  std::optional<std::uint64_t> memory_limit{};  ///< In bytes.

  std::vector<std::string> keep{};  ///< For `predict_to_csv`: columns to write before the prediction.
  bool verbatim = false;            ///< Leaves cells as they are that a spreadsheet would take for formulas.

  // For `evaluate` and `analyze`.
  std::string group{};
  // For `analyze`.
  std::string by{};
  bool importance = false;
  /// For `evaluate` and `analyze`: the k of NDCG@k and of the hit rate. With it, the rows of each `group` are ranked.
  std::optional<int> top{};

  std::vector<std::string> join{};          ///< Newer tables in place of the model's, as in "items.csv:item".
  std::vector<std::string> history_from{};  ///< Files of a log, whose items are added to the model's histories.

  bool intervals = false;                  ///< For `analyze`: also give the 95% intervals of the main metrics.
  std::string device = "cpu";              ///< Or "cuda", which scores the rows on the first GPU.
  Precision precision = Precision::kFp32;  ///< On the CPU, it may also be `kBf16`, `kInt8` or `kAuto`.

  // For `recommend`, and for `evaluate` of a retrieval model. They also take `top`.
  std::vector<std::string> items{};    ///< Files of the items to choose from. Empty: the model's catalogue.
  std::vector<std::string> exclude{};  ///< Files of a log, whose items are not recommended to the same user again.
  std::string rank_with{};             ///< The folder of a ranking model, which orders the candidates.
  std::optional<int> candidates{};     ///< That model gets so many for each user. Unset: 100, or `top` if that is more.
  /// For a ranking model alone, these columns name the users and the items. Empty: the first of their files.
  std::string user{};
  std::string item{};

  /// `predict` and `recommend`, and their forms for CSV, do only number `part` of so many `parts`, counted from 0. A
  /// part has consecutive rows, or users that the parts take in turn. The parts need not know of each other.
  int part = 0;
  int parts = 1;
};

/// Says where `serve` listens, and the limits of its requests.
struct ServeOptions {
  std::string host = "127.0.0.1";
  int port = 8080;  ///< 0 takes a free one.
  /// Clients must send this as a bearer token. Empty: that of the variable SHOAL_TOKEN, or none, which only loopback
  /// allows.
  std::string token{};
  std::string name{};            ///< The model's name in the paths of the inference protocol. Empty: any will do.
  std::optional<int> threads{};  ///< Unset: one for each core that this process may use.
  int max_rows = 10'000;
  std::uint64_t max_body = 8U << 20U;  ///< In bytes.
  int max_connections = 1000;
  double timeout = 10;  ///< Seconds in which a request must arrive once it has begun, and its answer be taken.
};

/// Says how `inspect` reads the data whose columns it describes.
struct InspectOptions {
  TextOptions text{};
  ColumnOptions columns{};
  int head = 0;  ///< How many of the first rows to give as text.
  std::string task = "binary";
};

/// Says how many click rows `synth` generates, of which kind, and where it writes them.
struct SynthOptions {
  std::int64_t rows = 0;
  /// "small" and "standard" have up to 100,000 or 1,000,000 ids in a column. "shop" is three files in the folder `out`.
  std::string workload = "small";
  std::uint64_t seed = 0;  ///< Picks the rows. The planted signal is the same for every seed.
  std::string out{};
};

}  // namespace shoal
