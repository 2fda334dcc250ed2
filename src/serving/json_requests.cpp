#include "serving/json_requests.h"

#include <charconv>
#include <map>

#include "base/checks.h"
#include "base/json.h"
#include "data/cells.h"
#include "prepare/ranking_options.h"

namespace shoal {
namespace {

char first_character(simdjson::ondemand::value& value) { return value.raw_json_token()[0]; }

/// Appends the version and any warnings to an object that is still open, and closes it.
std::string with_version(std::string text, const ScoringCall& call) {
  text.append(R"(,"version":")").append(call.served.version) += '"';
  if (!call.warnings.empty()) text += R"(,"warnings":)" + on_one_line<Json>(call.warnings);
  return text += '}';
}

/// Appends an object for each row, with the keys that `shoal predict` has as columns.
void append_objects(const ServedModel& served, std::span<const float> predictions, std::string& text) {
  std::vector<std::string> keys;
  keys.reserve(served.outputs.size());
  for (const std::string& name : served.outputs) keys.push_back(on_one_line<Json>(name) + ":");
  for (; !predictions.empty(); predictions = predictions.subspan(keys.size())) {
    text += '{';
    for (const Head& head : served.model->heads) {
      const std::span<const float> own = predictions.subspan(head.first, head.width);
      if (head.task == Task::kMulticlass) {
        const std::optional<std::string_view> likeliest = likeliest_class(head, own);
        text += on_one_line<Json>(head.column) + ":" + (likeliest ? on_one_line<Json>(*likeliest) : "null") + ",";
      }
      for (std::size_t i = 0; i < own.size(); ++i, text += ',') append_number(own[i], text += keys[head.first + i]);
    }
    text.back() = '}';
    text += ',';
  }
}

/// Returns the users of a request as a table of the columns that any of them has.
CellSource table_of_users(const RowRequest& request, const RowPredictor& predictor) {
  std::map<std::size_t, std::size_t> places;
  std::vector<std::string> names;
  for (const auto [column, text] : request.cells) {
    if (places.emplace(column, names.size()).second) names.push_back(predictor.names()[column]);
  }
  if (names.empty()) throw InputError("the users have none of the model's columns. See /columns.");
  std::vector<std::string> cells(request.rows() * names.size());
  for (std::size_t row = 0; row < request.rows(); ++row) {
    for (const auto [column, text] : request.row(row)) cells[row * names.size() + places[column]] = text;
  }
  return {std::string(request.origin), std::move(names), std::move(cells)};
}

/// Returns the rising numbers of those `ids` that the catalogue has.
std::vector<std::uint64_t> numbers_of_items(const FrozenModel& model, std::vector<std::string> ids) {
  std::vector<std::uint64_t> numbers;
  if (ids.empty()) return numbers;
  const Schema schema = with_only_ids(model.schema);
  const Field id = schema.id_of(Side::kItem);
  const CellSource source(std::string(ScoringCall::kOrigin), {id.name}, std::move(ids));
  SideReader{schema, nullptr, Side::kItem, 1, {}}.read(source, [&](const Rows& block) {
    for_each_key(block, id,
                 [&](std::size_t /*row*/, std::uint64_t key) { numbers.push_back(model.catalog->ids.find(key)); });
  });
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

template <typename Use>
void JsonRequests::for_each_key(const ScoringCall& call, std::string& body, const std::vector<std::string>& keys,
                                const Use& use) {
  if (const int revision = call.served.model->schema.revision; std::exchange(revision_, revision) != revision)
    reader_.emplace(revision, "body");
  request_.clear();
  const std::size_t size = body.size();
  body.resize(size + simdjson::SIMDJSON_PADDING);
  std::vector<bool> has_key(keys.size());
  for (auto item : reader_->begin({body.data(), size})) {
    auto field = reader_->checked(std::move(item));
    const std::string_view key = reader_->checked(field.unescaped_key());
    const std::size_t place = require_choice("each key of the body", key, keys);
    if (has_key[place]) throw InputError(fmt::format("the body has {} twice.", in_quotes(key)));
    has_key[place] = true;
    use(key, field.value());
  }
  reader_->end();
  if (!has_key[0]) throw InputError(fmt::format("the body lacks {}.", in_quotes(keys[0])));
}

template <typename Use>
void JsonRequests::for_each_item(std::string_view key, Value& list, const Use& use) {
  if (first_character(list) != '[') throw InputError(fmt::format("{} must be a list.", in_quotes(key)));
  for (auto item : reader_->checked(list.get_array())) {
    // NOLINTNEXTLINE(performance-move-const-arg): simdjson gives its values only to rvalues
    Value value = reader_->checked(std::move(item));
    use(value);
  }
}

void JsonRequests::add_cells(const ScoringCall& call, Value& object, bool is_shared) {
  if (first_character(object) != '{') {
    throw InputError(fmt::format("{} must be an object of columns and their values.",
                                 is_shared ? in_quotes("shared") : fmt::format("row {}", request_.rows() + 1)));
  }
  for (const ObjectReader::Entry& entry : reader_->flatten(reader_->checked(object.get_object())))
    call.served.predictor.add_cell(request_, is_shared, entry.name, entry.text, entry.is_list);
}

std::string JsonRequests::predict(ScoringCall& call, std::string& body) {
  static const std::vector<std::string> keys = {"rows", "shared"};
  for_each_key(call, body, keys, [&](std::string_view key, Value& value) {
    if (key == "shared") return add_cells(call, value, true);
    for_each_item(key, value, [&](Value& row) {
      call.check_rows(request_.rows() + 1);
      add_cells(call, row, false);
      request_.end_row();
    });
  });
  const std::vector<float> predictions = call.predict(request_);
  std::string text = R"({"predictions":[)";
  if (call.served.outputs.size() > 1) {
    append_objects(call.served, predictions, text);
  } else {
    for (const float value : predictions) append_number(value, text), text += ',';
  }
  if (!predictions.empty()) text.pop_back();
  return with_version(std::move(text += ']'), call);
}

std::string JsonRequests::recommend(ScoringCall& call, std::string& body) {
  static const std::vector<std::string> keys = {"users", "top", "exclude"};
  const FrozenModel& model = *call.served.model;
  if (!call.served.index)
    throw InputError("the model ranks, and has no catalogue. Send the items to /predict, with the user as shared.");
  std::size_t top = kUsualRetrievalTop;
  std::vector<std::string> excluded_ids;
  const std::string user_id = model.schema.id_of(Side::kUser).name;
  const auto add_user = [&](Value& user) {
    call.check_rows(request_.rows() + 1);
    first_character(user) == '{' ? add_cells(call, user, false)
                                 : call.served.predictor.add_cell(request_, false, user_id, reader_->scalar(user));
    request_.end_row();
  };
  for_each_key(call, body, keys, [&](std::string_view key, Value& value) {
    if (key == "users") return for_each_item(key, value, add_user);
    if (key == "exclude")
      return for_each_item(key, value, [&](Value& id) { excluded_ids.emplace_back(reader_->scalar(id)); });
    const std::string_view text = reader_->scalar(value);
    top = parse_count(text).value_or(0);
    require(top > 0, "top", "a whole number above 0", in_quotes(text));
  });
  top = std::min(top, model.catalog->size());
  call.check_rows(request_.rows() * top, "the number of users times top is");

  const std::vector<std::uint64_t> excluded = numbers_of_items(model, std::move(excluded_ids));
  const Context context = call.context();
  Json all = Json::array();
  UnknownUsers unknown;
  const auto add_lists = [&](const Rows& users) {
    const ItemIndex::Lists lists = call.served.index->search(
        users, top, [&](std::size_t /*row*/) { return std::span(excluded); }, 1, unknown);
    for (std::size_t row = 0; row < users.size(); ++row) {
      Json& own =
          all.emplace_back(Json{{"user", users.texts[row]}, {"items", Json::array()}, {"scores", Json::array()}});
      for (const auto [score, number] : lists[row])
        own["items"].push_back(model.catalog->ids.text(number)), own["scores"].push_back(score);
    }
  };
  if (request_.rows() > 0)
    SideReader{model.schema, model.preprocessor.joins.get(), Side::kUser, 1, context}.read(
        table_of_users(request_, call.served.predictor), add_lists);
  unknown.report(std::string(request_.origin), request_.rows(), context);
  call.counters.rows += request_.rows();
  return with_version(R"({"recommendations":)" + on_one_line(all), call);
}

std::string describe_columns(const ServedModel& served) {
  const RowPredictor& predictor = served.predictor;
  Json columns = Json::array();
  for (std::size_t i = 0; i < predictor.names().size(); ++i) {
    columns.push_back(
        {{"name", predictor.names()[i]}, {"role", predictor.name_of_role(i)}, {"required", predictor.is_required(i)}});
  }
  return on_one_line<Json>({{"model", served.model->options.name},
                            {"version", served.version},
                            {"columns", columns},
                            {"outputs", served.outputs}});
}

}  // namespace shoal
