#include "prepare/target_statistic.h"

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "base/text.h"
#include "data/names.h"
#include "prepare/edges.h"
#include "prepare/scaler.h"

namespace shoal {
namespace {

/// Finds the members that one entry of `--statistics` names, such as "user" or "user+price".
std::vector<TargetStatistic::Member> members_named(const std::string& entry,
                                                   const std::vector<TargetStatistic::Member>& possible,
                                                   const Schema& schema) {
  std::vector<std::string> choices(possible.size());
  std::ranges::transform(possible, choices.begin(), &TargetStatistic::Member::name);
  const NameIndex index(choices);
  const std::vector<std::string> parts = split_list(entry, '+');
  std::vector<TargetStatistic::Member> members;
  for (const std::string& name : index.find(entry) || parts.size() < 2 ? std::vector{entry} : parts) {
    const std::optional<std::size_t> found = index.find(name);
    if (found && std::ranges::count(members, possible[*found]) > 0)
      throw InputError(format_message("{--statistics}: {} names a column twice.", in_quotes(entry)));
    if (found) {
      members.push_back(possible[*found]);
      continue;
    }
    const bool is_list = NameIndex(schema.names(Role::kMulti)).find(name).has_value();
    const bool is_vector = NameIndex(schema.names(Role::kDense)).find(feature_of(name) + "[0]").has_value();
    if (is_list || is_vector) {
      throw InputError(format_message("{--statistics}: column {} is a {}, and only single ids and numbers have any.",
                                      in_quotes(feature_of(name)), is_list ? "list" : "vector"));
    }
    throw InputError(format_message("{--statistics}: there is no sparse or dense column {}.{} {}", in_quotes(name),
                                    suggestion(name, choices),
                                    choices.empty() ? "There are none." : "They are " + listed(choices) + "."));
  }
  return members;
}

}  // namespace

std::vector<TargetStatistic::Member> TargetStatistic::possible_members(const Schema& schema) {
  std::vector<Member> members;
  for (const Field& field : schema.fields()) {
    if (!field.is_list()) members.push_back({field.name, false, field.index});
  }
  for (const Scalar& scalar : schema.scalars()) members.push_back({scalar.name, true, scalar.index});
  return members;
}

std::vector<TargetStatistic> TargetStatistic::all_of(const std::vector<std::string>& entries, const Schema& schema) {
  if (entries.empty()) return {};
  const std::vector<Member> possible = possible_members(schema);
  std::vector<TargetStatistic> statistics;
  std::set<std::string> names;
  const auto add = [&](std::vector<Member> members) {
    std::ranges::sort(members, {}, &Member::name);
    std::string name;
    for (const Member& member : members) name += (name.empty() ? "" : "+") + member.name;
    if (names.insert(name).second) statistics.push_back({name, std::move(members)});
    if (statistics.size() > kMost) {
      throw InputError(format_message("{--statistics}: a model can have {} statistics at most. Name fewer columns.",
                                      with_commas(kMost)));
    }
  };
  const auto end = std::ranges::find_if(possible, &Member::is_dense);
  for (const std::string& entry : entries) {
    if (entry == "all") {
      for (const Member& member : possible) add({member});
    } else if (entry == "pairs" || entry == "triples") {
      for (auto first = possible.begin(); first != end; ++first) {
        for (auto second = first + 1; second != end; ++second) {
          if (entry == "pairs") add({*first, *second});
          for (auto third = second + 1; entry == "triples" && third != end; ++third) add({*first, *second, *third});
        }
      }
    } else {
      add(members_named(entry, possible, schema));
    }
  }
  return statistics;
}

void TargetStatistic::write_keys(const Rows& rows, std::uint64_t* keys) const {
  const std::size_t count = rows.size();
  std::fill_n(keys, count, 0);
  for (const Member& member : members) {
    const auto add = [&](const auto* values, std::size_t stride, const auto& key_of) {
      for (std::size_t row = 0, at = member.index; row < count; ++row, at += stride)
        keys[row] = keys[row] * kCrossFactor + key_of(values[at]);
    };
    if (member.is_dense) {
      add(rows.dense.data(), rows.dense_width,
          [edges = std::span(member.edges)](float value) { return Member::key_of_bucket(bucket_of(edges, value)); });
    } else {
      add(rows.keys.data(), rows.key_width, [](std::uint64_t key) { return Member::key_of_id(key); });
    }
  }
}

void TargetStatistic::write_scaled(const float* unscaled, std::size_t stride, kernels::Matrix out) const {
  for (std::size_t i = 0; i < scaling.size(); ++i) {
    const auto [mean, factor] = scaling[i];
    for (std::size_t row = 0; row < out.rows; ++row)
      out.row(row)[i] = std::clamp((unscaled[row * stride + i] - mean) * factor, -Scaler::kLimit, Scaler::kLimit);
  }
}

}  // namespace shoal
