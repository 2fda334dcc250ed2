#include "data/encoded_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.h"
#include "base/safetensors.h"
#include "base/text.h"
#include "data/order.h"
#include "data/range_reader.h"
#include "shoal/error.h"

namespace shoal {
namespace {

bool are_binary(const Buffer<float>& labels) {
  const auto only = [&](float negative) {
    return std::all_of(labels.begin(), labels.end(), [=](float label) { return label == 1 || label == negative; });
  };
  return only(0) || only(-1);
}

}  // namespace

EncodedSource::EncodedSource(std::shared_ptr<const Source> origin, Schema schema, std::size_t threads,
                             const Context& context)
    : name_(origin->name()), schema_(std::move(schema)) {
  schema_.binary_labels = false;
  rows_ = read_all(*origin, {schema_, true, threads}, context);
  has_binary_labels_ = are_binary(rows_.labels);
  if (!has_binary_labels_) non_binary_origin_ = std::move(origin);
}

EncodedSource::EncodedSource(Reader& message)
    : name_(message.text()),
      schema_(Schema::read(message)),
      rows_(schema_.count(Role::kDense), schema_.count(Role::kSparse)),
      has_binary_labels_(message.get<bool>()) {
  rows_.append(message);
}

void EncodedSource::write(Writer& message) const {
  schema_.write(message.put_array(name_));
  rows_.write(message.put(has_binary_labels_));
}

EncodedSource::EncodedSource(const EncodedSource& whole, Rows rows)
    : name_(whole.name_),
      schema_(whole.schema_),
      rows_(std::move(rows)),
      non_binary_origin_(whole.non_binary_origin_),
      has_binary_labels_(whole.has_binary_labels_) {}

std::pair<std::shared_ptr<EncodedSource>, std::shared_ptr<EncodedSource>> EncodedSource::split(
    double fraction, std::uint64_t seed) const {
  Rows first(rows_.dense_width, rows_.key_width);
  first.append(rows_);
  Rows second = hold_out(
      first, first.size() - std::clamp<std::size_t>(fraction_of(first.size(), fraction), 1, first.size()), seed);
  const auto part = [&](Rows& rows) {
    return std::shared_ptr<EncodedSource>(new EncodedSource(*this, std::move(rows)));
  };
  return {part(first), part(second)};
}

std::uint64_t EncodedSource::extent() const {
  return hash_bytes(bytes_of<std::uint64_t>(rows_.keys), hash_bytes(bytes_of<float>(rows_.labels)));
}

Sample EncodedSource::sample(const std::vector<std::string>& /*expected_names*/) const {
  Sample sample{.origin = name_, .named = schema_.named, .names = schema_.names()};
  sample.cells.resize(sample.names.size());
  for (std::size_t i = 0; i < schema_.columns.size(); ++i) sample.known_roles[i] = schema_.columns[i].role;
  return sample;
}

std::vector<std::size_t> EncodedSource::positions(const Schema& wanted, Role role) const {
  const std::vector<std::string> ours = schema_.names(role);
  std::vector<std::size_t> result;
  for (const std::string& name : wanted.names(role)) {
    // Keys depend on the exact name.
    const auto found = std::find(ours.begin(), ours.end(), name);
    if (found == ours.end()) {
      throw InputError(
          fmt::format("{}: was not loaded with {} as a {} column.", name_, in_quotes(name), role_name(role)));
    }
    result.push_back(static_cast<std::size_t>(found - ours.begin()));
  }
  return result;
}

std::uint64_t EncodedSource::read(const ReadPlan& plan, const ConsumerFactory& consumers,
                                  const Context& context) const {
  const bool binary = plan.with_label && plan.schema.binary_labels;
  if (plan.with_label) positions(plan.schema, Role::kLabel);
  if (binary && !has_binary_labels_) {
    // Reading it again as binary fails at the label, and names its place.
    if (non_binary_origin_) for_each_block(*non_binary_origin_, plan, context, [](const Rows& /*block*/) {});
    throw InputError(fmt::format("{}: the labels are not binary.", name_));
  }
  const std::vector<std::size_t> dense = positions(plan.schema, Role::kDense);
  const std::vector<std::size_t> sparse = positions(plan.schema, Role::kSparse);
  const RangeEncoder copy = [&](Range range, Encoder& /*encoder*/, Rows& block) {
    for (std::size_t row = range.begin, at = 0; row < range.end; ++row, ++at) {
      block.labels[at] = binary ? std::max(rows_.labels[row], 0.0F) : rows_.labels[row];
      for (std::size_t i = 0; i < dense.size(); ++i)
        block.dense[at * dense.size() + i] = rows_.dense[row * rows_.dense_width + dense[i]];
      for (std::size_t i = 0; i < sparse.size(); ++i)
        block.keys[at * sparse.size() + i] = rows_.keys[row * rows_.key_width + sparse[i]];
    }
  };
  return read_ranges(name_, rows_.size(), copy, plan, consumers, context);
}

}  // namespace shoal
