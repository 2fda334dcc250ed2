#include "prepare/target_statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/wire_json.h"
#include "options/option.h"

namespace shoal {
namespace {

constexpr const char* kSketchTensor = "sketch";

std::string keys_tensor(std::size_t statistic) { return fmt::format("keys.{}", statistic); }
std::string totals_tensor(std::size_t statistic) { return fmt::format("totals.{}", statistic); }

LabelRates rates_from_json(const nlohmann::ordered_json& json, const Schema& schema) {
  LabelRates result;
  for (const auto& entry : json) {
    const LabelRates::Rate rate{entry.at("label"),       entry.at("class"), entry.at("logit"),
                                entry.at("denominator"), entry.at("prior"), {entry.at("mean"), entry.at("factor")}};
    if (rate.label >= schema.labels.size() || rate.denominator > json.size() + schema.labels.size() ||
        (rate.is_logit && !(rate.prior > 0 && rate.prior < 1)))
      throw InputError("its statistics have a rate that no label can have.");
    result.rates.push_back(rate);
  }
  return result;
}

/// Returns the statistics that the JSON describes, without their totals and the sketch's hashes.
TargetStatistics statistics_from_json(const nlohmann::ordered_json& json, const Schema& schema) {
  TargetStatistics result{rates_from_json(json.at("rates"), schema), {}, json.at("counted"), {json.at("sketched")}};
  std::map<std::string, TargetStatistic::Member> possible;
  for (const TargetStatistic::Member& member : TargetStatistic::possible_members(schema))
    possible.emplace(member.name, member);
  for (const auto& entry : json.at("columns")) {
    TargetStatistic& statistic = result.all.emplace_back(TargetStatistic{entry.at("name"), {}});
    for (const auto& each : entry.at("members")) {
      const auto found = possible.find(each.at("name"));
      if (found == possible.end()) throw InputError("it has statistics of a column that it lacks.");
      statistic.members.emplace_back(found->second).edges = each.value("edges", std::vector<float>());
    }
    for (std::size_t i = 0; i < result.rates.inputs(); ++i)
      statistic.scaling.push_back({entry.at("means").at(i), entry.at("factors").at(i)});
  }
  return result;
}

}  // namespace

std::vector<std::string> TargetStatistics::input_names(const std::vector<std::string>& entries, const Schema& schema) {
  const std::size_t rates = LabelRates::of(schema.labels).rates.size();
  std::vector<std::string> names;
  for (const TargetStatistic& statistic : TargetStatistic::all_of(entries, schema)) {
    names.push_back("count of " + statistic.name);
    for (std::size_t i = 0; i < rates; ++i) names.push_back(fmt::format("rate {} of {}", i, statistic.name));
  }
  return names;
}

std::uint64_t TargetStatistics::bytes() const {
  std::uint64_t keys = 0;
  for (const TargetStatistic& statistic : all) keys += statistic.totals.rows();
  return keys * (sizeof(std::uint64_t) + rates.width() * sizeof(float));
}

const TargetStatistic* TargetStatistics::find_same(const TargetStatistic& other) const {
  const auto found = std::ranges::find(all, other.members, &TargetStatistic::members);
  return found == all.end() ? nullptr : &*found;
}

void TargetStatistics::write_inputs(const Rows& rows, kernels::Matrix out) const {
  std::vector<std::uint64_t> keys(rows.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i].write_keys(rows, keys.data());
    write_inputs(all[i], keys, out.slice(i * rates.inputs(), rates.inputs()));
  }
  throw_if_changed();
}

void TargetStatistics::write_inputs(const TargetStatistic& statistic, std::span<const std::uint64_t> keys,
                                    kernels::Matrix out) const {
  constexpr std::size_t kAtOnce = 256;
  const std::size_t sums = rates.width();
  const std::vector<float> none(sums);
  std::vector<float> values;
  std::array<const void*, kAtOnce> found;
  for (std::size_t first = 0; first < keys.size(); first += kAtOnce) {
    const std::size_t count = std::min(kAtOnce, keys.size() - first);
    statistic.totals.find(keys.subspan(first, count), found.data());
    values.resize(count * sums);
    for (std::size_t i = 0; i < count; ++i) {
      const float* totals = found[i] != nullptr ? static_cast<const float*>(found[i]) : none.data();
      rates.write_ratios(kShareSeen * totals[0], totals, &values[i * sums]);
    }
    rates.take_logs(values);
    statistic.write_scaled(values.data(), sums, {out.row(first), count, out.columns, out.stride});
  }
}

Json TargetStatistics::to_json() const {
  Json json = {{"counted", counted_rows},
               {"sketched", sketch.columns},
               {"size", sketch.hashes.size()},
               {"rates", Json::array()}};
  for (const auto& [label, of_class, is_logit, denominator, prior, standardization] : rates.rates) {
    json["rates"].push_back({{"label", label},
                             {"class", of_class},
                             {"logit", is_logit},
                             {"denominator", denominator},
                             {"prior", prior},
                             {"mean", standardization.mean},
                             {"factor", standardization.factor}});
  }
  for (const TargetStatistic& statistic : all) {
    Json entry = {{"name", statistic.name}, {"rows", statistic.totals.rows()}};
    for (const TargetStatistic::Member& member : statistic.members) {
      Json& own = entry["members"].emplace_back(Json{{"name", member.name}});
      if (member.is_dense) own["edges"] = member.edges;
    }
    for (const auto& [mean, factor] : statistic.scaling) {
      entry["means"].push_back(mean);
      entry["factors"].push_back(factor);
    }
    json["columns"].push_back(std::move(entry));
  }
  return json;
}

std::vector<TensorView> TargetStatistics::tensors() const {
  std::vector<TensorView> views = {{kSketchTensor, {sketch.hashes.size()}, std::span(sketch.hashes)}};
  for (std::size_t i = 0; i < all.size(); ++i) {
    const FrozenTable::Part& part = all[i].totals.parts().front();
    views.emplace_back(keys_tensor(i), Shape{part.keys.size()}, part.keys);
    views.emplace_back(totals_tensor(i), Shape{part.keys.size(), rates.width()}, "F32", sizeof(float)).bytes =
        part.weights;
  }
  return views;
}

TargetStatistics TargetStatistics::spool(const fs::path& path) const {
  TargetStatistics copy = *this;
  copy.spooled = FrozenTable::Stored{path, write_safetensors(File::create(path, path), tensors())};
  return copy;
}

TargetStatistics TargetStatistics::load(const nlohmann::ordered_json& json, const Schema& schema,
                                        std::shared_ptr<const SafetensorsFile> file) {
  TargetStatistics result = statistics_from_json(json, schema);
  result.sketch.add(file->integers(kSketchTensor, {json.at("size").get<std::size_t>()}));
  result.sketch.finish();
  const std::size_t sums = result.rates.width();
  for (std::size_t i = 0; i < result.all.size(); ++i) {
    const std::size_t rows = json.at("columns").at(i).at("rows");
    const FrozenTable::Part part{.keys = file->integers(keys_tensor(i), {rows}),
                                 .weights = bytes_of(file->floats(totals_tensor(i), {rows, sums})),
                                 .owner = file};
    if (!FrozenTable::is_valid_part(part.keys, 0, {})) throw InputError("the keys of its statistics are out of place.");
    result.all[i].totals = FrozenTable({sums}, {part});
  }
  result.file = std::move(file);
  return result;
}

void TargetStatistics::throw_if_changed() const {
  if (file) file->file().throw_if_changed();
}

void TargetStatistics::write(Writer& message) const {
  message.put_array(to_json().dump()).put_array(sketch.hashes);
  for (const TargetStatistic& statistic : all) {
    const FrozenTable::Part& part = statistic.totals.parts().front();
    message.put_array(part.keys).put_array(
        std::span(reinterpret_cast<const float*>(part.weights.data()), part.weights.size() / sizeof(float)));
  }
  throw_if_changed();
}

TargetStatistics TargetStatistics::read(const Schema& schema, Reader& message) {
  TargetStatistics result = read_json(message, [&](const auto& json) { return statistics_from_json(json, schema); });
  result.sketch.add(message.array<std::uint64_t>());
  result.sketch.finish();
  for (TargetStatistic& statistic : result.all) {
    const std::span<const std::uint64_t> keys = message.array<std::uint64_t>();
    statistic.totals = FrozenTable::from_rows(keys, message.array<float>(), {result.rates.width()});
  }
  return result;
}

}  // namespace shoal
