#include "model/catalog.h"

#include "base/checks.h"
#include "base/messages.h"
#include "model/columns_json.h"
#include "model/layers.h"
#include "model/pooling.h"

namespace shoal {
namespace {

/// In the order of their names.
constexpr std::array<LogitTerms, 8> kTerms = {{
    {.wide = true},
    {.wide = true, .pairs = true},
    {.tower = make_plain_tower},
    {.tower = make_product_tower},
    {.wide = true, .tower = make_plain_tower},
    {.wide = true, .pairs = true, .tower = make_plain_tower},
    {.tower = make_cross_tower},
    {.tower = make_dot_tower},
}};

LogitTerms logit_terms_of(const std::string& model) {
  return kTerms.at(require_choice("--model", model, model_names()));
}

bool takes(const std::string& model, std::string_view flag) {
  const auto is_among = [&](std::initializer_list<std::string_view> flags) {
    return std::ranges::count(flags, flag) > 0;
  };
  if (is_among({"--dim", "--l2-embedding", "--vectors", "--freeze embedding"})) return model != "lr";
  if (is_among({"--hidden", "--dropout", "--activation", "--batch-norm", "--l2-deep", "--precision", "--freeze deep"}))
    return logit_terms_of(model).tower != nullptr;
  if (is_among({"--l2-wide", "--wide-optimizer", "--freeze wide"})) return logit_terms_of(model).wide;
  if (flag == "--product") return model == "pnn";
  if (flag == "--wide") return model == "wide-and-deep";
  if (flag == "--cross-layers") return model == "dcnv2";
  return flag != "--bottom" || model == "dlrm";
}

/// Calls `use(key, member)`.
template <typename Options, typename Use>
void for_each_option(Options& options, const Use& use) {
  use("name", options.name);
  use("dim", options.dim);
  use("hidden", options.hidden);
  use("dropout", options.dropout);
  use("task", options.task);
  use("activation", options.activation);
  use("batch_norm", options.batch_norm);
  use("pooling", options.pooling);
  use("l2_wide", options.l2_wide);
  use("l2_embedding", options.l2_embedding);
  use("l2_deep", options.l2_deep);
  use("product", options.product);
  use("wide", options.wide);
  use("cross_layers", options.cross_layers);
  use("bottom", options.bottom);
}

/// Those that every manifest has.
bool is_basic(std::string_view key) { return key == "name" || key == "dim" || key == "hidden" || key == "dropout"; }

Pooling pooling_of(const ModelOptions& options) {
  return static_cast<Pooling>(require_choice("--pooling", options.pooling, {"mean", "sum", "max"}));
}

void check_sizes(const char* flag, const std::vector<int>& sizes, std::size_t least_layers) {
  require_between("the number of layers in " + Message::option(flag), sizes.size(), least_layers, 64);
  for (const int units : sizes) require_between("each size in " + Message::option(flag), units, 1, 65536);
}

}  // namespace

const std::vector<std::string>& model_names() {
  static const std::vector<std::string> names = {"lr", "fm", "fnn", "pnn", "wide-and-deep", "deepfm", "dcnv2", "dlrm"};
  return names;
}

LogitTerms logit_terms_of(const ModelOptions& options) {
  LogitTerms terms = logit_terms_of(options.name);
  terms.pairs |= options.wide == "fm";
  return terms;
}

void refuse_if_idle(const std::string& model, std::string_view flag) {
  logit_terms_of(model);
  if (takes(model, flag)) return;
  std::vector<std::string> others = model_names();
  std::erase_if(others, [&](const std::string& other) { return !takes(other, flag); });
  throw InputError(format_message("{} does not apply to the model {}, but only to {}.", setting_name(flag), model,
                                  fmt::join(others, ", ")));
}

void check(const ModelOptions& options) {
  const Json usual = to_json(ModelOptions(), true);
  for_each_option(options, [&](const char* key, const auto& value) {
    if (Json(value) != usual[key]) refuse_if_idle(options.name, flag_of(key));
  });
  require_between("--dim", options.dim, 1, 4096);
  check_sizes("--hidden", options.hidden, 1);
  check_sizes("--bottom", options.bottom, 0);
  require(options.dropout >= 0 && static_cast<float>(options.dropout) < 1, "--dropout", "at least 0 and below 1",
          options.dropout);
  require_choice("--task", options.task, {"binary", "regression"});
  require_choice("--activation", options.activation, activation_names());
  pooling_of(options);
  require_between("--l2-wide", options.l2_wide, 0, 1e6);
  require_between("--l2-embedding", options.l2_embedding, 0, 1e6);
  require_between("--l2-deep", options.l2_deep, 0, 1e6);
  require_choice("--product", options.product, {"inner", "outer", "both"});
  require_choice("--wide", options.wide, {"linear", "fm"});
  require_between("--cross-layers", options.cross_layers, 1, 64);
}

Json to_json(const ModelOptions& options, bool all) {
  Json json;
  for_each_option(options, [&](const char* key, const auto& value) { json[key] = value; });
  const ModelOptions usual;
  for_each_option(usual, [&](const char* key, const auto& value) {
    if (!all && !is_basic(key) && json[key] == Json(value)) json.erase(key);
  });
  return json;
}

ModelOptions model_from_json(const Json& json) {
  ModelOptions options;
  for_each_option(options, [&](const char* key, auto& value) {
    if (is_basic(key) || json.contains(key)) json.at(key).get_to(value);
  });
  return options;
}

std::string flag_of(std::string key) {
  std::ranges::replace(key, '_', '-');
  return key == "name" ? "--model" : "--" + key;
}

std::string describe(const ModelOptions& options) {
  std::vector<std::string> parts;
  if (takes(options.name, "--dim")) parts.push_back(fmt::format("embeddings of {}", options.dim));
  if (takes(options.name, "--hidden")) parts.push_back(fmt::format("layers of {}", fmt::join(options.hidden, ", ")));
  if (is_regression(options)) parts.emplace_back("regression");
  return fmt::format("{}{}{}", options.name, parts.empty() ? "" : ": ", fmt::join(parts, ", "));
}

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema) {
  check(options);
  const std::vector<Field> fields = schema.fields();
  // FNN's layers get whole rows of a factorization machine, the linear weight too.
  const int dim = options.name == "lr" ? 0 : options.dim + (options.name == "fnn" ? 1 : 0);
  std::shared_ptr<const Network> network = make_click_model(
      logit_terms_of(options), {schema.count(Role::kDense), fields.size(), static_cast<std::size_t>(dim)}, options);
  if (schema.count(Role::kMulti) > 0) return with_pooling(network, fields, pooling_of(options));
  if (pooling_of(options) != Pooling::kMean)
    throw InputError(
        format_message("{--pooling} applies to multi-valued columns, but the data has none. Name one with {--multi}."));
  return network;
}

}  // namespace shoal
